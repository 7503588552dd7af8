//! The supervisor's side of a checkpoint.

use std::os::unix::net::UnixStream;
use std::sync::Weak;
use std::time::{Duration, Instant};

use runtier_container::Context;
use runtier_protocol::{Message, ProcessKey, Request, receive};

use super::guest::Guest;
use super::machine::Saving;
use crate::backend::guest::control::{Report, Verdict, reply};
use crate::host::relay::Held;
use crate::model::guest_error::{Error, Result, refuse};

/// How long a reader has to take the output that is on its way. The rest goes into the checkpoint.
const LAST_OUTPUT: Duration = Duration::from_secs(1);
/// How long a write to a file, or to a terminal that is not the container's own, may take.
const LAST_WRITE: Duration = Duration::from_secs(20);

impl Guest {
    /// Unless the client's last word is to stop, the guest runs on, whatever has failed.
    pub fn save(&self, client: &UnixStream, stays_frozen: bool) -> Result<()> {
        // One whose client was killed may still be going on, and would thaw the container under us.
        let _turn = self.saving.lock();
        // It is saved frozen, so that a copy runs only once its clock, entropy and network are right.
        let freeze = |frozen| self.agent.call(Request::Freeze(ProcessKey::FIRST, frozen));
        let saved = freeze(true).and_then(|_| self.save_frozen(client));
        let thawed = (!stays_frozen).then(|| freeze(false)).transpose();
        saved.and(thawed).and_then(|_| reply(client, &Report::Done))
    }

    fn save_frozen(&self, client: &UnixStream) -> Result<()> {
        if self.machine.snapshots().is_some() {
            self.agent.call(Request::WriteBack)?;
        }
        reply(client, &Report::Done)?;
        let relays = self.relays.get().into_iter().flatten().map(Weak::upgrade);
        let check_alone = || {
            if self.processes.is_alone() {
                return Ok(());
            }
            let what = "a checkpoint while an exec or another container of the pod is running";
            refuse(self.tier, what)
        };
        let verdict = self.machine.save(Saving {
            client,
            network: &self.network,
            relays: &relays.collect::<Vec<_>>(),
            check_alone: &check_alone,
        })?;
        if let Verdict::Stop = verdict {
            let _ = self.tell.send(Err(Error::Saved));
            loop {
                std::thread::park();
            }
        }
        Ok(())
    }
}

impl<'a> Saving<'a> {
    /// Stops the standard stream with this number, if it has not ended.
    pub fn hold(&self, stream: usize) -> Result<Option<Held<'a>>> {
        let Some(relay) = self.relays.get(stream).and_then(Option::as_ref) else {
            return Ok(None);
        };
        let start = Instant::now();
        while start.elapsed() < LAST_WRITE {
            if let Some(held) = relay.try_hold()
                && (stream == 0
                    || on_its_way(&held, stream)?.is_empty()
                    || start.elapsed() > LAST_OUTPUT)
            {
                return Ok(Some(held));
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        let reason = "the container's output cannot be saved while a write of it is stuck";
        Err(Error::Reported(reason.into()))
    }

    /// Sends what is on its way through this process and then `last`, and waits for the verdict.
    pub fn conclude(&self, streams: &[Option<Held<'_>>], last: &Report) -> Result<Verdict> {
        for (number, held) in (0..).zip(streams) {
            let unsent = held.as_ref().map(|it| on_its_way(it, usize::from(number)));
            for bytes in (unsent.transpose()?.unwrap_or_default()).chunks(Report::LIMIT / 2) {
                reply(self.client, &Report::Unsent(number, bytes.into()))?;
            }
        }
        reply(self.client, last)?;
        receive(self.client).map_err(Error::Supervisor)
    }
}

fn on_its_way(held: &Held<'_>, stream: usize) -> Result<Vec<u8>> {
    let unread = (stream > 0).then(|| held.unread()).transpose();
    let unread = unread.action("save the container's output")?;
    Ok([held.unsent(), &unread.unwrap_or_default()].concat())
}
