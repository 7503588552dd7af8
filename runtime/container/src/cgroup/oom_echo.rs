//! Makes a cgroup count an OOM kill that happened where its kernel cannot see it.
//!
//! Engines learn of OOM kills from `memory.events`, which only the kernel writes. So a process is
//! really killed, in a child cgroup with no memory at all. A cgroup with such a child can hold no
//! process itself, so its own move to a second child meanwhile.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{AtFlags, Mode, OFlags, mkdirat, openat, unlinkat};
use rustix::io::Errno;

use super::Cgroup;
use crate::{Child, Context, Result, sys};

const SHELTER: &str = "runtier-shelter";
const VICTIM: &str = "runtier-oom";
/// Processes may arrive while the others are being moved.
const ATTEMPTS: usize = 10;

/// It needs no path, so it works from a jail.
pub struct OomEcho(OwnedFd);

impl Cgroup {
    /// On v1 there is none: there an event reaches only the cgroups below the one that ran out.
    /// Call it from inside: systemd makes a cgroup only once there is a process for it.
    pub fn oom_echo(&self) -> Result<Option<OomEcho>> {
        let dir = self.dir("memory").filter(|_| self.unified).map(File::open);
        let dir = dir.transpose().action("open the container's cgroup")?;
        Ok(dir.map(|dir| OomEcho(dir.into())))
    }
}

impl OomEcho {
    pub fn count_one(&self) -> Result<()> {
        let counted = self.prepare().action("divide the cgroup");
        let counted = counted.and_then(|()| self.sacrifice());
        counted.and(self.restore().action("undivide the cgroup"))
    }

    fn prepare(&self) -> io::Result<()> {
        for name in [SHELTER, VICTIM] {
            match mkdirat(&self.0, name, Mode::from_raw_mode(0o755)) {
                Ok(()) | Err(Errno::EXIST) => {}
                Err(errno) => return Err(errno.into()),
            }
        }
        self.evacuate(".", SHELTER, || {
            self.write(".", "cgroup.subtree_control", "+memory")
        })
    }

    fn sacrifice(&self) -> Result<()> {
        let cgroup = (self.open(VICTIM, ".", OFlags::RDONLY)).action("open a cgroup")?;
        let (mut born, mut cry) = io::pipe().action("create a pipe")?;
        let Some(pid) = sys::fork_into_cgroup(cgroup.as_fd()).action("fork")? else {
            // Other threads may have held locks, so only system calls are safe here.
            let _ = cry.write(&[0]);
            loop {
                rustix::event::pause();
            }
        };
        let _victim = Child::adopt(pid)?;
        drop(cry);
        // Absent without swap, where the victim could otherwise be paged out and live.
        let _ = self.write(VICTIM, "memory.swap.max", "0");
        // By then it has memory of its own to be killed for. The write returns after the kill.
        (born.read_exact(&mut [0]))
            .and_then(|()| self.write(VICTIM, "memory.max", "0"))
            .action("provoke an OOM kill")
    }

    fn restore(&self) -> io::Result<()> {
        let remove = |name| Ok(unlinkat(&self.0, name, AtFlags::REMOVEDIR)?);
        remove(VICTIM)?;
        self.write(".", "cgroup.subtree_control", "-memory")?;
        self.evacuate(SHELTER, ".", || remove(SHELTER))
    }

    /// Moves the processes until `step`, which needs them gone, succeeds.
    fn evacuate(&self, from: &str, to: &str, step: impl Fn() -> io::Result<()>) -> io::Result<()> {
        for _ in 1..ATTEMPTS {
            for pid in io::read_to_string(self.open(from, "cgroup.procs", OFlags::RDONLY)?)?.lines()
            {
                // It may have exited.
                let _ = self.write(to, "cgroup.procs", pid);
            }
            if step().is_ok() {
                return Ok(());
            }
        }
        step()
    }

    fn write(&self, cgroup: &str, file: &str, value: &str) -> io::Result<()> {
        (self.open(cgroup, file, OFlags::WRONLY)?).write_all(value.as_bytes())
    }

    fn open(&self, cgroup: &str, file: &str, access: OFlags) -> io::Result<File> {
        let path = format!("{cgroup}/{file}");
        Ok(openat(&self.0, path, access | OFlags::CLOEXEC, Mode::empty())?.into())
    }
}

impl AsFd for OomEcho {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
