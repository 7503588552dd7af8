//! What one VMM leaves open for the next.

use std::os::fd::RawFd;

use serde::{Deserialize, Serialize};

/// The VMM's own descriptors, by number, that the next one has to get.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Kept {
    /// Its half of the offers.
    pub inbox: RawFd,
    pub streams: Vec<KeptStream>,
    pub files: Vec<RawFd>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct KeptStream {
    pub descriptor: RawFd,
    pub port: u32,
    /// Absent for an offer that the guest has not taken.
    pub guest_port: Option<u32>,
    /// Whether the guest would get on if there were something to read, or room to write, or as it is.
    pub awaits_input: bool,
    pub awaits_room: bool,
    pub has_work: bool,
}
