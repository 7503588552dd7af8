//! What is the same whether the process on the host is the workload or its proxy: it waits at the
//! exec FIFO, and lives in the container's cgroup.

use oci_spec::runtime::LinuxNamespaceType;
use runtier_container::ProcessHandle;
use runtier_container::spec::SpecExt;

use crate::model::{Error, Result, Status};
use crate::state::Container;

pub fn status(container: &Container) -> Status {
    if container.cgroup().is_frozen() {
        Status::Paused
    } else if container.exec_fifo().is_holding() {
        Status::Created
    } else {
        Status::Running
    }
}

pub fn start(container: &Container) -> Result<()> {
    container.exec_fifo().release().map_err(Error::Launch)
}

pub fn signal(
    container: &Container,
    process: Option<&ProcessHandle>,
    signal: i32,
    all: bool,
) -> Result<()> {
    let (cgroup, killing) = (container.cgroup(), signal == libc::SIGKILL);
    // Only the death of a pid namespace's first process takes the others along.
    let everyone = all || killing && !container.spec().creates_namespace(LinuxNamespaceType::Pid);
    match process {
        _ if everyone && !cgroup.hierarchies().is_empty() => cgroup.signal_all(signal)?,
        Some(process) => process.signal(signal)?,
        None if all => {}
        None => return Err(Error::NotRunning),
    }
    if killing {
        cgroup.thaw_subtree();
    }
    Ok(())
}

/// Undoes it if the process is leaving, since nobody could resume an exec in a container that has stopped.
pub fn pause(container: &Container) -> Result<()> {
    container.cgroup().freeze()?;
    if container.process()?.is_none_or(|it| it.is_leaving()) {
        container.cgroup().thaw()?;
        return Err(Error::NotRunning);
    }
    Ok(())
}
