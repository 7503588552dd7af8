//! The supervisor's side of a checkpoint.

use std::fs::File;
use std::os::unix::net::UnixStream;

use runtier_container::Context;
use runtier_protocol::{ProcessKey, Request, receive};
use runtier_vmm::Image;

use super::Guest;
use super::orders::reply;
use crate::vm::control::{Report, Verdict, receive_descriptor};
use crate::vm::error::{Error, Result};
use crate::vm::files::copy_sparse;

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
        let write = || {
            controller.pause().action("pause the guest")?;
            controller.save(&image).action("save the guest")?;
            if let Some((disk, copy)) = self.disk.as_ref().zip(disk_copy.as_ref()) {
                copy_sparse(disk, copy).action("save the scratch disk")?;
            }
            // While they are open, the runtime has to copy them to be sure that they stay as they are.
            drop((image, disk_copy));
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
        let resumed = controller.resume().action("resume the guest");
        verdict.and(resumed.map_err(Error::from))
    }
}
