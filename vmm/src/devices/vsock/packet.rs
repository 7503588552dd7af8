//! The header of a vsock packet.
//!
//! The `virtio-vsock` crate is not used for this because it wants a payload in one descriptor,
//! and Linux spreads a large one over several.

use vm_memory::ByteValued;

/// The address of the host, to which the guest connects.
pub const HOST_CID: u32 = 2;
/// The address of the guest. It is private to one VMM, so every guest has the same.
pub const GUEST_CID: u32 = 3;

/// The most that Linux puts in one packet.
pub const MAX_PAYLOAD: usize = 64 << 10;
const STREAM: u16 = 1;

pub mod op {
    pub const REQUEST: u16 = 1;
    pub const RESPONSE: u16 = 2;
    pub const RESET: u16 = 3;
    pub const SHUTDOWN: u16 = 4;
    pub const DATA: u16 = 5;
    pub const CREDIT_UPDATE: u16 = 6;
    pub const CREDIT_REQUEST: u16 = 7;
}

/// Flags of a `SHUTDOWN` packet: what its sender will do no more.
pub const NO_MORE_RECEIVING: u32 = 1;
pub const NO_MORE_SENDING: u32 = 2;
pub const NO_MORE_OF_EITHER: u32 = NO_MORE_RECEIVING | NO_MORE_SENDING;

// The wire format is little-endian, and the fields below are read as they lie.
const _: () = assert!(cfg!(target_endian = "little"));

#[derive(Clone, Copy, Debug, Default)]
#[repr(C, packed)]
pub struct Header {
    pub src_cid: u64,
    pub dst_cid: u64,
    pub src_port: u32,
    pub dst_port: u32,
    pub len: u32,
    pub socket_type: u16,
    pub op: u16,
    pub flags: u32,
    pub buf_alloc: u32,
    pub fwd_cnt: u32,
}

// SAFETY: it holds only integers, with no padding.
unsafe impl ByteValued for Header {}

impl Header {
    pub fn to_guest(ports: Ports, op: u16) -> Self {
        Self {
            src_cid: HOST_CID.into(),
            dst_cid: GUEST_CID.into(),
            src_port: ports.host,
            dst_port: ports.guest,
            socket_type: STREAM,
            op,
            ..Self::default()
        }
    }

    pub fn is_from_guest_to_host(&self) -> bool {
        (self.src_cid, self.dst_cid) == (GUEST_CID.into(), HOST_CID.into())
    }

    pub fn is_stream(&self) -> bool {
        self.socket_type == STREAM
    }

    /// The connection that a packet from the guest belongs to.
    pub fn ports(&self) -> Ports {
        Ports {
            host: self.dst_port,
            guest: self.src_port,
        }
    }
}

/// The two ends that name a connection.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    serde::Serialize,
    serde::Deserialize,
)]
pub struct Ports {
    pub host: u32,
    pub guest: u32,
}

impl From<Ports> for u64 {
    fn from(ports: Ports) -> Self {
        Self::from(ports.host) << 32 | Self::from(ports.guest)
    }
}

impl From<u64> for Ports {
    #[expect(clippy::cast_possible_truncation, reason = "each port is one half")]
    fn from(packed: u64) -> Self {
        Self {
            host: (packed >> 32) as u32,
            guest: packed as u32,
        }
    }
}
