//! A logging program. It reads the output from descriptor 3 and the errors from 4, and closes 5 when it is ready.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{fcntl_dupfd_cloexec, retry_on_intr};

use super::uri::Program;
use crate::reaper::{self, Child};

const FIRST_DESCRIPTOR: i32 = 3;
const READY_LIMIT: Duration = Duration::from_secs(60);
/// Once its input has ended it gets this long, and then this signal.
const FAREWELL: [(Duration, i32); 2] = [
    (Duration::from_secs(1), libc::SIGTERM),
    (Duration::from_secs(12), libc::SIGKILL),
];

/// Dropping it ends the program.
pub struct Logger(Child);

impl Logger {
    /// Also returns the pipes for the output and the errors.
    pub fn start(program: &Program, namespace: &str, id: &str) -> Result<(Self, [File; 2])> {
        let action = || format!("start the logging program {}", program.path.display());
        let (output, errors, (mut ready, confirm)) = (io::pipe()?, io::pipe()?, io::pipe()?);
        let mut command = Command::new(&program.path);
        command
            .args(&program.arguments)
            .env_clear()
            .envs([("CONTAINER_ID", id), ("CONTAINER_NAMESPACE", namespace)])
            .stdout(Stdio::null());
        pass(
            &mut command,
            [output.0.into(), errors.0.into(), confirm.into()],
        )?;
        let logger = Self(reaper::spawn(command).with_context(action)?);

        let limit = Timespec::try_from(READY_LIMIT)?;
        let answered =
            retry_on_intr(|| poll(&mut [PollFd::new(&ready, PollFlags::IN)], Some(&limit)))?;
        ensure!(
            answered > 0,
            "{}: not ready after {READY_LIMIT:?}",
            action()
        );
        let confirmed = ready.read(&mut [0])? > 0;
        ensure!(
            confirmed || !program.must_confirm,
            "{}: it did not say that it is ready",
            action()
        );
        Ok((
            logger,
            [output.1, errors.1].map(|pipe| OwnedFd::from(pipe).into()),
        ))
    }
}

fn pass(command: &mut Command, fds: [OwnedFd; 3]) -> Result<()> {
    // Above their destinations, so that placing one overwrites no other.
    let raise = |fd| fcntl_dupfd_cloexec(fd, FIRST_DESCRIPTOR + 3);
    let raised = fds.iter().map(raise).collect::<Result<Vec<_>, _>>()?;
    let place = move || {
        for (fd, number) in raised.iter().zip(FIRST_DESCRIPTOR..) {
            // SAFETY: this is the forked child, where nothing uses the replaced descriptor again.
            if unsafe { libc::dup2(fd.as_raw_fd(), number) } < 0 {
                return Err(io::Error::last_os_error());
            }
        }
        Ok(())
    };
    // SAFETY: `place` only calls dup2, which is safe between fork and exec.
    unsafe { command.pre_exec(place) };
    Ok(())
}

impl Drop for Logger {
    fn drop(&mut self) {
        for (patience, signal) in FAREWELL {
            if !self.0.handle.exits_within(patience).unwrap_or(false) {
                let _ = self.0.handle.signal(signal);
            }
        }
    }
}
