//! Requests to the kernel's routing netlink, in the namespace where the socket was opened.

pub mod link;
pub mod tc;

use std::io;
use std::os::fd::OwnedFd;

use netlink_packet_core::{
    Emitable, NLM_F_ACK, NLM_F_DUMP, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR, NetlinkBuffer,
};
use rustix::buffer::spare_capacity;
use rustix::io::retry_on_intr;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketType};

const HEADER: usize = 16;
/// The kernel fills no datagram of a dump beyond this.
const DATAGRAM: usize = 32 << 10;

pub struct Netlink(OwnedFd);

impl Netlink {
    pub fn open() -> io::Result<Self> {
        open_socket().map(Self)
    }

    pub fn change(&self, kind: u16, flags: u16, body: &[u8]) -> io::Result<()> {
        self.ask(kind, flags | NLM_F_ACK, body).map(drop)
    }

    /// The body of every message of this kind. `filter` is a header, usually all zeroes.
    pub fn dump(&self, kind: u16, filter: &impl Emitable) -> io::Result<Vec<Vec<u8>>> {
        self.dump_raw(kind, &bytes_of(filter))
    }

    pub fn dump_raw(&self, kind: u16, filter: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        self.ask(kind, NLM_F_DUMP, filter)
    }

    fn ask(&self, kind: u16, flags: u16, body: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        let mut request = [&[0; HEADER], body].concat();
        let length = request.len().try_into().map_err(io::Error::other)?;
        let mut header = NetlinkBuffer::new(&mut request);
        header.set_length(length);
        header.set_message_type(kind);
        header.set_flags(flags | NLM_F_REQUEST);
        retry_on_intr(|| rustix::net::send(&self.0, &request, SendFlags::empty()))?;

        let (mut bodies, mut datagram) = (Vec::new(), Vec::with_capacity(DATAGRAM));
        loop {
            datagram.clear();
            let flags = RecvFlags::empty();
            retry_on_intr(|| rustix::net::recv(&self.0, spare_capacity(&mut datagram), flags))?;
            let mut rest = &datagram[..];
            while !rest.is_empty() {
                let message = NetlinkBuffer::new_checked(rest).map_err(io::Error::other)?;
                let body = &rest[HEADER..message.length() as usize];
                if let NLMSG_DONE | NLMSG_ERROR = message.message_type() {
                    return match body.first_chunk().map(|code| i32::from_ne_bytes(*code)) {
                        Some(code @ ..0) => Err(io::Error::from_raw_os_error(-code)),
                        _ => Ok(bodies),
                    };
                }
                bodies.push(body.to_vec());
                let next = (HEADER + body.len()).next_multiple_of(4);
                rest = rest.get(next..).unwrap_or_default();
            }
        }
    }
}

impl From<OwnedFd> for Netlink {
    fn from(socket: OwnedFd) -> Self {
        Self(socket)
    }
}

pub fn open_socket() -> io::Result<OwnedFd> {
    crate::socket(AddressFamily::NETLINK, SocketType::RAW, None)
}

pub fn bytes_of(message: &impl Emitable) -> Vec<u8> {
    let mut bytes = vec![0; message.buffer_len()];
    message.emit(&mut bytes);
    bytes
}
