//! The socket options that rustix lacks.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

pub fn set_mark(socket: impl AsFd, mark: u32) -> io::Result<()> {
    set(socket, libc::SOL_SOCKET, libc::SO_MARK, mark)
}

pub fn set_window_clamp(socket: impl AsFd, bytes: usize) -> io::Result<()> {
    let bytes = bytes.try_into().map_err(io::Error::other)?;
    set(socket, libc::SOL_TCP, libc::TCP_WINDOW_CLAMP, bytes)
}

/// It counts as readable only with this much, at its end, or when its buffer is full.
pub fn set_low_water_mark(socket: impl AsFd, bytes: usize) -> io::Result<()> {
    let bytes = bytes.try_into().map_err(io::Error::other)?;
    set(socket, libc::SOL_SOCKET, libc::SO_RCVLOWAT, bytes)
}

/// The memory that its input and its output take.
pub fn queued(socket: impl AsFd) -> io::Result<(usize, usize)> {
    let (fd, mut fields, mut length) = (socket.as_fd().as_raw_fd(), [0_u32; 6], 24);
    let (level, into) = (libc::SOL_SOCKET, fields.as_mut_ptr().cast());
    // SAFETY: the kernel writes at most `length` bytes, which is the size of `fields`.
    match unsafe { libc::getsockopt(fd, level, libc::SO_MEMINFO, into, &raw mut length) } {
        // SK_MEMINFO_RMEM_ALLOC and SK_MEMINFO_WMEM_QUEUED.
        0 => Ok((fields[0] as usize, fields[5] as usize)),
        _ => Err(io::Error::last_os_error()),
    }
}

fn set(socket: impl AsFd, level: i32, option: i32, value: u32) -> io::Result<()> {
    let fd = socket.as_fd().as_raw_fd();
    // SAFETY: the kernel reads four bytes, which is the size of the value.
    match unsafe { libc::setsockopt(fd, level, option, (&raw const value).cast(), 4) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
