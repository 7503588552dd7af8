//! A restored container waits for `start` in its frozen cgroup. A file tells that from a pause.

use std::fs;

use runtier_container::Context;

use crate::model::{Error, Result};
use crate::state::Container;

const FILE: &str = "restored.held";

pub fn mark(container: &Container) -> Result<()> {
    Ok(fs::write(container.dir().join(FILE), "").action("mark the container as restored")?)
}

pub fn is_held(container: &Container) -> bool {
    container.dir().join(FILE).exists()
}

/// If it is cut short, the container is paused.
pub fn release(container: &Container) -> Result<()> {
    fs::remove_file(container.dir().join(FILE)).action("mark the container as started")?;
    Ok(container.cgroup().thaw()?)
}

pub fn refuse(container: &Container, verb: &str) -> Result<()> {
    if is_held(container) {
        let reason = format!("cannot {verb} a restored container before it is started");
        return Err(Error::WrongState(reason));
    }
    Ok(())
}
