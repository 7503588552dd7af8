//! Makes a tap speak the same header and offloads as the guest.

use std::ffi::{c_int, c_ulong};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

const MODE: c_int = libc::IFF_TAP | libc::IFF_NO_PI | libc::IFF_VNET_HDR;
const OFFLOADS: u32 = libc::TUN_F_CSUM | libc::TUN_F_TSO4 | libc::TUN_F_TSO6;

pub fn configure(tap: &OwnedFd) -> io::Result<()> {
    let check = |result| match result {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    };
    let fd = tap.as_raw_fd();
    // SAFETY: all zeros is a valid `ifreq`.
    let mut interface: libc::ifreq = unsafe { std::mem::zeroed() };
    // SAFETY: the request fills one `ifreq`.
    check(unsafe { libc::ioctl(fd, libc::TUNGETIFF, &raw mut interface) })?;
    // SAFETY: the request above set this member.
    if c_int::from(unsafe { interface.ifr_ifru.ifru_flags }) & MODE != MODE {
        return Err(io::Error::other(
            "it needs IFF_TAP, IFF_NO_PI and IFF_VNET_HDR",
        ));
    }
    let header_size = c_int::try_from(HEADER_SIZE).expect("a few bytes");
    // SAFETY: the request reads one `int`.
    check(unsafe { libc::ioctl(fd, libc::TUNSETVNETHDRSZ, &raw const header_size) })?;
    // SAFETY: the request takes its argument by value.
    check(unsafe { libc::ioctl(fd, libc::TUNSETOFFLOAD, c_ulong::from(OFFLOADS)) })?;
    Ok(rustix::io::ioctl_fionbio(tap, true)?)
}

pub const HEADER_SIZE: usize = 12;
