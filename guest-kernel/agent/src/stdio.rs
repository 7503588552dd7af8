//! A process's pipes or terminal, joined to its streams to the host.

use std::os::fd::OwnedFd;

use anyhow::{Context, Result};
use runtier_container::{Child, Io, Launched};
use runtier_protocol::{ProcessKey, Stream, WindowSize};
use rustix::event::PollFd;
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::pump::{Flow, Pump};
use crate::vsock;

pub struct Stdio {
    pumps: Vec<(Stream, Pump)>,
    /// The master side. While it is open the terminal is not hung up.
    terminal: Option<OwnedFd>,
}

impl Stdio {
    /// Connects the streams of the process that `launch` starts.
    pub fn around(
        key: ProcessKey,
        launch: impl FnOnce(Io) -> Result<Launched>,
    ) -> Result<(Child, Self)> {
        let connect = |stream| vsock::connect(key.port(stream));
        let [input, output, errors] = Stream::ALL.map(connect);
        let (input, output, errors) = (input?, output?, errors?);
        let pipe = || pipe_with(PipeFlags::CLOEXEC).context("create a pipe");
        let (stdin, stdout, stderr) = (pipe()?, pipe()?, pipe()?);
        let Launched { child, terminal } = launch(Io {
            stdio: Some([stdin.0, stdout.1, stderr.1]),
            preserved: 0,
        })?;
        let ends = match &terminal {
            Some(master) => vec![(input, master.try_clone()?), (master.try_clone()?, output)],
            None => vec![(input, stdin.1), (stdout.0, output), (stderr.0, errors)],
        };
        let pumps = Stream::ALL.into_iter().zip(ends);
        let pumps = pumps.map(|(stream, (from, to))| Ok((stream, Pump::new(from, to)?)));
        let pumps = pumps.collect::<Result<_>>()?;
        Ok((child, Self { pumps, terminal }))
    }

    pub fn waits(&self) -> impl Iterator<Item = PollFd<'_>> {
        self.pumps.iter().filter_map(|(_, pump)| pump.wait())
    }

    /// Takes one flag from `ready` for each of [`Self::waits`].
    pub fn advance(&mut self, ready: &mut impl Iterator<Item = bool>) {
        let mut input_ended = false;
        self.pumps.retain_mut(|(stream, pump)| {
            let is_ready = pump.wait().is_some() && ready.next() == Some(true);
            let ended = is_ready && pump.step() == Flow::Ended;
            input_ended |= ended && *stream == Stream::Input;
            !ended
        });
        // A terminal's input ends only when the host's has been hung up.
        if input_ended && self.terminal.take().is_some() {
            self.pumps.clear();
        }
    }

    /// The process has exited: its input is closed, and its output ends with what it has written.
    /// Returns whether an exec's pipes have other writers, who then wait for [`Self::reconnect`].
    pub fn finish(&mut self, is_exec: bool) -> bool {
        self.pumps.retain(|(stream, _)| *stream != Stream::Input);
        let is_outlived = is_exec
            && self.terminal.is_none()
            && self.pumps.iter().any(|(_, pump)| pump.has_writer());
        (self.pumps.iter_mut()).for_each(|(_, pump)| pump.finish(is_outlived));
        is_outlived
    }

    /// Both are connected even if one has ended, since the host waits for the end of both.
    pub fn reconnect(stdio: Option<&mut Self>, key: ProcessKey) {
        let pumps = stdio.map(|it| &mut it.pumps[..]).unwrap_or_default();
        for stream in [Stream::Output, Stream::Errors] {
            let destination = vsock::connect(key.port(stream)).ok();
            if let Some((_, pump)) = pumps.iter_mut().find(|(own, _)| *own == stream) {
                pump.resume(destination);
            }
        }
    }

    pub fn is_idle(&self) -> bool {
        self.pumps.is_empty()
    }

    pub fn resize(&self, size: WindowSize) -> Result<()> {
        let size = Winsize {
            ws_row: size.rows,
            ws_col: size.columns,
            ws_xpixel: 0,
            ws_ypixel: 0,
        };
        let master = self.terminal.as_ref().context("there is no terminal")?;
        tcsetwinsize(master, size).context("resize the terminal")
    }
}
