//! Policies: what may leave a sandbox, and the secrets that it may use without having them.
//!
//! A policy belongs to a network namespace. The container that brings it is the namespace's
//! *owner*: its folder has the [`ledger`], and the gateway ends with it. Any other joins.

mod choice;
mod commands;
mod gateway;
mod guard;
mod identity;
mod ledger;
mod library;
mod registry;
mod switch;
mod tie;
mod trust;

pub(crate) use choice::Settings;
pub(crate) use guard::Guard;
pub(crate) use identity::{ANNOTATION, Identity};
pub(crate) use ledger::Carried;
pub use library::PolicyFile;
pub(crate) use tie::Tie;

use crate::{Error, Io, Result};
use ledger::Ledger;

/// A socket stays in the namespace that it was made in.
pub(crate) fn check_io(io: &Io) -> Result<()> {
    match io.preserved {
        0 => Ok(()),
        _ => Err(Error::Policy(
            "a policy does not allow the host's descriptors (--preserve-fds or LISTEN_FDS)".into(),
        )),
    }
}
