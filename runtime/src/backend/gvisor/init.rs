//! Process 1 of the namespaces that runsc runs in. When it ends, so does all that runsc started.
//!
//! It keeps the host's root, which runsc needs, and never reads anything from the sandbox.

use std::fs::File;
use std::io::PipeWriter;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, Stdio};

use runtier_container::arch::NATIVE;
use runtier_container::channel::Channel;
use runtier_container::seccomp::Filter;
use runtier_container::seccomp::assembler::Test::Equals;
use runtier_container::seccomp::assembler::{
    allow, fail, load_architecture, load_argument, load_number, when,
};
use runtier_container::{Child, Context, Error, Result, sys};
use runtier_network::{Settings, access_port};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{FdFlags, fcntl_dupfd_cloexec, fcntl_setfd, retry_on_intr};
use rustix::mount::{MountFlags, mount};
use rustix::process::{Pid, Signal, set_parent_process_death_signal};
use rustix::stdio::dup2_stderr;
use serde::{Deserialize, Serialize};

use super::bundle;
use super::programs::Programs;
use crate::backend::footprint::release_free_heap;

const NAMESPACES: i32 = libc::CLONE_NEWNS | libc::CLONE_NEWPID | libc::CLONE_NEWNET;

/// Its answer to an order to save, which is a message with a folder.
pub type Saved = Result<(), String>;

/// Its last message.
#[derive(Serialize, Deserialize)]
pub enum Ending {
    Failed(String),
    /// The status of gVisor's kernel, as a shell reports it.
    Exited(i32),
}

/// A checkpoint.
pub struct Image {
    pub memory: File,
    pub network: Settings,
}

pub struct Ends<'a> {
    /// Once the access port is there, the first are the share, the agent's connection and the offers, and then orders to save.
    pub orders: Channel,
    pub ending: Channel,
    pub console: PipeWriter,
    /// The path of a socket for gVisor's trace.
    pub trace: Option<BorrowedFd<'a>>,
}

/// The caller must have one thread. `dir` is any folder that can be covered with a mount.
pub fn fork(
    programs: &Programs,
    dir: &Path,
    saved: Option<&Image>,
    ends: Ends<'_>,
) -> Result<Child> {
    if let Some(pid) = sys::fork(NAMESPACES.cast_unsigned()).action("start runsc")? {
        return Child::adopt(pid);
    }
    let ending = live(programs, dir, saved, &ends)
        .map_or_else(|it| Ending::Failed(it.to_string()), Ending::Exited);
    let _ = ends.ending.send(&ending);
    sys::exit(0)
}

fn live(programs: &Programs, dir: &Path, saved: Option<&Image>, ends: &Ends<'_>) -> Result<i32> {
    let image = saved.map(|it| &it.memory);
    // If the supervisor has gone already, the first message does not come.
    set_parent_process_death_signal(Some(Signal::KILL)).action("tie runsc to the supervisor")?;
    dup2_stderr(&ends.console).action("replace the standard descriptors")?;
    let mut keep = vec![ends.orders.as_fd(), ends.ending.as_fd()];
    keep.extend(image.map(AsFd::as_fd).into_iter().chain(ends.trace));
    // SAFETY: this forked child never returns to the owners of the others.
    unsafe { sys::close_from(3, &keep) }.action("close descriptors")?;
    let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    mount("proc", "/proc", "proc", flags, None).action("mount /proc for runsc")?;
    // runsc takes a namespace that has certain sysctls for the host's, and new kernels have them in all.
    mount("runtier", "/proc/sys/net/core", "tmpfs", flags, None)
        .action("hide sysctls from runsc")?;
    skip_membarrier_registration().action("load a seccomp filter for runsc")?;
    bundle::enter(dir, programs)?;

    let gone = || Error::Refused("the supervisor has gone".into());
    let next = || next_descriptor(&ends.orders)?.ok_or_else(gone);
    bundle::add_share(&next()?)?;
    access_port::prepare(&saved.map(|it| it.network.clone()).unwrap_or_default())?;
    let mut start = bundle::start(programs, image, ends.trace)?;
    start.stdin(next()?).stdout(next()?);
    // gVisor uses descriptor 256, and the kernel takes 15 ms to grow the table of a process with threads.
    let _inherited = high_descriptor();
    run(start)?;
    let sandbox = bundle::sandbox_pid().and_then(|pid| Pid::from_raw(pid.max(0)));
    let sandbox = sandbox.ok_or_else(|| Error::Refused("runsc started no sandbox".into()))?;
    let sandbox = Child::adopt(sandbox)?;
    release_free_heap();

    loop {
        let waits = [sandbox.handle().as_fd(), ends.orders.as_fd()];
        let mut waits = waits.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        retry_on_intr(|| poll(&mut waits, None)).action("wait for the sandbox")?;
        let is_running = waits[0].revents().is_empty();
        // A supervisor that has no more orders may still want to know why the sandbox ends.
        let Some(folder) = is_running.then(next).and_then(Result::ok) else {
            return Ok(sandbox.wait()?.status());
        };
        let saved: Saved = save(programs, &folder).map_err(|error| error.to_string());
        ends.orders.send(&saved)?;
    }
}

fn next_descriptor(orders: &Channel) -> Result<Option<OwnedFd>> {
    Ok(orders.receive::<()>()?.and_then(|(_, fd)| fd))
}

fn save(programs: &Programs, folder: &OwnedFd) -> Result<()> {
    let mut command = bundle::checkpoint(programs, folder);
    command.stdin(Stdio::null()).stdout(Stdio::null());
    let said = prepared(&mut command).stderr(Stdio::piped()).output();
    let said = said.action("run runsc")?;
    if said.status.success() {
        return Ok(());
    }
    let reason = String::from_utf8_lossy(&said.stderr);
    Err(Error::Reported(reason.chars().take(4096).collect()))
}

/// By value, so that the agent's descriptors are closed here afterwards.
fn run(mut command: Command) -> Result<()> {
    let name = Path::new(command.get_program()).display().to_string();
    let status = (prepared(&mut command).status()).with_action(|| format!("run {name}"))?;
    match (status.code(), status.signal()) {
        (Some(0), _) => Ok(()),
        (_, Some(signal)) => Err(format!("{name} was killed by signal {signal}")),
        (code, _) => Err(format!("{name} ended with status {}", code.unwrap_or(-1))),
    }
    .map_err(Error::Reported)
}

fn prepared(command: &mut Command) -> &mut Command {
    // SAFETY: the closure makes only system calls, which is allowed between fork and exec.
    unsafe {
        command.pre_exec(|| {
            sys::reset_signals();
            Ok(())
        })
    }
}

/// Each of runsc's processes registers for a barrier that only its KVM platform uses, and waits an
/// RCU grace period for that: about 30 ms of a start. An error would make each print a warning.
fn skip_membarrier_registration() -> std::io::Result<()> {
    let is = |value: i64| Equals(value.try_into().expect("it is small"));
    let command = is(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED.into());
    let skip = [load_argument(0), when(command, fail(0))].concat();
    let native = [load_number(), when(is(libc::SYS_membarrier), skip)].concat();
    let native = when(Equals(NATIVE.audit), native);
    Filter::load_own(&[load_architecture(), native, allow()].concat())
}

fn high_descriptor() -> std::io::Result<OwnedFd> {
    let high = fcntl_dupfd_cloexec(File::open("/dev/null")?, 300)?;
    Ok(fcntl_setfd(&high, FdFlags::empty()).map(|()| high)?)
}
