//! What can be done to a live container.

use runtier_audit::Event;
use runtier_container::cgroup::Stats;

use super::backends::backend_of;
use super::status::settled_status;
use crate::backend::OomEvents;
use crate::model::{CheckpointOptions, Error, Result, Status};
use crate::state::Container;

/// Signals the first process. With `all`, it signals every process, and a stopped container is no error.
pub fn signal(container: &Container, signal: i32, all: bool) -> Result<()> {
    container.audit_if_possible(&Event::Kill { signal });
    backend_of(container.tier()).signal(container, container.process()?.as_ref(), signal, all)
}

pub fn pause(container: &mut Container) -> Result<()> {
    let _lock = container.lock()?;
    match settled_status(container)? {
        Status::Created | Status::Running => {
            container.audit_if_possible(&Event::Pause);
            backend_of(container.tier()).pause(container)
        }
        _ => Err(Error::NotRunning),
    }
}

pub fn resume(container: &mut Container) -> Result<()> {
    let _lock = container.lock()?;
    match settled_status(container)? {
        Status::Paused => {
            container.audit(&Event::Resume)?;
            backend_of(container.tier()).resume(container)
        }
        _ => Err(Error::WrongState("container not paused".into())),
    }
}

/// Saves the container to a folder. Unless it is left running, its process then exits
/// with status 137. After a failure it runs on.
pub fn checkpoint(container: &mut Container, options: &CheckpointOptions) -> Result<()> {
    let _lock = container.lock()?;
    match settled_status(container)? {
        // A restore would thaw it, and never start it.
        Status::Paused if container.exec_fifo().is_holding() => Err(Error::WrongState(
            "cannot checkpoint a container that was never started".into(),
        )),
        Status::Running | Status::Paused => {
            container.audit(&Event::Checkpoint)?;
            backend_of(container.tier()).checkpoint(container, options)
        }
        other => Err(Error::WrongState(format!(
            "cannot checkpoint a {other} container"
        ))),
    }
}

pub fn stats(container: &Container) -> Result<Stats> {
    backend_of(container.tier()).stats(container)
}

pub fn watch_oom(container: &Container) -> Result<Box<dyn OomEvents>> {
    backend_of(container.tier()).watch_oom(container)
}
