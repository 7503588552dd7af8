//! Two new network namespaces that reach only each other, to try a sandbox's network with no engine.

use std::fs::File;
use std::io;
use std::net::{Ipv4Addr, TcpStream};
use std::os::fd::{AsFd, AsRawFd};
use std::path::PathBuf;
use std::time::Duration;

use rustix::thread::{UnshareFlags, move_into_link_name_space, unshare_unsafe};

use crate::netlink::Netlink;
use crate::netlink::link::Subnet;

const NAME: &str = "eth0";
/// From the block that is kept for documentation.
const CLIENT: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const SERVER: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);
const PREFIX_BITS: u8 = 30;

pub struct VethPair {
    client: File,
    server: File,
}

impl VethPair {
    pub fn create() -> io::Result<Self> {
        let (client, client_netlink) = new_namespace()?;
        let (server, server_netlink) = new_namespace()?;
        client_netlink.add_veth(NAME, server.as_fd())?;
        for (netlink, address) in [(client_netlink, CLIENT), (server_netlink, SERVER)] {
            let index = netlink.index_of(NAME)?;
            netlink.add_subnet_address(index, Subnet(address.into(), PREFIX_BITS))?;
            netlink.set_up(index)?;
            netlink.set_up(crate::LO)?;
        }
        Ok(Self { client, server })
    }

    /// How a spec names the server's namespace, for as long as this process has the pair.
    pub fn server_path(&self) -> PathBuf {
        let (pid, fd) = (std::process::id(), self.server.as_raw_fd());
        format!("/proc/{pid}/fd/{fd}").into()
    }

    pub fn connect(&self, port: u16, limit: Duration) -> io::Result<TcpStream> {
        on_own_thread(|| {
            move_into_link_name_space(self.client.as_fd(), None)?;
            TcpStream::connect_timeout(&(SERVER, port).into(), limit)
        })
    }
}

fn new_namespace() -> io::Result<(File, Netlink)> {
    on_own_thread(|| {
        // SAFETY: the descriptor table stays shared.
        unsafe { unshare_unsafe(UnshareFlags::NEWNET) }?;
        Ok((File::open("/proc/thread-self/ns/net")?, Netlink::open()?))
    })
}

/// So that the caller stays in its namespace.
fn on_own_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let joined = std::thread::scope(|scope| scope.spawn(work).join());
    joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
