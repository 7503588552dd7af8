//! Connections to the host.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::ptr;

use anyhow::{Context, Result};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};

const SO_VM_SOCKETS_CONNECT_TIMEOUT: i32 = 6;
/// The default of two seconds is too short for a throttled or paused guest. The host keeps the time.
const PATIENCE: libc::timeval = libc::timeval {
    tv_sec: 24 * 60 * 60,
    tv_usec: 0,
};

pub fn connect(port: u32) -> Result<OwnedFd> {
    try_connect(port).with_context(|| format!("connect to the host's port {port}"))
}

fn try_connect(port: u32) -> io::Result<OwnedFd> {
    let family = AddressFamily::VSOCK;
    let socket = socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    let address = libc::sockaddr_vm {
        svm_family: family.as_raw(),
        svm_reserved1: 0,
        svm_port: port,
        svm_cid: libc::VMADDR_CID_HOST,
        svm_zero: [0; 4],
    };
    let (fd, option) = (socket.as_raw_fd(), SO_VM_SOCKETS_CONNECT_TIMEOUT);
    let (patience, length) = raw(&PATIENCE);
    // SAFETY: the kernel reads `length` bytes, which is the size of the value.
    check(unsafe { libc::setsockopt(fd, libc::AF_VSOCK, option, patience.cast(), length) })?;
    let (address, length) = raw(&address);
    // SAFETY: likewise.
    check(unsafe { libc::connect(fd, address.cast(), length) })?;
    Ok(socket)
}

fn raw<T>(value: &T) -> (*const T, libc::socklen_t) {
    let length = size_of::<T>().try_into().expect("the structure is small");
    (ptr::from_ref(value), length)
}

fn check(result: i32) -> io::Result<()> {
    match result {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
