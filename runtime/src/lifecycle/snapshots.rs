//! Suspending, snapshots and rolling back. Each acts on the whole guest that a container is in.

use runtier_audit::Event;

use super::status::settled_status;
use crate::backend::guest::reach::sandbox_of;
use crate::backend::vm;
use crate::model::{Config, Error, Result, Status};
use crate::state::{Container, Lock, Roster};

/// Writes the guest to disk and ends its VMM. Its status stays as it is.
pub fn suspend(container: &Container, config: &Config) -> Result<()> {
    let (sandbox, _lock) = lock(container, "suspend")?;
    sandbox.audit_if_possible(&Event::Suspend);
    vm::suspend(&sandbox, config)
}

pub fn wake(container: &Container) -> Result<()> {
    let (sandbox, _lock) = lock(container, "wake")?;
    sandbox.audit_if_possible(&Event::Wake);
    vm::wake(&sandbox)
}

pub fn snapshot(container: &Container, name: &str, config: &Config) -> Result<()> {
    let (sandbox, _lock) = lock(container, "take a snapshot of")?;
    sandbox.audit(&Event::Snapshot { name: name.into() })?;
    vm::snapshot::create(&sandbox, name, config)
}

/// After a failure the sandbox is as it was.
pub fn rollback(container: &Container, name: &str, config: &Config) -> Result<()> {
    let (sandbox, _lock) = lock(container, "roll back")?;
    sandbox.audit(&Event::Rollback { name: name.into() })?;
    vm::snapshot::rollback(&sandbox, name, config)
}

fn lock(container: &Container, verb: &str) -> Result<(Container, Lock)> {
    let tier = container.tier();
    if !tier.has_snapshots() {
        let reason =
            format!("cannot {verb} a container in the {tier} tier: that needs the vm tier");
        return Err(Error::WrongState(reason));
    }
    let mut sandbox = sandbox_of(container)?.into_owned();
    let lock = sandbox.lock()?;
    match settled_status(&sandbox)? {
        Status::Running => Roster::read(&sandbox)?.check_knows_snapshots()?,
        other => {
            return Err(Error::WrongState(format!(
                "cannot {verb} a {other} container"
            )));
        }
    }
    Ok((sandbox, lock))
}
