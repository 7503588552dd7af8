//! The user's own terminal, while a container's is attached to it.

use std::fs::File;
use std::io::{IsTerminal, stderr, stdin, stdout};
use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result};
use rustix::termios::{
    OptionalActions, OutputModes, Termios, tcgetattr, tcgetwinsize, tcsetattr, tcsetwinsize,
};

/// In raw mode until it is dropped.
pub struct UserTerminal {
    fd: OwnedFd,
    saved: Termios,
}

impl UserTerminal {
    /// `None` if the runtime has no terminal, as in a script.
    pub fn take() -> Result<Option<Self>> {
        let (errors, output, input) = (stderr(), stdout(), stdin());
        let standard = [errors.as_fd(), output.as_fd(), input.as_fd()]
            .into_iter()
            .find(IsTerminal::is_terminal);
        let found = match standard {
            Some(fd) => Some(fd.try_clone_to_owned()?),
            None => File::open("/dev/tty").ok().map(OwnedFd::from),
        };
        let Some(fd) = found else { return Ok(None) };
        let saved = tcgetattr(&fd).context("read the terminal's settings")?;
        let mut raw = saved.clone();
        raw.make_raw();
        // The container's terminal leaves newlines alone, so that output sent to a file has no CRs.
        raw.output_modes = saved.output_modes;
        tcsetattr(&fd, OptionalActions::Now, &raw).context("put the terminal in raw mode")?;
        Ok(Some(Self { fd, saved }))
    }

    pub fn copy_size_to(&self, master: impl AsFd) {
        if let Ok(size) = tcgetwinsize(&self.fd)
            && size.ws_row > 0
        {
            let _ = tcsetwinsize(master, size);
        }
    }
}

impl Drop for UserTerminal {
    fn drop(&mut self) {
        let _ = tcsetattr(&self.fd, OptionalActions::Now, &self.saved);
    }
}

/// Stops a container's terminal from turning LF into CRLF.
pub fn keep_newlines(master: impl AsFd) -> Result<()> {
    let mut settings = tcgetattr(&master).context("read the container terminal's settings")?;
    settings.output_modes.remove(OutputModes::ONLCR);
    tcsetattr(&master, OptionalActions::Now, &settings)
        .context("set the container terminal's settings")
}
