//! Pausing. The host's freezer stops a guest whether or not it agrees, but only as a whole, with
//! its VMM. Where that will not do, the guest freezes the container, and a file says so.

use std::fs;
use std::path::PathBuf;

use runtier_container::Context;

use super::control::{Order, PATIENCE};
use super::reach::ask;
use crate::backend::host_process;
use crate::model::Result;
use crate::state::{Container, Roster};

pub fn pause(container: &Container) -> Result<()> {
    let shares_guest = container.sandbox_id().is_some() || Roster::read(container)?.has_members();
    if shares_guest {
        return freeze_in_guest(container);
    }
    host_process::pause(container)
}

pub fn resume(container: &Container) -> Result<()> {
    container.cgroup().thaw()?;
    if is_frozen_in_guest(container) {
        ask(container, Order::Freeze(false), PATIENCE)?;
        fs::remove_file(mark(container)).action("record the resumption")?;
    }
    Ok(())
}

/// The file comes first: without it, `resume` would never thaw the container.
pub fn freeze_in_guest(container: &Container) -> Result<()> {
    let was_frozen = is_frozen_in_guest(container);
    let path = mark(container);
    fs::write(&path, "").with_action(|| format!("write {}", path.display()))?;
    let asked = ask(container, Order::Freeze(true), PATIENCE);
    if asked.is_err() && !was_frozen {
        let _ = fs::remove_file(path);
    }
    asked.map(drop)
}

pub fn is_frozen_in_guest(container: &Container) -> bool {
    mark(container).exists()
}

fn mark(container: &Container) -> PathBuf {
    container.dir().join("frozen")
}
