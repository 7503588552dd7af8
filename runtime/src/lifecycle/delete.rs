//! Killing a container, and removing all that belongs to it.

use std::time::{Duration, Instant};

use oci_spec::runtime::LinuxNamespaceType;
use runtier_audit::Event;
use runtier_container::spec::SpecExt;

use super::backends::backend_of;
use super::status::settled_status;
use crate::egress;
use crate::model::{Error, Result, Status};
use crate::state::{Container, Folder, Lock, StateRoot, index};

/// How long a killed process may take to die, freeing its memory, before `delete` gives up.
const DEATH_LIMIT: Duration = Duration::from_secs(60);

const THAW_INTERVAL: Duration = Duration::from_millis(50);

/// Removes all that belongs to the container. Only `force` kills one that has been started.
pub fn delete(mut container: Container, force: bool) -> Result<()> {
    container.record.cgroup.forget_if_taken();
    // The lock's holder may be waiting for the container.
    if force {
        kill_everything(&container)?;
    }
    let lock = container.lock()?;
    match settled_status(&container) {
        _ if force => destroy(&container, lock),
        Ok(Status::Stopped | Status::Created) => destroy(&container, lock),
        status => Err(Error::WrongState(format!(
            "cannot delete container {} that is not stopped: {}",
            container.id(),
            status?
        ))),
    }
}

pub fn destroy(container: &Container, lock: Lock) -> Result<()> {
    kill_everything(container)?;
    // An `exec` takes no lock, so its process may enter the cgroup even now.
    let evict = || kill_others(container).map(|()| container.cgroup().thaw_subtree());
    container.cgroup().remove_despite_latecomers(evict)?;
    if let Err(error) = backend_of(container.tier()).clean_up(container) {
        log::warn!("{error}");
    }
    if let Err(error) = egress::leave(container) {
        log::warn!("{error}");
    }
    container.audit_if_possible(&Event::Delete);
    index::leave(container);
    container.folder.remove(lock)?;
    // As the spec says, a failure here is only a warning.
    for error in container.subject().run_poststop_hooks() {
        log::warn!("{error}");
    }
    Ok(())
}

/// Those that do not die with the first process.
fn kill_others(container: &Container) -> runtier_container::Result<()> {
    let die_with_first = container.record.complete
        && !container.tier().has_own_kernel()
        && container.spec.creates_namespace(LinuxNamespaceType::Pid);
    if die_with_first {
        Ok(())
    } else {
        container.cgroup().signal_all(libc::SIGKILL)
    }
}

pub fn kill_everything(container: &Container) -> Result<()> {
    let process = container.process()?;
    process
        .iter()
        .try_for_each(|process| process.signal(libc::SIGKILL))?;
    kill_others(container)?;
    let Some(process) = process else {
        return Ok(());
    };
    let deadline = Instant::now() + DEATH_LIMIT;
    while Instant::now() < deadline {
        // Again and again, since a `pause` may catch it before it has died.
        container.cgroup().thaw_subtree();
        if process.exits_within(THAW_INTERVAL)? {
            return Ok(());
        }
    }
    Err(Error::WrongState(format!(
        "process {} is still running after SIGKILL",
        process.pid()
    )))
}

/// Deletes a stopped or created container. With `force`, it kills a running one, and a missing one is no error.
pub fn delete_by_id(root: &StateRoot, id: &str, force: bool) -> Result<()> {
    let folder = Folder::of(root.path(), id)?;
    let found = match Container::load(folder.clone()) {
        Err(Error::NotFound) => await_record(folder),
        Err(error) if force && folder.is_emptied() => remove_emptied(folder, &error),
        loaded => loaded,
    };
    match found.and_then(|container| delete(container, force)) {
        Err(Error::NotFound) if force => Ok(()),
        other => other,
    }
}

/// For a folder with no record. Either a `create` has only just begun, and we wait for it, or it
/// was killed there, and we remove what it left.
fn await_record(folder: Folder) -> Result<Container> {
    let lock = folder.lock()?;
    match Container::load(folder.clone()) {
        Err(Error::NotFound) if folder.is_unrecorded_leftover() => {
            folder.remove(lock).and(Err(Error::NotFound))
        }
        loaded => loaded,
    }
}

fn remove_emptied(folder: Folder, unread: &Error) -> Result<Container> {
    let lock = folder.lock()?;
    // A rival may have removed it, and the ID have been taken again.
    if !folder.is_emptied() {
        return Container::load(folder);
    }
    log::warn!("removing a container whose state the host lost in a crash: {unread}");
    folder.remove(lock).and(Err(Error::NotFound))
}
