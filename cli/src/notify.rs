//! systemd's readiness protocol, relayed from the container to the host's `NOTIFY_SOCKET`.

use std::ffi::OsString;
use std::fs::Permissions;
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::Path;

use anyhow::{Context, Result};
use runtier_container::ProcessHandle;
use runtier_container::channel::{at_socket, send_descriptor};
use runtier_runtime::Container;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::process::Pid;

/// How long a systemd that does not know barriers is waited for.
const BARRIER_LIMIT: Timespec = Timespec {
    tv_sec: 30,
    tv_nsec: 0,
};

pub fn host_socket() -> Option<OsString> {
    std::env::var_os("NOTIFY_SOCKET").filter(|address| !address.is_empty())
}

pub struct Relay {
    inside: UnixDatagram,
    host: UnixDatagram,
    process: ProcessHandle,
}

impl Relay {
    /// Starts listening, if both the host and the container have a socket. Call it before `start`.
    pub fn listen(container: &Container) -> Result<Option<Self>> {
        let (Some(address), Some(path), Some(process)) = (
            host_socket(),
            container.notify_socket(),
            container.process()?,
        ) else {
            return Ok(None);
        };
        let address = match address.as_bytes().strip_prefix(b"@") {
            Some(name) => SocketAddr::from_abstract_name(name),
            None => SocketAddr::from_pathname(&address),
        };
        let host = UnixDatagram::unbound()?;
        address
            .and_then(|address| host.connect_addr(&address))
            .context("connect to NOTIFY_SOCKET")?;
        let inside = bind(&path).with_context(|| format!("listen at {}", path.display()))?;
        Ok(Some(Self {
            inside,
            host,
            process,
        }))
    }

    /// Waits until the container is ready or has exited. Nothing else that it sends gets through,
    /// since other messages could steer the host's service.
    pub fn forward_ready(&self, main_pid: Option<Pid>) -> Result<()> {
        let mut message = [0; 4096];
        loop {
            let mut events = [
                PollFd::new(&self.inside, PollFlags::IN),
                PollFd::new(&self.process, PollFlags::IN),
            ];
            retry_on_intr(|| poll(&mut events, None))?;
            if events[0].revents().is_empty() {
                return Ok(());
            }
            let length = self.inside.recv(&mut message)?;
            if message[..length]
                .split(|byte| *byte == b'\n')
                .any(|line| line == b"READY=1")
            {
                break;
            }
        }
        let main_pid = main_pid.unwrap_or(self.process.pid());
        self.host
            .send(format!("READY=1\nMAINPID={main_pid}\n").as_bytes())
            .context("write to NOTIFY_SOCKET")?;
        // systemd must read that while we still exist, or it cannot tell whose it is.
        let (reader, writer) = std::io::pipe()?;
        send_descriptor(&self.host, b"BARRIER=1", writer.as_fd())?;
        drop(writer);
        retry_on_intr(|| {
            poll(
                &mut [PollFd::new(&reader, PollFlags::IN)],
                Some(&BARRIER_LIMIT),
            )
        })?;
        Ok(())
    }
}

fn bind(path: &Path) -> std::io::Result<UnixDatagram> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let socket = at_socket(path.parent().unwrap_or(path), &name, UnixDatagram::bind)?;
    std::fs::set_permissions(path, Permissions::from_mode(0o777))?;
    Ok(socket)
}
