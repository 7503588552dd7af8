//! UDP, which busybox has no program for.

use std::io;
use std::net::UdpSocket;

/// On port 7007, for ever.
pub fn echo() -> io::Result<()> {
    let (socket, mut datagram) = (UdpSocket::bind("0.0.0.0:7007")?, [0; 512]);
    loop {
        let (length, client) = socket.recv_from(&mut datagram)?;
        socket.send_to(&datagram[..length], client)?;
    }
}

/// Sends 6000 to the test's own server, whether or not they get there.
pub fn flood() -> io::Result<()> {
    let socket = UdpSocket::bind("0.0.0.0:0")?;
    for _ in 0..6000 {
        let _ = socket.send_to(b"flood", "192.0.2.10:7");
    }
    Ok(())
}
