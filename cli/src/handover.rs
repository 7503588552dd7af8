//! The flags that `create`, `run` and `exec` share: what passes between the caller and a new process.

use std::fs;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use oci_spec::runtime::Process;
use runtier_container::channel::send_descriptor;
use runtier_container::{Child, Context as _, sys};
use runtier_runtime::{Io, Launched};

use super::attach::{Attached, Foreground};

#[derive(Args)]
pub struct HandoverArgs {
    /// A Unix socket that receives the master side of the process's terminal
    #[arg(long, value_name = "PATH")]
    console_socket: Option<PathBuf>,
    /// A Unix socket that receives a pidfd for the process
    #[arg(long, value_name = "PATH")]
    pidfd_socket: Option<PathBuf>,
    /// Write the process's id to this file
    #[arg(long, value_name = "FILE")]
    pid_file: Option<PathBuf>,
    /// Pass on this many descriptors after the standard three and those of $LISTEN_FDS
    #[arg(long, value_name = "N", default_value_t = 0)]
    preserve_fds: u16,
}

/// Connected before the process is made, so that a wrong path costs nothing.
pub struct Handover {
    console: Option<UnixStream>,
    pidfd: Option<UnixStream>,
    pid_file: Option<PathBuf>,
    foreground: Option<Foreground>,
}

impl HandoverArgs {
    /// `activated` descriptors come before the preserved ones.
    pub fn prepare(
        &self,
        process: &Process,
        detach: bool,
        activated: u16,
    ) -> Result<(Handover, Io)> {
        let wants_terminal = process.terminal() == Some(true);
        match (wants_terminal && detach, self.console_socket.is_some()) {
            (true, false) => bail!(
                "cannot allocate tty if the runtime will detach without setting console socket"
            ),
            (false, true) => {
                bail!("cannot use console socket if the runtime will not detach or allocate tty")
            }
            _ => {}
        }
        let preserved = u32::from(activated) + u32::from(self.preserve_fds);
        for fd in 3..3 + preserved.cast_signed() {
            // The gap would be filled by one of our own descriptors.
            ensure!(
                sys::is_inherited(fd),
                "unable to stat preserved-fd {} (of {preserved}): descriptor {fd} is not open",
                fd - 3
            );
        }
        sys::close_on_exec_from(3 + preserved).action("keep descriptors from hooks")?;
        let (console, pidfd) = (
            connect(self.console_socket.as_deref())?,
            connect(self.pidfd_socket.as_deref())?,
        );
        let (foreground, stdio) = (!detach)
            .then(|| Foreground::prepare(wants_terminal))
            .transpose()?
            .unzip();
        let pid_file = self.pid_file.clone();
        Ok((
            Handover {
                console,
                pidfd,
                pid_file,
                foreground,
            },
            Io {
                stdio: stdio.flatten(),
                preserved,
                ..Io::default()
            },
        ))
    }
}

impl Handover {
    /// Gives the caller the terminal, the pidfd and the pid, and attaches unless it has detached.
    /// `kind` tells the pidfd's receiver which process it is.
    pub fn complete(self, launched: Launched, kind: &str) -> Result<(Child, Option<Attached>)> {
        let Launched { child, terminal } = launched;
        if let (Some(socket), Some(master)) = (&self.console, &terminal) {
            send_descriptor(socket, b"/dev/pts/ptmx", master.as_fd())
                .context("--console-socket")?;
        }
        if let Some(socket) = &self.pidfd {
            send_descriptor(socket, kind.as_bytes(), child.handle().as_fd())
                .context("--pidfd-socket")?;
        }
        if let Some(path) = &self.pid_file {
            write_pid_file(path, &child.pid().to_string())?;
        }
        Ok((
            child,
            self.foreground
                .map(|foreground| foreground.attach(terminal))
                .transpose()?,
        ))
    }
}

fn connect(path: Option<&Path>) -> Result<Option<UnixStream>> {
    let connect = |path: &Path| {
        UnixStream::connect(path).with_action(|| format!("connect to {}", path.display()))
    };
    Ok(path.map(connect).transpose()?)
}

/// The file appears whole, since engines watch for it.
fn write_pid_file(path: &Path, pid: &str) -> Result<()> {
    let name = path
        .file_name()
        .with_context(|| format!("--pid-file {path:?} names no file"))?;
    let temporary = path.with_file_name(format!(".{}.{pid}", name.display()));
    let written = fs::File::create_new(&temporary)
        .and_then(|mut file| std::io::Write::write_all(&mut file, pid.as_bytes()))
        .and_then(|()| fs::rename(&temporary, path));
    if written.is_err() {
        let _ = fs::remove_file(&temporary);
    }
    Ok(written.with_action(|| format!("write the pid file {}", path.display()))?)
}
