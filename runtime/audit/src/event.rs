//! What a record can say.

use std::net::IpAddr;
use std::num::NonZeroU64;

use serde::Serialize;

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub enum Event {
    Create {
        tier: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        tenant: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        image: Option<String>,
        args: Vec<String>,
        #[serde(flatten)]
        policy: Option<PolicyInForce>,
        /// The container whose log has the network's records, if it is another.
        #[serde(skip_serializing_if = "Option::is_none")]
        network: Option<String>,
        restored: bool,
        /// The one that it is a fork of.
        #[serde(skip_serializing_if = "Option::is_none")]
        snapshot: Option<String>,
    },
    Start,
    Exec {
        args: Vec<String>,
        uid: u32,
    },
    /// A program that the sandbox has executed, as the kernel that it runs on reports it.
    Process {
        path: String,
        args: Vec<String>,
        uid: u32,
        pid: u32,
        parent: u32,
    },
    Kill {
        signal: i32,
    },
    Pause,
    Resume,
    Checkpoint,
    /// These two only by command.
    Suspend,
    Wake,
    Snapshot {
        name: String,
    },
    Rollback {
        name: String,
    },
    /// The container that the policy came with has exited, and the gateway with it.
    Stop,
    /// Its connections were reset, and the counts that it had not yet written are lost.
    GatewayDeath {
        cause: String,
    },
    /// The file was removed, emptied or renamed, with this many records, and the log goes on here.
    LogReplaced {
        records: u64,
    },
    Delete,
    Policy(PolicyInForce),
    /// One more rule for this sandbox alone.
    Grant {
        target: String,
    },
    Dns {
        #[serde(flatten)]
        decision: Decision,
        name: String,
        #[serde(rename = "type")]
        kind: String,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        addresses: Vec<IpAddr>,
    },
    Connection {
        #[serde(flatten)]
        decision: Decision,
        protocol: String,
        destination: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        name: Option<String>,
    },
    /// Written when it has ended.
    Request {
        #[serde(flatten)]
        decision: Decision,
        host: String,
        port: u16,
        method: String,
        /// As it was sent, without the query.
        path: String,
        /// Those that an MCP message calls, with commas between those of a batch.
        #[serde(skip_serializing_if = "Option::is_none")]
        tool: Option<String>,
        /// Missing if it ended before there was a reply.
        #[serde(skip_serializing_if = "Option::is_none")]
        status: Option<u16>,
        /// Bytes of the two bodies.
        sent: u64,
        received: u64,
    },
    Secret {
        env: String,
        host: String,
        method: String,
    },
    /// How many records of each kind a flood or a full disk has displaced since the last of these.
    Suppressed {
        allowed: u64,
        denied: u64,
        secret: u64,
        #[serde(skip_serializing_if = "Option::is_none")]
        process: Option<NonZeroU64>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct PolicyInForce {
    pub policy: String,
    pub digest: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(tag = "decision", content = "reason", rename_all = "kebab-case")]
pub enum Decision {
    Allowed,
    Denied(&'static str),
}
