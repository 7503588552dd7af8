//! Stands in for the virtio device. The server runs with only its documented capabilities and
//! system calls, so every test also checks those two lists.

use std::cell::RefCell;
use std::sync::mpsc::{self, Sender};
use std::thread;

use rustix::thread::{CapabilitySet, CapabilitySets};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};
use virtio_queue::desc::{RawDescriptor, split::Descriptor};
use virtio_queue::mock::MockSplitQueue;
use vm_memory::{Bytes, GuestAddress, GuestMemoryMmap};

use crate::{Error, FILE_COMMANDS, FileServer, SYSCALLS};

pub const REQUEST_AT: u64 = 1 << 20;
const REPLY_AT: u64 = 4 << 20;
const MEMORY_BYTES: usize = 8 << 20;
const DEVICE_WRITES: u16 = 2;

type Job = Box<dyn FnOnce(&mut FileServer) + Send>;

pub struct Device {
    memory: GuestMemoryMmap,
    server: Place,
}

enum Place {
    Confined(Sender<Job>),
    Here(RefCell<FileServer>),
}

impl Device {
    pub fn new(mut server: FileServer) -> Self {
        let (jobs, submitted) = mpsc::channel::<Job>();
        thread::spawn(move || {
            confine_this_thread();
            submitted.into_iter().for_each(|job| job(&mut server));
        });
        Self::with(Place::Confined(jobs))
    }

    /// Saves a fuzzer two switches of thread for each request.
    pub fn unconfined(server: FileServer) -> Self {
        // There is no other thread to end a wait for events.
        server.set_suspended(true);
        Self::with(Place::Here(server.into()))
    }

    fn with(server: Place) -> Self {
        let memory = GuestMemoryMmap::from_ranges(&[(GuestAddress(0), MEMORY_BYTES)]).unwrap();
        Self { memory, server }
    }

    /// Runs `job` on the server's thread.
    pub fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut FileServer) -> T + Send + 'static,
    ) -> T {
        let jobs = match &self.server {
            Place::Here(server) => return job(&mut server.borrow_mut()),
            Place::Confined(jobs) => jobs,
        };
        let (completed, result) = mpsc::channel();
        let job = move |server: &mut FileServer| completed.send(job(server)).unwrap();
        jobs.send(Box::new(job)).unwrap();
        result.recv().unwrap()
    }

    pub fn save(&self) -> Vec<u8> {
        let mut state = Vec::new();
        self.run(|server| server.save(&mut state).map(|()| state))
            .unwrap()
    }

    /// Submits buffers given as address and length.
    pub fn submit(&self, request: &[(u64, u32)], reply: &[(u64, u32)]) -> Result<u32, Error> {
        let describe =
            |&(at, length): &(u64, u32), flags| Descriptor::new(at, length, flags, 0).into();
        let request = request.iter().map(|buffer| describe(buffer, 0));
        let reply = reply.iter().map(|buffer| describe(buffer, DEVICE_WRITES));
        let descriptors: Vec<RawDescriptor> = request.chain(reply).collect();
        let memory = self.memory.clone();
        self.run(move |server| {
            let queue = MockSplitQueue::new(&memory, 1024);
            server.handle(&memory, queue.build_desc_chain(&descriptors).unwrap())
        })
    }

    /// Sends one message and returns the reply, both scattered over page-sized buffers.
    pub fn exchange(&self, request: &[u8], reply_room: usize) -> Result<Vec<u8>, Error> {
        let pages = |start: u64, length: usize| -> Vec<(u64, u32)> {
            let page = |at: usize| {
                (
                    start + at as u64,
                    (length - at).min(4096).try_into().unwrap(),
                )
            };
            (0..length).step_by(4096).map(page).collect()
        };
        self.memory
            .write_slice(request, GuestAddress(REQUEST_AT))
            .unwrap();
        let written = self.submit(
            &pages(REQUEST_AT, request.len()),
            &pages(REPLY_AT, reply_room),
        )?;
        let mut reply = vec![0; written as usize];
        self.memory
            .read_slice(&mut reply, GuestAddress(REPLY_AT))
            .unwrap();
        Ok(reply)
    }
}

fn confine_this_thread() {
    let needed = CapabilitySet::CHOWN
        | CapabilitySet::DAC_OVERRIDE
        | CapabilitySet::FOWNER
        | CapabilitySet::FSETID
        | CapabilitySet::SETFCAP;
    let sets = CapabilitySets {
        effective: needed,
        permitted: needed,
        inheritable: CapabilitySet::empty(),
    };
    rustix::thread::set_capabilities(None, sets).unwrap();

    let for_the_rig = [
        libc::SYS_exit,
        libc::SYS_rt_sigprocmask,
        libc::SYS_sched_yield,
        libc::SYS_sigaltstack,
    ];
    let allowed = SYSCALLS
        .iter()
        .chain(&for_the_rig)
        .map(|&call| (call, Vec::new()));
    let commands = FILE_COMMANDS.map(|command| {
        let (length, command) = (SeccompCmpArgLen::Dword, command.try_into().unwrap());
        let condition = SeccompCondition::new(1, length, SeccompCmpOp::Eq, command);
        SeccompRule::new(vec![condition.unwrap()]).unwrap()
    });
    let allowed = allowed
        .filter(|&(call, _)| call != libc::SYS_fcntl)
        .chain([(libc::SYS_fcntl, commands.to_vec())]);
    let architecture = std::env::consts::ARCH.try_into().unwrap();
    let filter = SeccompFilter::new(
        allowed.collect(),
        SeccompAction::KillProcess,
        SeccompAction::Allow,
        architecture,
    );
    seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
}
