//! Letting a created container's program run.

use std::time::Duration;

use runtier_audit::Event;
use runtier_container::spec::Stage;
use rustix::process::Pid;

use super::backends::backend_of;
use super::delete::kill_everything;
use super::status::settled_status;
use crate::model::{Error, Result, Status};
use crate::state::Container;

/// How long a process may take to exit once it has closed its files.
const EXIT_GRACE: Duration = Duration::from_secs(1);

/// Executes the program, then runs the poststart hooks. If one of them fails, the container is killed.
pub fn start(container: &mut Container) -> Result<()> {
    let lock = container.lock()?;
    let refusal = match settled_status(container)? {
        Status::Created => None,
        Status::Stopped => Some("cannot start a container that has stopped".into()),
        Status::Running => Some("cannot start an already running container".into()),
        other => Some(format!("cannot start a container in the {other} state")),
    };
    refusal.map_or(Ok(()), |reason| Err(Error::WrongState(reason)))?;
    container.audit(&Event::Start)?;
    match backend_of(container.tier()).start(container) {
        // A `start` that was killed had already opened the exec FIFO.
        Err(Error::Launch(runtier_container::Error::NobodyWaiting)) if lives_on(container)? => {}
        other => other?,
    }
    // A hook may call the runtime.
    drop(lock);
    let pid = container
        .record
        .process
        .and_then(|process| Pid::from_raw(process.pid));
    container
        .subject()
        .run_hooks(Stage::Poststart, pid)
        .map_err(|error| {
            let _ = kill_everything(container);
            error.into()
        })
}

fn lives_on(container: &Container) -> Result<bool> {
    let exits = container.process()?.map(|one| one.exits_within(EXIT_GRACE));
    Ok(exits.transpose()? == Some(false))
}
