//! A shell in a guest, reached through the standard streams of whatever runs that guest.

use std::io::{BufRead, BufReader, Write, pipe};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use crate::race::timed;

/// Comes before a command's status. peer-init prints it too.
const MARK: &str = "@@ ";
const BOOT_LIMIT: Duration = Duration::from_secs(120);
const COMMAND_LIMIT: Duration = Duration::from_secs(3600);

/// A child that is killed when it is dropped.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub struct Shell {
    process: Process,
    lines: Receiver<String>,
    /// What must last as long as the guest.
    _companion: Box<dyn Send>,
}

impl Shell {
    /// A command whose output ends the wait of [`Self::booted`].
    pub const GREETING: [&str; 2] = ["/bin/echo", "@@ 0"];

    pub fn spawn(mut command: Command, companion: impl Send + 'static) -> Result<Self> {
        let (output, theirs) = pipe()?;
        command.stdout(theirs.try_clone()?).stderr(theirs);
        let process = Process(command.stdin(Stdio::piped()).spawn()?);
        let (sender, lines) = channel();
        std::thread::spawn(move || {
            (BufReader::new(output).split(b'\n').map_while(Result::ok))
                .try_for_each(|line| sender.send(String::from_utf8_lossy(&line).trim().to_owned()))
        });
        Ok(Self {
            process,
            lines,
            _companion: Box::new(companion),
        })
    }

    /// Waits until peer-init runs.
    pub fn booted(self) -> Result<Self> {
        self.await_success(BOOT_LIMIT).context("boot")?;
        Ok(self)
    }

    /// Waits for the program to end by itself.
    pub fn finish(mut self) -> Result<()> {
        let status = self.process.0.wait()?;
        ensure!(status.success(), "{status}");
        Ok(())
    }

    /// How long the script takes by the host's clock, in milliseconds.
    pub fn time(&mut self, script: &str) -> Result<f64> {
        let ask = || {
            let input = self.process.0.stdin.as_mut().expect("it is a pipe");
            // If the shell has gone, its last words say more than this error.
            let _ = input.write_all(format!("{script}; echo {MARK}$?\n").as_bytes());
            self.await_success(COMMAND_LIMIT)
        };
        Ok(timed(ask).with_context(|| script.to_owned())?.0)
    }

    fn await_success(&self, limit: Duration) -> Result<()> {
        let mut last = String::new();
        while let Ok(line) = self.lines.recv_timeout(limit) {
            // A peer's console echoes until its init has turned that off, maybe in mid-line.
            let marked = line.rsplit_once(MARK);
            match marked.and_then(|(_, status)| status.parse::<u8>().ok()) {
                Some(0) => return Ok(()),
                Some(status) => bail!("status {status}: {last}"),
                None => last = line,
            }
        }
        bail!("no answer after {last:?}")
    }
}
