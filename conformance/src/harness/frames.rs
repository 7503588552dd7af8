//! What passes over the links of a network namespace, whatever its addresses say.

use std::os::fd::OwnedFd;

use rustix::net::{AddressFamily, RecvFlags, SocketFlags, SocketType, eth, recv, socket_with};

pub struct Frames(OwnedFd);

impl Frames {
    /// In the caller's namespace, from now on.
    pub fn watch() -> Self {
        let (family, flags) = (AddressFamily::PACKET, SocketFlags::CLOEXEC);
        let socket = socket_with(family, SocketType::RAW, flags, Some(eth::ALL));
        Self(socket.expect("open a packet socket"))
    }

    /// Whether each text was in one of those that have passed.
    pub fn carried<const N: usize>(self, texts: [&str; N]) -> [bool; N] {
        let (mut all, mut frame) = (String::new(), [0; 2048]);
        while let Ok((length, _)) = recv(&self.0, &mut frame, RecvFlags::DONTWAIT) {
            all += &String::from_utf8_lossy(&frame[..length]);
        }
        texts.map(|text| all.contains(text))
    }
}
