//! A process's pipes or terminal, joined to its streams to the host.

use std::os::fd::OwnedFd;

use anyhow::{Context, Result};
use runtier_container::{Io, Module};
use runtier_protocol::{ProcessKey, Stream, WindowSize};
use rustix::event::PollFd;
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::kernel::Kernel;
use crate::pump::{Detached, Flow, Pump};

pub struct Stdio {
    pumps: Vec<(Stream, Pump)>,
    detached: Vec<(Stream, Detached)>,
    /// The master side. While it is open the terminal is not hung up.
    terminal: Option<OwnedFd>,
}

/// The host's streams and our ends of the pipes, before it is known whether there is a terminal.
pub struct Streams {
    host: [OwnedFd; 3],
    pipes: [OwnedFd; 3],
}

impl Streams {
    /// Also returns the process's ends.
    pub fn connect(
        key: ProcessKey,
        kernel: &mut impl Kernel,
        module: Option<Module>,
    ) -> Result<(Self, Io)> {
        let [input, output, errors] = Stream::ALL.map(|it| kernel.connect(key.port(it)));
        let pipe = || pipe_with(PipeFlags::CLOEXEC).context("create a pipe");
        let (stdin, stdout, stderr) = (pipe()?, pipe()?, pipe()?);
        let streams = Self {
            host: [input?, output?, errors?],
            pipes: [stdin.1, stdout.0, stderr.0],
        };
        let io = Io {
            stdio: Some([stdin.0, stdout.1, stderr.1]),
            preserved: 0,
            module,
        };
        Ok((streams, io))
    }

    pub fn join(self, terminal: Option<OwnedFd>) -> Result<Stdio> {
        let ([input, output, errors], [stdin, stdout, stderr]) = (self.host, self.pipes);
        let ends = match &terminal {
            Some(master) => vec![(input, master.try_clone()?), (master.try_clone()?, output)],
            None => vec![(input, stdin), (stdout, output), (stderr, errors)],
        };
        let pumps = Stream::ALL.into_iter().zip(ends);
        let pumps = pumps.map(|(stream, (from, to))| Ok((stream, Pump::new(from, to)?)));
        Ok(Stdio {
            pumps: pumps.collect::<Result<_>>()?,
            detached: Vec::new(),
            terminal,
        })
    }
}

impl Stdio {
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
    pub fn reconnect(stdio: Option<&mut Self>, key: ProcessKey, kernel: &mut impl Kernel) {
        let pumps = stdio.map(|it| &mut it.pumps[..]).unwrap_or_default();
        for stream in [Stream::Output, Stream::Errors] {
            let destination = kernel.connect(key.port(stream)).ok();
            if let Some((_, pump)) = pumps.iter_mut().find(|(own, _)| *own == stream) {
                pump.resume(destination);
            }
        }
    }

    /// Closes the host's streams. Unless it `awaits` new ones, what is still written is thrown away.
    pub fn detach(&mut self, awaits: bool) {
        if !awaits {
            return (self.pumps.iter_mut()).for_each(|(_, pump)| pump.resume(None));
        }
        let detach =
            |(stream, pump): (_, Pump)| Some((stream, pump.detach(stream == Stream::Input)?));
        self.detached
            .extend(self.pumps.drain(..).filter_map(detach));
    }

    /// A stream that has ended is taken and closed, which tells the host.
    pub fn attach(&mut self, key: ProcessKey, kernel: &mut impl Kernel) -> Result<()> {
        for stream in Stream::ALL {
            let host = kernel.connect(key.port(stream))?;
            if let Some((_, pump)) = self.detached.extract_if(.., |it| it.0 == stream).next() {
                self.pumps.push((stream, pump.attach(host)?));
            }
        }
        Ok(())
    }

    pub fn is_idle(&self) -> bool {
        self.pumps.is_empty() && self.detached.is_empty()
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
