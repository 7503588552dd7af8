//! What the vsock device remembers, apart from host sockets.

use std::collections::VecDeque;
use std::num::Wrapping;

use serde::{Deserialize, Serialize};

use super::packet::{NO_MORE_OF_EITHER, Ports};

#[derive(Default, Serialize, Deserialize)]
pub struct VsockState {
    /// Resets owed to the guest, for packets that belong to no connection.
    pub refusals: VecDeque<Ports>,
    /// The connection that last had a receive buffer. The next one goes to its successor.
    pub last_served: Ports,
}

#[derive(Default, Serialize, Deserialize)]
pub struct ConnectionState {
    pub phase: Phase,
    pub to_host: VecDeque<u8>,
    pub to_guest: VecDeque<u8>,

    /// The size of the guest's buffer, and the bytes that we put in it and that it took out.
    pub guest_capacity: u32,
    pub sent: Wrapping<u32>,
    pub guest_consumed: Wrapping<u32>,
    /// The bytes that have left `to_host`, and how many of them the guest knows about.
    pub forwarded: Wrapping<u32>,
    pub forwarded_reported: Wrapping<u32>,
    pub credit_requested: bool,

    /// Shutdown flags: the guest's, the host's, and those of the host's that the guest knows.
    pub guest_shutdown: u32,
    pub host_shutdown: u32,
    pub host_shutdown_reported: u32,
}

impl ConnectionState {
    pub fn is_possible(&self) -> bool {
        let shutdowns = self.guest_shutdown | self.host_shutdown | self.host_shutdown_reported;
        self.to_host.len() <= CAPACITY as usize
            && self.to_guest.len() <= MAX_READ_AHEAD
            && shutdowns & !NO_MORE_OF_EITHER == 0
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// The guest awaits the answer to its request.
    #[default]
    Accepted,
    Open,
    /// The guest has forgotten the connection, but what it sent still goes to the host.
    Orphaned,
}

/// The credit that the guest gets, and so the most that waits here for a slow reader.
pub const CAPACITY: u32 = 256 << 10;

/// The most that a save takes from the host. It is more than a socket holds by default.
pub const MAX_READ_AHEAD: usize = 1 << 20;
