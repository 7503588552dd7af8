//! Where a created container waits for `start`.
//!
//! The exec FIFO's only reader is the waiting process. That process needs nothing but
//! `read` and `write`, since its seccomp filter is already in force. Its end closes when it
//! executes the program, so the kernel itself says whether the container has started.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{CWD, Mode, OFlags, mkfifoat, open};
use rustix::io::{Errno, retry_on_intr};

use crate::{Context, Error, Result};

const GO: &[u8] = b"\0";

#[derive(Clone, Debug)]
pub struct ExecFifo(PathBuf);

impl ExecFifo {
    /// The exec FIFO in a container's own private folder.
    pub fn in_dir(dir: &Path) -> Self {
        Self(dir.join("exec.fifo"))
    }

    /// Makes the exec FIFO. It holds for as long as the result is open.
    pub fn create(&self) -> Result<ExecFifoReader> {
        mkfifoat(CWD, &self.0, Mode::RUSR | Mode::WUSR)
            .and_then(|()| self.open_end(OFlags::RDWR))
            .map(ExecFifoReader)
            .with_action(|| format!("create {}", self.0.display()))
    }

    /// Whether a process is held here.
    pub fn is_holding(&self) -> bool {
        self.open_end(OFlags::WRONLY | OFlags::NONBLOCK).is_ok()
    }

    /// Lets the process through, and returns once it has executed its program or failed.
    pub fn release(&self) -> Result<()> {
        let mut writer = match self.open_end(OFlags::WRONLY | OFlags::NONBLOCK) {
            Err(Errno::NXIO) => return Err(Error::NobodyWaiting),
            other => other.with_action(|| format!("open {}", self.0.display()))?,
        };
        writer.write_all(GO).map_err(|_| Error::NobodyWaiting)?;
        // With no event asked for, this waits for POLLERR: the last reader is gone.
        retry_on_intr(|| poll(&mut [PollFd::new(&writer, PollFlags::empty())], None))
            .action("wait for the container to start")?;
        let mut reader = self
            .open_end(OFlags::RDONLY | OFlags::NONBLOCK)
            .with_action(|| format!("open {}", self.0.display()))?;
        // A forked hook may hold a copy of the other end, so take what is there and wait no more.
        let mut left = vec![0; libc::PIPE_BUF];
        let length = reader.read(&mut left).unwrap_or(0);
        match &left[..length] {
            [] => Ok(()),
            GO => Err(Error::NobodyWaiting),
            reason => Err(Error::Reported(
                String::from_utf8_lossy(reason).into_owned(),
            )),
        }
    }

    fn open_end(&self, flags: OFlags) -> rustix::io::Result<File> {
        open(&self.0, flags | OFlags::CLOEXEC, Mode::empty()).map(File::from)
    }
}

/// The waiting process's end.
pub struct ExecFifoReader(File);

impl ExecFifoReader {
    pub fn wait(&self) -> Result<()> {
        (&self.0).read_exact(&mut [0]).action("wait for start")
    }

    /// Leaves the reason for a failed start where [`ExecFifo::release`] finds it.
    pub fn report(&self, error: &Error) {
        let text = error.to_string();
        let _ = (&self.0).write(&text.as_bytes()[..text.len().min(libc::PIPE_BUF)]);
    }
}

impl AsFd for ExecFifoReader {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
