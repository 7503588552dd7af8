//! Stands in for the virtio device. The server runs with only its documented capabilities and
//! system calls, so every test also checks those two lists.

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use rustix::thread::{CapabilitySet, CapabilitySets};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use virtio_queue::desc::{RawDescriptor, split::Descriptor};
use virtio_queue::mock::MockSplitQueue;
use vm_memory::{Bytes, GuestAddress, GuestMemoryMmap};

use crate::{Error, FileServer, SYSCALLS};

pub const REQUEST_AT: u64 = 1 << 20;
const REPLY_AT: u64 = 4 << 20;
const MEMORY_BYTES: usize = 8 << 20;
const DEVICE_WRITES: u16 = 2;

pub struct Device {
    memory: GuestMemoryMmap,
    chains: Sender<Vec<RawDescriptor>>,
    results: Receiver<Result<u32, Error>>,
}

impl Device {
    pub fn new(server: FileServer) -> Self {
        let memory = GuestMemoryMmap::from_ranges(&[(GuestAddress(0), MEMORY_BYTES)]).unwrap();
        let (chains, submitted) = mpsc::channel::<Vec<RawDescriptor>>();
        let (completed, results) = mpsc::channel();
        let shared = memory.clone();
        thread::spawn(move || {
            confine_this_thread();
            for descriptors in submitted {
                let queue = MockSplitQueue::new(&shared, 1024);
                let chain = queue.build_desc_chain(&descriptors).unwrap();
                completed.send(server.handle(&shared, chain)).unwrap();
            }
        });
        Self {
            memory,
            chains,
            results,
        }
    }

    /// Submits buffers given as address and length.
    pub fn submit(&self, request: &[(u64, u32)], reply: &[(u64, u32)]) -> Result<u32, Error> {
        let describe =
            |&(at, length): &(u64, u32), flags| Descriptor::new(at, length, flags, 0).into();
        let request = request.iter().map(|buffer| describe(buffer, 0));
        let reply = reply.iter().map(|buffer| describe(buffer, DEVICE_WRITES));
        self.chains.send(request.chain(reply).collect()).unwrap();
        self.results.recv().unwrap()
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
    let architecture = std::env::consts::ARCH.try_into().unwrap();
    let filter = SeccompFilter::new(
        allowed.collect(),
        SeccompAction::KillProcess,
        SeccompAction::Allow,
        architecture,
    );
    seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
}
