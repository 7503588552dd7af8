//! Watching a container's first process, for OOM kills and its exit.

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use containerd_shim_protos::events::task::{TaskExit, TaskOOM};
use containerd_shim_protos::topics::{TASK_EXIT_EVENT_TOPIC, TASK_OOM_EVENT_TOPIC};
use oci_spec::runtime::LinuxNamespaceType;
use runtier_container::spec::SpecExt;
use runtier_runtime::OomEvents;
use runtier_runtime::lifecycle;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;

use super::{Process, Task};
use crate::reaper::Child;
use crate::record::Ending;
use crate::thread::spawn_thread;

/// CRI-O takes no events, and looks for this file in the bundle.
const OOM_FILE: &str = "oom";
/// How long an exit waits for the last output, which a client may not read once it has heard of the exit.
const OUTPUT_LIMIT: Duration = Duration::from_millis(250);

impl Task {
    /// Returns once the watch is set, so that the program cannot run before it.
    pub(super) fn monitor(self: &Arc<Self>, child: Child) -> Result<()> {
        let (task, (watching, set)) = (self.clone(), crossbeam_channel::bounded::<()>(0));
        spawn_thread(move || {
            let watch = task
                .container()
                .and_then(|container| lifecycle::watch_oom(&container));
            drop(watching);
            match watch {
                Ok(watch) => task.report_oom_kills(watch, &child),
                Err(error) => log::warn!("OOM kills of {} go unreported: {error}", task.subject.id),
            }
            task.conclude(child.wait());
        })?;
        let _ = set.recv();
        Ok(())
    }

    /// Returns when the process has exited, or nothing more can be learnt.
    fn report_oom_kills(&self, mut watch: Box<dyn OomEvents>, child: &Child) {
        loop {
            let mut sources = [
                PollFd::new(&child.handle, PollFlags::IN),
                PollFd::from_borrowed_fd(watch.as_fd(), PollFlags::IN),
            ];
            let failed = retry_on_intr(|| poll(&mut sources, None)).is_err();
            let exited = !sources[0].revents().is_empty();
            let closed = sources[1]
                .revents()
                .intersects(PollFlags::HUP | PollFlags::ERR);
            // After the look at the process, so that the kill that ended it is still reported.
            if watch.take() {
                let _turn = self.turn.read().unwrap();
                // It follows no link, which a workload that has the bundle may have planted.
                let _ = File::create_new(self.subject.bundle.join(OOM_FILE));
                let mut event = TaskOOM::new();
                event.container_id.clone_from(&self.subject.id);
                self.shim.events.publish(TASK_OOM_EVENT_TOPIC, &event);
            }
            if failed || exited || closed {
                return;
            }
        }
    }

    fn conclude(&self, ending: Ending) {
        if let Err(error) = self.save(Some(ending)) {
            log::warn!("{error:#}");
        }
        // Only a pid namespace's first process takes the others along.
        if let Ok(container) = self.container()
            && !container.spec().creates_namespace(LinuxNamespaceType::Pid)
            && let Err(error) = lifecycle::signal(&container, libc::SIGKILL, true)
        {
            log::warn!("kill what is left of {}: {error}", self.subject.id);
        }
        let _turn = self.turn.write().unwrap();
        // Engines stop listening for a container's execs once it has exited.
        self.await_execs();
        self.announce_exit(&self.subject.id, &self.init, ending);
    }

    pub(super) fn announce_exit(&self, id: &str, process: &Process, ending: Ending) {
        let outputs = process.life().streams.process_exited();
        outputs.await_end(OUTPUT_LIMIT);
        // Whoever gets the event must find the process stopped, and whoever finds it stopped must
        // come after the event.
        process.end_with(ending, |pid| {
            let event = TaskExit {
                container_id: self.subject.id.clone(),
                id: id.to_owned(),
                pid,
                exit_status: ending.status,
                exited_at: ending.timestamp(),
                ..Default::default()
            };
            self.shim.events.publish(TASK_EXIT_EVENT_TOPIC, &event);
        });
    }
}
