//! The gateway: a supervisor and a worker for each network namespace that has a policy.
//!
//! The namespace's firewall sends it the sandbox's DNS queries, and its connections to destinations
//! that may be allowed. It decides each, records it, and makes the real connection itself. It is a
//! program of its own so that no secret is ever in the runtime, of which a container's init is a fork.

mod arch;
mod authority;
mod credential;
mod crypto;
mod delivery;
mod dns;
mod executions;
mod forms;
mod http;
mod jail;
mod journal;
mod known;
mod options;
mod proxy;
mod route;
mod rules;
mod shared;
mod slots;
mod sockets;
mod stream;
mod supervisor;
mod survey;
mod tcp;
mod worker;

use runtier_container::sys::random;

pub use supervisor::run;

use journal::Journal;
use known::Known;
use rules::Rules;
use sockets::Sockets;

/// What reads a sandbox's bytes, for the fuzz target.
#[cfg(feature = "rig")]
pub mod rig {
    pub use crate::credential::{Credential, Swaps};
    pub use crate::dns::Query;
    pub use crate::http::{Mask, Masker};
    pub use crate::tcp::greeting::{Greeting, Progress, progress};
}
