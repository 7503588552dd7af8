//! The VMM as the supervisor sees it: a child that is not to be believed.

use std::io::{self, PipeWriter};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::mpsc;
use std::time::Duration;

use runtier_container::channel::Channel;
use runtier_container::{Child, Context, Exit, sys};
use runtier_jail::{Ends, Greeting, Handover, MACHINE, Start, VERSION};
use rustix::fs::{FlockOperation, flock};
use rustix::process::{PidfdGetfdFlags, getpid, pidfd_getfd};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};

use super::vmm_files::VmmFiles;
use crate::backend::guest::supervisor::{Console, Death, LINE_CHARS, Monitor};
use crate::backend::proxy::FAILURE;
use crate::model::guest_error::{Error, Result, tamed};

/// It makes its mount namespace itself.
const NAMESPACES: i32 =
    libc::CLONE_NEWPID | libc::CLONE_NEWNET | libc::CLONE_NEWIPC | libc::CLONE_NEWUTS;
const PANIC: &str = "Kernel panic - not syncing: ";
/// How long a VMM whose guest has gone may take to say why.
const LAST_WORDS_LIMIT: Duration = Duration::from_secs(10);

/// Dropping it ends the guest.
pub struct Vmm {
    child: Child,
    channel: Channel,
    console: Console,
    /// A socket in its network namespace, which so outlives it. The kernel removes one behind an
    /// RCU barrier, and KVM's own, for which the VMM's exit waits, would queue behind that.
    _namespace: Option<OwnedFd>,
}

impl Vmm {
    /// The caller must live in the root that `share::enter` builds.
    pub fn start(
        files: VmmFiles,
        ends: Ends,
        start: Start,
        oom_score: Option<i32>,
    ) -> Result<Self> {
        let (channel, theirs) = Channel::pair()?;
        let (reader, writer) = io::pipe().action("create the console's pipe")?;
        let ((tell, forked), program) = (mpsc::channel(), files.program.fd);
        // The VMM dies with the thread that forked it, and the caller's may end first.
        let console = Console::read_after(reader, move || {
            // SAFETY: the child takes no lock, and changes only its own stack.
            let pid =
                unsafe { sys::vfork(NAMESPACES, &mut || execute(&program, &theirs, &writer)) };
            let _ = tell.send(pid);
        })?;
        let pid = (forked.recv().expect("a panic ends the process")).action("start the VMM")?;
        let child = Child::adopt(pid)?;
        let path = files.program.path.display();
        let failed = |reason| Err(Error::Reported(reason));
        let (greeting, namespace) = channel.receive::<Greeting>()?.unzip();
        match greeting {
            Some(Ok(VERSION)) => {}
            Some(Ok(_)) => {
                return failed(format!("{path} is of another release than this runtier"));
            }
            Some(Err(errno)) => Err(io::Error::from_raw_os_error(errno))
                .with_action(|| format!("run {path}, which must be linked statically"))?,
            None => {
                return failed(format!(
                    "{path} ended with status {}",
                    child.wait()?.status()
                ));
            }
        }
        let handover = Handover {
            supervisor: getpid().as_raw_pid().cast_unsigned(),
            oom_score,
            kernel_path: files.kernel.path,
            kvm: files.kvm,
            kernel: files.kernel.fd,
            initrd: files.initrd.fd,
            ends,
            start,
        };
        handover.send(&channel)?;
        Ok(Self {
            child,
            channel,
            console,
            _namespace: namespace.flatten(),
        })
    }

    /// A copy of one of its own. It chose the number, so this may be any file that it has.
    pub fn descriptor(&self, number: RawFd) -> io::Result<OwnedFd> {
        if number < 0 {
            return Err(io::ErrorKind::InvalidData.into());
        }
        Ok(pidfd_getfd(
            self.child.handle(),
            number,
            PidfdGetfdFlags::empty(),
        )?)
    }

    /// Ends the guest, and leaves the removal of KVM's empty machine to a worker of the kernel.
    ///
    /// That removal waits for RCU, in whoever closes the last descriptor. Since Linux 6.9 a worker
    /// closes those in a socket that only its own queue refers to. It takes one at a time, so it
    /// gets a lock on `kvm` too, and while that is held every other guest waits for its own.
    pub fn end_without_waiting(self, kvm: BorrowedFd<'_>) {
        let park = || -> Option<_> {
            flock(kvm, FlockOperation::NonBlockingLockExclusive).ok()?;
            let (machine, (sender, holder)) =
                (self.descriptor(MACHINE).ok()?, Channel::pair().ok()?);
            let all = [machine.as_fd(), kvm, holder.as_fd()];
            (all.into_iter().try_for_each(|it| sender.send_with(&(), it))).ok()?;
            // In this order, since it is the end of a socket that sets the worker off.
            Some([holder, sender])
        };
        let parked = park();
        drop(self);
        drop(parked);
    }
}

impl Monitor for Vmm {
    fn has_ended(&self) -> bool {
        matches!(self.child.handle().has_exited(), Ok(true))
    }

    fn post_mortem(self: Box<Self>, symptom: Error) -> Death {
        let handle = self.child.handle();
        // A guest that stops closes its connections just before the VMM exits.
        let closed = matches!(symptom, Error::Agent(runtier_protocol::Error::Closed));
        let patience = LAST_WORDS_LIMIT * u32::from(closed);
        let exit = match handle.exits_within(patience) {
            Ok(true) => self.child.wait().ok(),
            _ => {
                drop(self.child);
                None
            }
        };
        let lines = self.console.finish();
        let lines: Vec<&str> = lines.iter().map(String::as_str).collect();

        let message = || Some(self.channel.receive::<Option<String>>().ok()??.0);
        let said = std::iter::from_fn(message).take(2).flatten().next();
        let (cause, status) = match (exit, said) {
            (Some(Exit::Signal(signal)), _) => (
                Error::Reported(format!("the VMM was killed by signal {signal}")),
                Exit::Signal(signal).status(),
            ),
            (_, Some(mut reason)) => {
                // Not every engine keeps a log.
                reason.extend(cause_of_panic(&lines).map(|cause| format!(": {cause}")));
                (Error::Reported(tamed(&reason, LINE_CHARS)), FAILURE)
            }
            (_, None) => (symptom, FAILURE),
        };
        Death { cause, status }
    }
}

/// Runs in the memory of a process that has threads, so it must not allocate. The VMM gets no environment,
/// no other descriptor and none of our memory, which has the spec.
fn execute(program: &OwnedFd, channel: &Channel, console: &PipeWriter) -> ! {
    // If the VMM panics, its message joins the guest's last words.
    let prepared = (dup2_stdin(channel))
        .and_then(|()| dup2_stdout(console))
        .and_then(|()| dup2_stderr(console))
        .map_err(io::Error::from)
        .and_then(|()| sys::close_on_exec_from(3));
    let error = prepared.err().unwrap_or_else(|| {
        sys::reset_signals();
        let (args, fd) = (
            [c"runtier-vmm".as_ptr(), std::ptr::null()],
            program.as_raw_fd(),
        );
        // SAFETY: both lists end with a null pointer, and the strings are static.
        unsafe {
            libc::syscall(
                libc::SYS_execveat,
                fd,
                c"".as_ptr(),
                args.as_ptr(),
                args[1..].as_ptr(),
                libc::AT_EMPTY_PATH,
            )
        };
        io::Error::last_os_error()
    });
    let (mut message, failure) = ([b' '; 32], Greeting::Err(error.raw_os_error().unwrap_or(0)));
    let _ = serde_json::to_writer(&mut message[..], &failure);
    let _ = rustix::io::write(channel, &message);
    sys::exit(1)
}

/// After an oops the panic says only "Fatal exception", so the oops and its place are added.
fn cause_of_panic(console: &[&str]) -> Option<String> {
    let after = |mark| (console.iter()).find_map(|line| Some(line.split_once(mark)?.1));
    let cause = after(PANIC)?;
    Some(match after("Oops: ").zip(after("RIP: ")) {
        Some((oops, place)) => format!("{cause} ({oops}, at {place})"),
        None => cause.to_owned(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_oops_is_named_with_its_place() {
        let console = [
            "[ 1.0] Oops: int3: 0000 [#1] SMP",
            "[ 1.0] RIP: 0010:schedule+0x5/0x90",
            "[ 1.1] Kernel panic - not syncing: Fatal exception",
        ];
        let whole = "Fatal exception (int3: 0000 [#1] SMP, at 0010:schedule+0x5/0x90)";
        assert_eq!(cause_of_panic(&console).unwrap(), whole);
        assert_eq!(cause_of_panic(&console[1..]).unwrap(), "Fatal exception");
        assert_eq!(cause_of_panic(&console[..2]), None);
    }
}
