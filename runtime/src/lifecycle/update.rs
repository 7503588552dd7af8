//! Changing a container's limits.

use std::sync::Arc;

use oci_spec::runtime::LinuxResources;
use runtier_container::cgroup;
use runtier_container::spec::SpecExt;

use super::backends::backend_of;
use super::status::settled_status;
use crate::hardened;
use crate::model::{Error, Result, Status};
use crate::state::{Container, SPEC_FILE};

/// Changes the limits that `change` names. The device rules stay as they are.
pub fn update(container: &mut Container, change: &LinuxResources) -> Result<()> {
    let _lock = container.lock()?;
    if settled_status(container)? == Status::Stopped {
        return Err(Error::NotRunning);
    }
    container.spec = Arc::new(container.folder.read(SPEC_FILE)?);
    let mut change = if container.tier().is_hardened() {
        hardened::confine_update(container.tier(), &container.spec, change)?
    } else {
        change.clone()
    };
    let merged = cgroup::merge(container.spec.resources(), &change);
    // Swap is given as a sum with memory, so it cannot be set without knowing both.
    if let Some(memory) = change
        .memory_mut()
        .as_mut()
        .filter(|memory| memory.swap().is_some_and(|swap| swap > 0))
    {
        memory.set_limit(merged.memory().and_then(|memory| memory.limit()));
    }
    let mut spec = container.spec().clone();
    if let Some(linux) = spec.linux_mut() {
        linux.set_resources(Some(merged));
    }
    let apply = || backend_of(container.tier()).update(container, &change);
    container.folder.write_after(SPEC_FILE, &spec, apply)?;
    container.spec = Arc::new(spec);
    Ok(())
}

/// Changes one line of the Intel RDT allocation, such as `L3:0=ff`.
pub fn update_rdt(container: &Container, schema: &str) -> Result<()> {
    Ok(container.cgroup().set_rdt_schema(schema)?)
}
