//! How the gateway hears of each program that a sandbox executes.
//!
//! A guest's reports come through a FIFO in its folder. Those of a container on the host's kernel
//! come from an eBPF program, through a ring buffer.

mod btf;
mod probe;

use std::os::fd::{AsFd, OwnedFd};

use oci_spec::runtime::LinuxNamespaceType::Pid;
use runtier_container::namespaces::{Namespace, is_same};
use runtier_container::spec::SpecExt;
use runtier_container::{Context, ProcessHandle};
use runtier_gateway_protocol::Watch;
use rustix::fs::{CWD, Mode, OFlags, mkfifoat, open};

use super::enforcement::Enforcement;
use crate::model::{Error, Result};
use crate::state::Container;

const FIFO: &str = "executions.fifo";

/// Where a new guest's reports go, if they are wanted. Writing does not block, and fails while
/// there is no gateway.
pub fn execution_fifo(guest: &Container, policy: Option<&Enforcement>) -> Result<Option<OwnedFd>> {
    if !policy.is_some_and(|it| it.state.records_processes) {
        return Ok(None);
    }
    let path = guest.dir().join(FIFO);
    mkfifoat(CWD, &path, Mode::RUSR | Mode::WUSR)
        .with_action(|| format!("create {}", path.display()))?;
    // Opening it for writing takes a reader.
    let _reader = open_fifo(guest, OFlags::RDONLY)?;
    open_fifo(guest, OFlags::WRONLY).map(Some)
}

pub fn open_fifo(guest: &Container, access: OFlags) -> Result<OwnedFd> {
    let path = guest.dir().join(FIFO);
    let opened = open(
        &path,
        access | OFlags::NONBLOCK | OFlags::CLOEXEC,
        Mode::empty(),
    );
    Ok(opened.with_action(|| format!("open {}", path.display()))?)
}

/// Watches a container on the host's kernel, unless it has stopped or is in the pid namespace that
/// one of its `neighbours` made.
pub fn watch(container: &Container, neighbours: &[Container]) -> Result<Option<Watch>> {
    let Some(process) = container.process()? else {
        return Ok(None);
    };
    let path_of = |it: &ProcessHandle| format!("/proc/{}/ns/pid", it.pid());
    let may_cover = |it: &&Container| {
        !container.spec().creates_namespace(Pid)
            && it.spec().creates_namespace(Pid)
            && !it.tier().has_own_kernel()
    };
    for neighbour in neighbours.iter().filter(may_cover) {
        let covers = |it| is_same(path_of(&it).as_ref(), path_of(&process).as_ref());
        if neighbour.process()?.is_some_and(covers) {
            return Ok(None);
        }
    }
    let copy = |it: &dyn AsFd| {
        it.as_fd()
            .try_clone_to_owned()
            .action("duplicate a descriptor")
    };
    let namespace = copy(&Namespace::of(process.pid(), Pid)?)?;
    let watch = probe::attach(process.pid(), namespace, copy(&process)?).map_err(|error| {
        Error::Policy(format!(
            "this host cannot record the programs that a hardened container executes: {error}. \
             Use a kernel with BTF and eBPF tracing, or set `processes = false` under [audit]"
        ))
    })?;
    Ok(Some(watch))
}
