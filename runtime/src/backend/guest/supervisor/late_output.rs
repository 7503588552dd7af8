//! What an exec's background processes write after it has exited.
//!
//! The engine waits for the exec's pid to end, but reads its pipes until they close. So the
//! supervisor takes those over.

use std::os::fd::OwnedFd;
use std::sync::{Mutex, Weak};
use std::time::{Duration, Instant};

use runtier_container::Context;
use runtier_protocol::{ProcessKey, Stream};

use super::agent::Agent;
use crate::backend::footprint::lock;
use crate::host::relay::Relay;
use crate::model::guest_error::Result;

#[derive(Default)]
pub struct LateOutput(Mutex<Vec<Weak<Relay>>>);

impl LateOutput {
    /// Gets ready for the guest to connect again. `ends` are the engine's output and errors.
    pub fn relay(&self, agent: &Agent, key: ProcessKey, ends: [OwnedFd; 2]) -> Result<()> {
        for (stream, end) in [Stream::Output, Stream::Errors].into_iter().zip(ends) {
            let from = (agent.offers().offer(key.port(stream))).action("offer a stream")?;
            let relay = Relay::start_while_read(OwnedFd::from(from).into(), end.into());
            lock(&self.0).push(relay.action("start a thread")?);
        }
        self.count();
        Ok(())
    }

    /// The writers have gone with their container.
    pub fn wait(&self, limit: Duration) {
        let start = Instant::now();
        while self.count() > 0 && start.elapsed() < limit {
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    /// Forgets those that have ended.
    fn count(&self) -> usize {
        let mut relays = lock(&self.0);
        relays.retain(|relay| relay.strong_count() > 0);
        relays.len()
    }
}
