//! The supervisor's side of a checkpoint.

use std::fs::File;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use runtier_container::Context;
use runtier_protocol::{Message, ProcessKey, Request, receive};
use runtier_vmm::Image;

use super::guest::Guest;
use super::orders::reply;
use crate::backend::vm::control::{Report, Verdict, receive_descriptor};
use crate::host::large_files::copy_sparse;
use crate::host::relay::{Held, Relay};
use crate::model::vm_error::{Error, Result};

/// How long a reader has to take the output that is on its way. The rest goes into the checkpoint.
const LAST_OUTPUT: Duration = Duration::from_secs(1);
/// How long a write to a file, or to a terminal that is not the container's own, may take.
const LAST_WRITE: Duration = Duration::from_secs(20);

impl Guest {
    /// Unless the client's last word is to stop, the guest runs on, whatever has failed.
    /// `is_alone` says whether the container's own is the only process with a proxy.
    pub fn save(
        &self,
        client: &UnixStream,
        stays_frozen: bool,
        is_alone: impl Fn() -> bool,
    ) -> Result<()> {
        // One whose client was killed may still be going on, and would thaw the container under us.
        let _turn = self.saving.lock();
        // It is saved frozen, so that a copy runs only once its clock, entropy and network are right.
        let freeze = |frozen| self.agent.call(Request::Freeze(ProcessKey::FIRST, frozen));
        let saved = freeze(true).and_then(|_| self.save_frozen(client, is_alone));
        let thawed = (!stays_frozen).then(|| freeze(false)).transpose();
        saved.and(thawed).and_then(|_| reply(client, &Report::Done))
    }

    fn save_frozen(&self, client: &UnixStream, is_alone: impl Fn() -> bool) -> Result<()> {
        reply(client, &Report::Done)?;
        let image = Image {
            state: receive_descriptor(client)?,
            memory: receive_descriptor(client)?,
        };
        let disk_copy = self.disk.as_ref().map(|_| receive_descriptor(client));
        let disk_copy = disk_copy.transpose()?.map(File::from);

        let size = self.hardware.size();
        let _no_calls = self.agent.hold_calls();
        if !is_alone() {
            let what = "a checkpoint while an exec or another container of the pod is running";
            return Err(Error::CannotCross(what.into()));
        }
        let controller = self.hardware.controller();
        let relays = self.relays.get().into_iter().flatten().map(Weak::upgrade);
        let relays: Vec<_> = relays.collect();
        let mut held = Vec::new();
        let write = || {
            controller.pause().action("pause the guest")?;
            // First, since the VMM saves the input that has reached it.
            held.push(hold(&relays[0], false)?);
            controller.save(&image).action("save the guest")?;
            if let Some((disk, copy)) = self.disk.as_ref().zip(disk_copy.as_ref()) {
                copy_sparse(&disk.file, copy).action("save the scratch disk")?;
            }
            // While they are open, the runtime has to copy them to be sure that they stay as they are.
            drop((image, disk_copy));
            for relay in &relays[1..] {
                held.push(hold(relay, true)?);
            }
            for (stream, (_, unsent)) in (0..).zip(&held) {
                for bytes in unsent.chunks(Report::LIMIT / 2) {
                    reply(client, &Report::Unsent(stream, bytes.into()))?;
                }
            }
            reply(client, &Report::Size(size))?;
            receive(client).map_err(Error::Supervisor)
        };
        let verdict = write();
        if let Ok(Verdict::Stop) = verdict {
            let _ = self.tell.send(Err(Error::Saved));
            loop {
                std::thread::park();
            }
        }
        drop(held);
        let resumed = controller.resume().action("resume the guest");
        verdict.and(resumed.map_err(Error::from))
    }
}

/// Stops a stream that has not ended, and returns what is on its way through this process.
fn hold(relay: &Option<Arc<Relay>>, is_output: bool) -> Result<(Option<Held<'_>>, Vec<u8>)> {
    let Some(relay) = relay else {
        return Ok((None, Vec::new()));
    };
    let start = Instant::now();
    while start.elapsed() < LAST_WRITE {
        if let Some(held) = relay.try_hold() {
            let mut unsent = held.unsent().to_vec();
            if is_output {
                unsent.extend(held.unread().action("save the container's output")?);
            }
            if !is_output || unsent.is_empty() || start.elapsed() > LAST_OUTPUT {
                return Ok((Some(held), unsent));
            }
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    let reason = "the container's output cannot be saved while a write of it is stuck";
    Err(Error::Reported(reason.into()))
}
