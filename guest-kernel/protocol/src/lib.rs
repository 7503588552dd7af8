//! The messages between the supervisor and the guest agent.
//!
//! The agent connects to [`CONTROL_PORT`] and both sides say [`HELLO`], which is also the agent's
//! word that it is ready. From then on the supervisor sends [`Call`]s and the agent [`Notice`]s.
//! Each process's standard streams are connections of their own, on [`ProcessKey::port`].
//!
//! postcard numbers variants and fields by position, and the agent in a checkpoint is that of the
//! release that made it. So these messages may only gain variants, at the end.

mod frame;
mod messages;

pub use frame::{Error, Hello, Json, Message, receive, send};
pub use messages::{
    Answer, Call, Identity, NewContainer, NewModule, NewProcess, Notice, ProcessKey, Request,
    Stream, Upload, WindowSize,
};

pub const HELLO: Hello = Hello {
    magic: *b"RTAGENT\0",
    version: 2,
};

/// The host's vsock port for calls and notices.
pub const CONTROL_PORT: u32 = 1;

/// The host's vsock port for the packets between the two loopback interfaces.
/// On gVisor it carries only the requests for Docker's resolver.
pub const LOOPBACK_PORT: u32 = 1 << 31;
/// On gVisor, the host's tap is offered here.
pub const TAP_PORT: u32 = LOOPBACK_PORT + 1;
/// The stream for a [`Request::Dial`].
pub const DIAL_PORT: u32 = LOOPBACK_PORT + 2;

/// The name of the virtio-fs device that has the host's files.
pub const SHARE_TAG: &str = "share";

/// Where the agent mounts the host's files. A spec's root and bind sources lie directly below it.
pub const SHARE: &str = "/share";
/// Where it mounts the scratch disk, if there is one.
pub const DISK: &str = "/disk";
/// Has a link for each container, by its ID, to its first process's folder in /proc.
pub const CONTAINERS: &str = "/containers";
