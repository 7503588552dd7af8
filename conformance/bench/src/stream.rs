//! The two ends of a TCP stream. The same code runs in the guest and on the host.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};

use anyhow::{Context, Result, ensure};

const MIB: usize = 1 << 20;

pub fn connect(address: &str) -> Result<TcpStream> {
    TcpStream::connect(address).with_context(|| format!("connect to {address}"))
}

/// Returns once the other end has read it all.
pub fn send(mut stream: TcpStream, mib: usize) -> Result<()> {
    let mut block = vec![1; MIB];
    (0..mib).try_for_each(|_| stream.write_all(&block))?;
    stream.shutdown(Shutdown::Write)?;
    ensure!(stream.read(&mut block)? == 0, "the receiver has answered");
    Ok(())
}

pub fn receive(mut stream: TcpStream, mib: usize) -> Result<()> {
    let (mut block, mut total) = (vec![0; MIB], 0);
    while let length @ 1.. = stream.read(&mut block)? {
        total += length;
    }
    ensure!(total == mib * MIB, "received {total} bytes of {mib} MiB");
    Ok(())
}
