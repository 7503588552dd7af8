//! The vm tier: a container in its own KVM guest.
//!
//! `spawn` forks the [`supervisor`]. That builds the guest's [`share`], starts the VMM in its jail,
//! and has the guest's agent build the container. Later commands reach the supervisor through
//! [`control`].
//!
//! A pod is one guest. Its first container is the *sandbox*, whose supervisor owns the guest. Each
//! later one is a [`member`], with a proxy process on the host.

mod checkpoint;
mod control;
mod create;
mod disk;
mod exec;
mod freezer;
mod member;
mod process_proxy;
mod reach;
#[cfg(test)]
mod released_messages;
mod resize;
mod settings;
mod share;
mod supervisor;
mod template;
mod view;
mod vmm_files;

use std::path::Path;
use std::time::Duration;

use oci_spec::runtime::{LinuxNamespaceType, LinuxResources};
use runtier_container::cgroup::{self, Stats};
use runtier_container::namespaces::Namespace;
use runtier_container::spec::SpecExt;
use runtier_container::{Launched, ProcessHandle};

pub use template::{Template, Templates};

use super::{Backend, Creation, OomEvents, Spawned, host_process};
use crate::admission::Role;
use crate::model::vm_error::tamed;
use crate::model::{
    Config, CreateOptions, Error, ExecOptions, Problem, Result, Status, VmError, limits,
};
use crate::state::Container;
use control::{Order, PATIENCE, Report, Verdict};
use reach::{ask, sandbox_of};
use resize::refit;

/// How long SIGKILL waits for the guest's answer, and then for the last output.
const KILL_GRACE: Duration = Duration::from_secs(2);

/// Of a name in the guest's statistics.
const MAX_NAME_CHARS: usize = 64;

pub struct Vm;

impl Backend for Vm {
    fn problems(&self, config: &Config) -> Vec<Problem> {
        vmm_files::problems(config)
    }

    fn spawn<'a>(&self, creation: Creation<'a>, options: CreateOptions) -> Result<Spawned<'a>> {
        match &creation.admitted.role {
            Role::Member(membership) => member::spawn(creation, membership, options),
            Role::Alone | Role::Sandbox => create::spawn(creation, options),
        }
    }

    fn status(&self, container: &Container) -> Status {
        if freezer::is_frozen_in_guest(container) {
            return Status::Paused;
        }
        host_process::status(container)
    }

    fn start(&self, container: &Container) -> Result<()> {
        host_process::start(container)
    }

    fn signal(
        &self,
        container: &Container,
        process: Option<&ProcessHandle>,
        signal: i32,
        all: bool,
    ) -> Result<()> {
        let Some(supervisor) = process else {
            return if all { Ok(()) } else { Err(Error::NotRunning) };
        };
        if signal == libc::SIGKILL {
            return kill(container, supervisor);
        }
        if container.cgroup().is_frozen() && !all && signal != libc::SIGSTOP {
            // It is forwarded on `resume`.
            return Ok(supervisor.signal(signal)?);
        }
        let order = if all { Order::SignalAll } else { Order::Signal };
        match ask(container, order(signal), PATIENCE) {
            Err(_) if supervisor.exits_within(KILL_GRACE)? => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    fn exec(
        &self,
        container: &Container,
        first: &ProcessHandle,
        options: ExecOptions,
    ) -> Result<Launched> {
        exec::exec(container, first, options)
    }

    fn pause(&self, container: &Container) -> Result<()> {
        freezer::pause(container)
    }

    fn resume(&self, container: &Container) -> Result<()> {
        freezer::resume(container)
    }

    fn update(&self, container: &Container, change: &LinuxResources) -> Result<()> {
        let now = container.spec().resources().cloned().unwrap_or_default();
        let next = cgroup::merge(Some(&now), change);
        let order = Order::Update(control::json(&limits::for_guest(change)?)?);
        let apply = || ask(container, order, PATIENCE).map(drop);
        let sandbox = sandbox_of(container)?;
        refit(&sandbox, |roster| roster.enter(container, next), apply)
    }

    fn checkpoint(&self, container: &Container, image: &Path, leave_running: bool) -> Result<()> {
        let verdict = if leave_running {
            Verdict::RunOn
        } else {
            Verdict::Stop
        };
        checkpoint::save(container, image, verdict)
    }

    fn stats(&self, container: &Container) -> Result<Stats> {
        if container.cgroup().is_frozen() {
            return Ok(container.cgroup().stats());
        }
        match ask(container, Order::Stats, PATIENCE)?.0 {
            Report::Stats(stats) => {
                let stats: Stats = stats.parse().map_err(VmError::Agent)?;
                Ok(stats.with_names(|name| tamed(name, MAX_NAME_CHARS)))
            }
            other => Err(other.out_of_turn().into()),
        }
    }

    fn watch_oom(&self, container: &Container) -> Result<Box<dyn OomEvents>> {
        let (_, client) = ask(container, Order::WatchOom, PATIENCE)?;
        Ok(client.into_oom_events()?)
    }

    fn clean_up(&self, container: &Container) -> Result<()> {
        if container.sandbox_id().is_some() {
            return match sandbox_of(container) {
                Ok(sandbox) if sandbox.process()?.is_some() => refit(&sandbox, |_| (), || Ok(())),
                _ => Ok(()),
            };
        }
        checkpoint::sweep(container);
        // A network namespace that was given by its path outlives the guest.
        let entry = container.spec().namespace(LinuxNamespaceType::Network);
        let Some(path) = entry.and_then(|entry| entry.path().as_deref()) else {
            return Ok(());
        };
        let remove = runtier_network::remove_filters;
        Ok(Namespace::visit_if_present(
            LinuxNamespaceType::Network,
            path,
            remove,
        )?)
    }
}

/// The guest is asked first, so that the last output arrives. It has no way to refuse.
fn kill(container: &Container, supervisor: &ProcessHandle) -> Result<()> {
    let asked = ask(container, Order::Signal(libc::SIGKILL), KILL_GRACE);
    if asked.is_ok() && supervisor.exits_within(KILL_GRACE)? {
        return Ok(());
    }
    host_process::signal(container, Some(supervisor), libc::SIGKILL, true)
}
