//! Connections to the host.

use std::os::fd::{AsRawFd, OwnedFd};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sys::socket::{self, AddressFamily, SockFlag, SockType, VsockAddr};

/// No crate sets this, and it has to come before the connection.
const SO_VM_SOCKETS_CONNECT_TIMEOUT: i32 = 6;
/// The default of two seconds is too short for a throttled or paused guest. The host keeps the time.
const PATIENCE: libc::timeval = libc::timeval {
    tv_sec: 24 * 60 * 60,
    tv_usec: 0,
};

pub fn connect(port: u32) -> Result<OwnedFd> {
    try_connect(port).with_context(|| format!("connect to the host's port {port}"))
}

fn try_connect(port: u32) -> nix::Result<OwnedFd> {
    let (family, kind) = (AddressFamily::Vsock, SockType::Stream);
    let socket = socket::socket(family, kind, SockFlag::SOCK_CLOEXEC, None)?;
    let (fd, option) = (socket.as_raw_fd(), SO_VM_SOCKETS_CONNECT_TIMEOUT);
    let (patience, length) = (std::ptr::from_ref(&PATIENCE), size_of_val(&PATIENCE));
    let length = length.try_into().expect("the structure is small");
    // SAFETY: the kernel reads `length` bytes, which is the size of the value.
    Errno::result(unsafe {
        libc::setsockopt(fd, libc::AF_VSOCK, option, patience.cast(), length)
    })?;
    socket::connect(fd, &VsockAddr::new(libc::VMADDR_CID_HOST, port))?;
    Ok(socket)
}
