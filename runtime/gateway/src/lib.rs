//! The gateway: a supervisor and a worker for each network namespace that has a policy.
//!
//! The namespace's firewall sends it the sandbox's DNS queries, and its connections to destinations
//! that may be allowed. It decides each, records it, and makes the real connection itself. It is a
//! program of its own so that no secret is ever in the runtime, of which a container's init is a fork.

mod authority;
mod delivery;
mod dns;
mod http;
mod jail;
mod journal;
mod known;
mod options;
mod route;
mod rules;
mod slots;
mod sockets;
mod stream;
mod supervisor;
mod tcp;
mod worker;

use std::cell::{Ref, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use runtier_container::sys::random;
use rustls::crypto::CryptoProvider;
use tokio::sync::watch;

pub use supervisor::run;

/// What reads a sandbox's bytes, for the fuzz target.
#[cfg(feature = "rig")]
pub mod rig {
    pub use crate::dns::Query;
    pub use crate::http::{Credential, Mask, Masker, Swaps};
    pub use crate::tcp::greeting::{Greeting, Progress, progress};
}

use journal::Journal;
use known::Known;
use rules::Rules;
use slots::Slots;
use sockets::Sockets;

/// What the tasks share. They all run on one thread.
struct Gateway {
    rules: watch::Sender<Rc<Rules>>,
    known: RefCell<Known>,
    journal: Journal,
    sockets: Sockets,
    connections: Slots,
    lookups: Slots,
}

impl Gateway {
    fn rules(&self) -> Rc<Rules> {
        self.rules.borrow().clone()
    }

    fn known(&self) -> Ref<'_, Known> {
        self.known.borrow()
    }
}

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but AWS-LC takes minutes to build"
)]
fn cryptography() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}
