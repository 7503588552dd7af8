//! The proxy for an exec or for a member of a pod. It reaches its process through the supervisor.

use std::os::fd::AsFd;
use std::path::Path;
use std::sync::{Arc, Mutex};

use runtier_container::Exit;
use runtier_container::cgroup::OomEcho;
use runtier_container::channel::send_descriptor;
use runtier_protocol::send;

use super::control::{Client, Order, Report};
use crate::backend::footprint::lock;
use crate::backend::proxy::{Creator, FAILURE, Prompt, Stdio, echo_oom, write_line};
use crate::model::guest_error::Result;

pub struct ProcessProxy {
    /// For the order that starts the process, which lives no longer than this connection.
    pub client: Client,
    /// For asking at the end whether the guest is still there.
    witness: Client,
}

impl ProcessProxy {
    pub fn connect(sandbox_dir: &Path) -> Result<Self> {
        // The supervisor keeps the time. A limit here would run out during a long `pause`.
        Ok(Self {
            client: Client::connect(sandbox_dir, None)?,
            witness: Client::connect(sandbox_dir, None)?,
        })
    }

    /// Stays with the process that has been ordered, and returns the status to exit with.
    pub fn attend(self, creator: &Creator, stdio: Stdio, oom: Option<&OomEcho>) -> Result<i32> {
        let mut is_outlived = false;
        let mut next_report = || loop {
            match self.client.report() {
                Ok(Report::Outlived) => is_outlived = true,
                Ok(Report::OutOfMemory) => echo_oom(oom),
                other => break other,
            }
        };
        let streams = self.client.streams()?;
        let (warnings, mut status) = match next_report()? {
            Report::Launched(warnings) => (warnings, None),
            Report::Exited(status) => (Vec::new(), Some(status.into())),
            other => return Err(other.out_of_turn()),
        };
        // The engine's working directory must not stay busy for as long as the process runs.
        let _ = rustix::process::chdir("/");
        let ends = [stdio.output()?, stdio.errors()?];
        let supervisor = Arc::new(Mutex::new(self.client.writer()?));
        let forwarder = supervisor.clone();
        let outputs = stdio.relay(streams, move |prompt| {
            drop(send(&*lock(&forwarder), &prompt))
        })?;
        creator.ready(warnings)?;
        if status.is_none()
            && let Ok(Report::Exited(reported)) = next_report()
        {
            status = Some(reported.into());
        }
        outputs.drain();
        if is_outlived {
            // No signal may come between these.
            let supervisor = &*lock(&supervisor);
            let _ = send(supervisor, &Prompt::HandOver);
            for end in &ends {
                let _ = send_descriptor(supervisor, b"null", end.as_fd());
            }
        }
        let [_, errors] = ends;
        // The end of the guest also ends the streams, and output cut short must not look like success.
        if status == Some(0) && self.witness.give(&Order::Signal(0)).is_err() {
            let doubt = "the guest ended before all output was known to have arrived";
            write_line(errors, doubt);
            return Ok(FAILURE);
        }
        // Without a status, the process has gone down with its guest.
        Ok(status.unwrap_or(Exit::Signal(libc::SIGKILL).status()))
    }
}
