//! Moving the calls to the agent of a guest that is to take the present one's place.

use std::collections::BTreeMap;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use runtier_container::Context;
use runtier_protocol::{CONTROL_PORT, ProcessKey};

use super::{Agent, Event, HeldCalls};
use crate::backend::footprint::{lock, spawn_thread};
use crate::model::guest_error::Result;

const KILLED: u8 = 137;

/// Until it is committed, the end of the new guest only fails a call. Dropping it moves the calls back.
pub struct Switch<'a> {
    agent: &'a Agent,
    earlier: Option<UnixStream>,
}

impl Agent {
    /// Offers the stream that the new guest's agent is connected to.
    pub fn switch<'a>(self: &'a Arc<Self>, _: &'a HeldCalls<'_>) -> Result<Switch<'a>> {
        let stream = self.offers.offer(CONTROL_PORT).action("offer a stream")?;
        let writer = stream.try_clone().action("duplicate a descriptor")?;
        let mut listeners = self.listeners();
        let (connection, listener) = (listeners.last_connection + 1, self.clone());
        spawn_thread(move || listener.listen(&stream, connection))?;
        (listeners.last_connection, listeners.called) = (connection, connection);
        drop(listeners);
        let earlier = Some(std::mem::replace(&mut *lock(&self.writer), writer));
        Ok(Switch {
            agent: self,
            earlier,
        })
    }
}

impl Switch<'_> {
    /// The processes in `keys` go on under their new ones, and the others count as killed.
    pub fn commit(mut self, keys: &BTreeMap<ProcessKey, ProcessKey>) {
        self.earlier = None;
        let mut listeners = self.agent.listeners();
        listeners.connection = listeners.called;
        for (old, awaited) in std::mem::take(&mut listeners.processes) {
            match keys.get(&old) {
                Some(new) => drop(listeners.processes.insert(*new, awaited)),
                None => (awaited.tell)(Event::Exited(KILLED)),
            }
        }
    }
}

impl Drop for Switch<'_> {
    fn drop(&mut self) {
        if let Some(earlier) = self.earlier.take() {
            *lock(&self.agent.writer) = earlier;
            let mut listeners = self.agent.listeners();
            listeners.called = listeners.connection;
        }
    }
}
