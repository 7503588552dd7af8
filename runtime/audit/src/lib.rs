//! The audit log: one JSON object to a line, each with the hash of the one before.

mod chain;
mod event;
pub mod execution;
mod log;
#[cfg(test)]
mod tests;

use sha2::{Digest, Sha256};

pub use chain::{Break, Chain, ascii};
pub use event::{Decision, Event, PolicyInForce};
pub use log::{Log, open};

/// In hexadecimal.
pub fn sha256(bytes: &[u8]) -> String {
    format!("{:x}", Sha256::digest(bytes))
}
