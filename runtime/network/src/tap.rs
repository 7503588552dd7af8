//! The interface whose other end is the guest.

use std::fs::File;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::os::fd::{AsRawFd, OwnedFd};

use crate::netlink::Netlink;
use crate::sysctl::Sysctls;

pub const NAME: &str = "runtier0";
/// IPv6 will not deliver to ::1 what arrives on a tap, so the tap has this address.
pub const GUEST_ENDPOINT: Ipv6Addr = Ipv6Addr::new(0xfd72, 0x756e, 0x7469, 0x6572, 0, 0, 0, 1);

/// Makes it in the caller's namespace, where it lasts as long as the descriptor. `EBUSY` if it exists.
pub fn create() -> io::Result<OwnedFd> {
    let flags = libc::IFF_TAP | libc::IFF_NO_PI | libc::IFF_VNET_HDR | libc::IFF_TUN_EXCL;
    create_device(NAME, flags).map(OwnedFd::from)
}

/// One that carries bare IP packets, and never blocks.
pub fn create_tunnel(name: &str) -> io::Result<File> {
    let device = create_device(name, libc::IFF_TUN | libc::IFF_NO_PI)?;
    Ok(rustix::io::ioctl_fionbio(&device, true).map(|()| device)?)
}

fn create_device(name: &str, flags: i32) -> io::Result<File> {
    #[repr(C, align(8))]
    struct Request {
        name: [u8; libc::IFNAMSIZ],
        flags: u16,
        unused: [u8; 22],
    }
    let mut request = Request {
        name: [0; libc::IFNAMSIZ],
        flags: flags.try_into().expect("the flags are a short's"),
        unused: [0; 22],
    };
    let room = &mut request.name[..libc::IFNAMSIZ - 1];
    (room.iter_mut().zip(name.bytes())).for_each(|(at, byte)| *at = byte);
    let tap = File::options()
        .read(true)
        .write(true)
        .open("/dev/net/tun")?;
    // SAFETY: the request has the size and the layout of `struct ifreq`.
    match unsafe { libc::ioctl(tap.as_raw_fd(), libc::TUNSETIFF, &raw mut request) } {
        0 => Ok(tap),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Has the host's stack take packets from the guest, whose addresses are the namespace's own.
pub fn accept_guest(netlink: &Netlink, sysctls: &Sysctls, tap: u32) -> io::Result<()> {
    for (name, value) in [
        ("accept_local", "1"),
        ("route_localnet", "1"),
        ("rp_filter", "2"),
    ] {
        sysctls.write(&format!("ipv4/conf/{NAME}/{name}"), value)?;
    }
    // Even the loose filter drops all that arrives on a link with no address.
    netlink.add_address(tap, Ipv4Addr::new(127, 114, 116, 1).into())?;
    match sysctls.write(&format!("ipv6/conf/{NAME}/disable_ipv6"), "0") {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other.and_then(|()| netlink.add_address(tap, GUEST_ENDPOINT.into())),
    }
}
