//! Staying with a process in the foreground.
//!
//! The process gets pipes or a terminal of its own, and we copy. With the user's own descriptors
//! it could read their terminal after it has ended, or reopen their files.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::thread::JoinHandle;

use anyhow::{Context, Result};
use runtier_container::{Child, Exit};
use runtier_runtime::relay::relay;
use rustix::stdio::{stderr, stdin, stdout};

use super::forwarder::Forwarder;
use super::terminal::{UserTerminal, keep_newlines};

/// Made before the process, while the runtime still has one thread.
pub struct Foreground {
    signals: Forwarder,
    /// Our ends of the process's standard streams, if it has no terminal.
    pipes: Option<[File; 3]>,
}

/// Copying is under way.
pub struct Attached {
    signals: Forwarder,
    outputs: Vec<JoinHandle<()>>,
    terminals: Option<(UserTerminal, File)>,
}

impl Foreground {
    /// Also returns the process's ends of the pipes.
    pub fn prepare(wants_terminal: bool) -> Result<(Self, Option<[OwnedFd; 3]>)> {
        let signals = Forwarder::new()?;
        if wants_terminal {
            return Ok((
                Self {
                    signals,
                    pipes: None,
                },
                None,
            ));
        }
        let (input, output, errors) = (io::pipe()?, io::pipe()?, io::pipe()?);
        let ours =
            [input.1.into(), output.0.into(), errors.0.into()].map(|fd: OwnedFd| File::from(fd));
        Ok((
            Self {
                signals,
                pipes: Some(ours),
            },
            Some([input.0.into(), output.1.into(), errors.1.into()]),
        ))
    }

    pub fn attach(self, master: Option<OwnedFd>) -> Result<Attached> {
        let own = |fd: BorrowedFd<'_>| {
            fd.try_clone_to_owned()
                .map(File::from)
                .context("duplicate a descriptor")
        };
        let mut attached = Attached {
            signals: self.signals,
            outputs: Vec::new(),
            terminals: None,
        };
        if let Some([input, output, errors]) = self.pipes {
            relay(own(stdin())?, input)?;
            attached.outputs = vec![
                relay(output, own(stdout())?)?,
                relay(errors, own(stderr())?)?,
            ];
        } else {
            let master = master.context("the process has no terminal")?;
            keep_newlines(&master)?;
            if let Some(user) = UserTerminal::take()? {
                user.copy_size_to(&master);
                attached.terminals = Some((user, own(master.as_fd())?));
            }
            relay(own(stdin())?, own(master.as_fd())?)?;
            attached.outputs = vec![relay(master.into(), own(stdout())?)?];
        }
        Ok(attached)
    }
}

impl Attached {
    /// Forwards signals until the process exits.
    pub fn wait(&self, child: Child) -> Result<Exit> {
        self.signals.until_exit(&child.release(), || {
            self.terminals
                .iter()
                .for_each(|(user, master)| user.copy_size_to(master));
        })
    }

    /// Waits until all output has been passed on, however slow its reader.
    pub fn drain(self) {
        for output in self.outputs {
            let _ = output.join();
        }
    }
}
