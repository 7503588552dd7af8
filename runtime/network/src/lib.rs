//! Makes a network namespace on the host and one in a guest act as one.
//!
//! The engine's namespace keeps its interfaces and addresses. An [`Uplink`] there describes them as a
//! [`Topology`], and a [`Mirror`] builds the same in the guest. Each interface's frames travel as a
//! VLAN on one tap, and a [`Loopback`] on each side carries what is sent to 127.0.0.0/8 and ::1.
//!
//! On gVisor, [`Tunnels`] take the mirror's place, the first link has an [`access_port`], and connections cross `lo` in place of packets.
//!
//! One rule divides the traffic: a packet stays on a side if a socket there wants it.
//!
//! Under a policy, the [`firewall`] holds a guest and the namespace's own processes alike.

pub mod access_port;
mod changes;
mod entry;
pub mod firewall;
mod loopback;
mod mirror;
mod netlink;
pub mod resolver;
mod settings;
mod splice;
mod steering;
mod sysctl;
mod tap;
mod topology;
mod tunnels;
mod uplink;
mod veth;
pub mod wake_filter;

use std::io;
use std::os::fd::OwnedFd;

use rustix::net::{AddressFamily, Protocol, SocketFlags, SocketType, socket_with};

pub use changes::Changes;
pub use loopback::{Incoming, Loopback};
pub use mirror::Mirror;
pub use settings::Settings;
pub use splice::{Spliced, splice};
pub use steering::Layer;
pub use topology::Topology;
pub use tunnels::Tunnels;
pub use uplink::{Restraint, Uplink, cut_off_guest, remove_filters};
pub use veth::VethPair;

/// The index of `lo` in every network namespace.
const LO: u32 = 1;

fn socket(
    family: AddressFamily,
    kind: SocketType,
    protocol: Option<Protocol>,
) -> io::Result<OwnedFd> {
    Ok(socket_with(family, kind, SocketFlags::CLOEXEC, protocol)?)
}
