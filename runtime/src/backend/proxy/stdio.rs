//! The engine's pipes or terminal, and the signals, on their way to and from the guest.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::sync::Weak;
use std::thread::JoinHandle;

use nix::sys::signal::SigSet;
use nix::sys::signalfd::{SfdFlags, SignalFd};
use oci_spec::runtime::Process;
use runtier_container::{Context, Io};
use runtier_protocol::{Message, ProcessKey, Request, WindowSize};
use rustix::fs::{Mode, OFlags, fcntl_getfl, open};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout, stderr, stdin, stdout};
use rustix::termios::{OptionalActions, tcgetattr, tcgetwinsize, tcsetattr};
use serde::{Deserialize, Serialize};

use crate::backend::footprint::spawn_thread;
use crate::host::relay::Relay;
use crate::model::guest_error::Result;

pub struct Stdio {
    /// Input, output and errors. With a terminal, each is its slave side.
    ends: [File; 3],
    is_terminal: bool,
    /// What each stream had yet to deliver at a checkpoint.
    pub unsent: [Vec<u8>; 3],
}

/// What has happened to the proxy, and is meant for its process.
#[derive(Debug, Serialize, Deserialize)]
pub enum Prompt {
    Signal(i32),
    Resize(WindowSize),
    /// The process's own output has been delivered. The engine's output and errors follow, for the rest.
    HandOver,
}

impl Message for Prompt {
    const LIMIT: usize = 16;
}

impl Prompt {
    pub fn request(self, process: ProcessKey) -> Request {
        match self {
            Self::Signal(signal) => Request::Signal(process, signal),
            Self::Resize(size) => Request::Resize(process, size),
            Self::HandOver => Request::Reconnect(process),
        }
    }
}

pub struct Outputs {
    threads: [JoinHandle<()>; 2],
    /// Those of input, output and errors, until they end.
    pub relays: [Weak<Relay>; 3],
}

impl Outputs {
    /// Waits until all output has been passed on, however slow its reader.
    pub fn drain(self) {
        (self.threads.into_iter()).for_each(|thread| drop(thread.join()));
    }
}

pub struct Window(File);

impl Window {
    pub fn size(&self) -> Option<WindowSize> {
        tcgetwinsize(&self.0).ok().map(|size| WindowSize {
            rows: size.ws_row,
            columns: size.ws_col,
        })
    }
}

impl Stdio {
    /// Also returns the master side for the engine, if the process asks for a terminal.
    pub fn prepare(process: &Process, io: Io) -> Result<(Self, Option<OwnedFd>)> {
        let terminal = (process.terminal() == Some(true)).then(|| open_terminal(process));
        let (master, slave) = terminal.transpose().action("open a terminal")?.unzip();
        let ends = match (&slave, &io.stdio) {
            (Some(slave), _) => [slave.as_fd(); 3],
            (None, Some(given)) => given.each_ref().map(AsFd::as_fd),
            (None, None) => [stdin(), stdout(), stderr()],
        };
        let [input, output, errors] = ends.map(duplicate);
        let stdio = Self {
            ends: [input?, non_blocking(output?), non_blocking(errors?)],
            unsent: Default::default(),
            is_terminal: slave.is_some(),
        };
        Ok((stdio, master))
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.ends.iter().map(AsFd::as_fd)
    }

    /// Starts a session, and leaves the caller with no other copy of the streams.
    pub fn take_over(&self) -> Result<()> {
        rustix::process::setsid().action("start a session")?;
        if self.is_terminal {
            // This is what turns a resize into SIGWINCH.
            rustix::process::ioctl_tiocsctty(&self.ends[0]).action("take the terminal")?;
        }
        let null = File::options().read(true).write(true).open("/dev/null");
        let null = null.action("open /dev/null")?;
        let replaced = dup2_stdin(&null)
            .and_then(|()| dup2_stdout(&null))
            .and_then(|()| dup2_stderr(&null));
        Ok(replaced.action("replace the standard descriptors")?)
    }

    pub fn output(&self) -> Result<File> {
        duplicate(self.ends[1].as_fd())
    }

    pub fn errors(&self) -> Result<File> {
        duplicate(self.ends[2].as_fd())
    }

    pub fn window(&self) -> Result<Option<Window>> {
        let terminal = self.is_terminal.then(|| self.errors().map(Window));
        terminal.transpose()
    }

    /// Copies between the engine and the guest's `streams`, and gives `forward` every signal.
    pub fn relay(
        self,
        streams: [OwnedFd; 3],
        forward: impl Fn(Prompt) + Send + 'static,
    ) -> Result<Outputs> {
        let window = self.window()?;
        let signals = SignalFd::with_flags(&SigSet::all(), SfdFlags::SFD_CLOEXEC);
        let signals = signals.action("catch signals")?;
        spawn_thread(move || forward_signals(&signals, window.as_ref(), forward))?;

        let [input, output, errors] = self.ends;
        let [to_input, from_output, from_errors] = streams.map(File::from);
        let [unsent_input, unsent_output, unsent_errors] = self.unsent;
        let copy = |from, to, unsent| Relay::start(from, to, unsent).action("start a thread");
        let input = copy(input, to_input, unsent_input)?;
        let output = copy(from_output, output, unsent_output)?;
        let errors = copy(from_errors, errors, unsent_errors)?;
        Ok(Outputs {
            threads: [output.0, errors.0],
            relays: [input.1, output.1, errors.1],
        })
    }
}

fn forward_signals(signals: &SignalFd, window: Option<&Window>, forward: impl Fn(Prompt)) {
    loop {
        let info = match signals.read_signal() {
            Ok(Some(info)) => info,
            Ok(None) | Err(nix::Error::EINTR) => continue,
            Err(_) => return,
        };
        match (info.ssi_signo.cast_signed(), window) {
            (libc::SIGWINCH, Some(window)) => {
                window
                    .size()
                    .map(Prompt::Resize)
                    .into_iter()
                    .for_each(&forward);
            }
            // The kernel's own are about this process: its child, or its terminal's hang-up.
            _ if info.ssi_code > 0 => {}
            (signal, _) => forward(Prompt::Signal(signal)),
        }
    }
}

fn duplicate(fd: BorrowedFd<'_>) -> Result<File> {
    let copy = fd.try_clone_to_owned().action("duplicate a descriptor")?;
    Ok(copy.into())
}

/// A checkpoint has to know how much of a write has happened, so none may wait. A pipe is opened
/// anew, since the flag would also reach whoever shares it. One without a reader cannot be.
fn non_blocking(file: File) -> File {
    let reopen = || {
        let flags = fcntl_getfl(&file)? & OFlags::ACCMODE | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let path = format!("/proc/self/fd/{}", file.as_raw_fd());
        open(path, flags, Mode::empty())
    };
    let is_pipe = file.metadata().is_ok_and(|it| it.file_type().is_fifo());
    let reopened = is_pipe.then(reopen).and_then(Result::ok);
    reopened.map_or(file, File::from)
}

/// Writes a last line to the stream, however slow its reader.
pub fn write_line(mut errors: File, line: impl std::fmt::Display) {
    let _ = rustix::io::ioctl_fionbio(&errors, false);
    let _ = writeln!(errors, "runtier: {line}");
}

/// It is raw, since the guest's terminal does the echoing and makes the signals.
fn open_terminal(process: &Process) -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = openpt(flags)?;
    unlockpt(&master)?;
    let slave = ioctl_tiocgptpeer(&master, flags)?;
    rustix::io::ioctl_fionbio(&slave, true)?;
    let mut settings = tcgetattr(&slave)?;
    settings.make_raw();
    tcsetattr(&slave, OptionalActions::Now, &settings)?;
    runtier_container::set_console_size(&master, process)?;
    Ok((master, slave))
}
