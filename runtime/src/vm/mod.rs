//! The vm tier: a container in its own KVM guest.
//!
//! `create` turns the spec into a [`plan`] and forks the [`supervisor`]. That builds the guest's
//! [`share`], forks the VMM into its [`jail`], and has the guest's agent build the container.
//! Later commands reach the supervisor through [`control`]. Further containers of a [`pod`] join that guest.

mod checkpoint;
mod control;
mod disk;
mod error;
mod exec;
mod files;
mod footprint;
mod freezer;
mod host;
mod jail;
mod plan;
mod pod;
mod proxy;
mod reach;
#[cfg(test)]
mod released_messages;
mod settings;
mod share;
mod supervisor;
mod template;
mod view;

use std::path::Path;
use std::time::Duration;

use oci_spec::runtime::{LinuxNamespaceType, LinuxResources, Spec};
use runtier_container::namespaces::Namespace;
use runtier_container::spec::SpecExt;
use runtier_container::{Launched, ProcessHandle, cgroup};
use runtier_protocol::Json;
use serde_json::{Map, Value};

pub(crate) use checkpoint::Checkpoint;
pub use error::Error as VmError;
pub(crate) use host::problems;
pub(crate) use pod::Membership;
pub use template::{Template, Templates};

use crate::admission::Terms;
use crate::backend::Backend;
use crate::namespaces::Namespaces;
use crate::pod::Role;
use crate::{Config, Container, CreateOptions, Error, ExecOptions, OomEvents, Result, Status};
use control::{Order, PATIENCE, Report, Verdict};
use plan::{limits, size};
use pod::Roster;
use reach::{ask, sandbox_of};

pub(crate) const ANNOTATIONS: &[&str] = &[
    size::CPUS_ANNOTATION,
    size::MEMORY_ANNOTATION,
    size::DISK_ANNOTATION,
];

/// How long SIGKILL waits for the guest's answer, and then for the last output.
const KILL_GRACE: Duration = Duration::from_secs(2);

/// The supervisor waits at the same gate as a container's first process, and the host's freezer
/// stops a guest whether or not it agrees. So some of this is the other back end's.
pub(crate) struct Vm;

impl Backend for Vm {
    fn create(
        &self,
        container: &mut Container,
        terms: &Terms,
        options: CreateOptions,
        config: &Config,
    ) -> Result<Launched> {
        match &terms.role {
            Role::Member(membership) => pod::create(container, membership, terms, options, config),
            Role::Alone | Role::Sandbox => supervisor::create(container, terms, options, config),
        }
    }

    fn status(&self, container: &Container) -> Result<Status> {
        if freezer::is_frozen_in_guest(container) {
            return Ok(Status::Paused);
        }
        Namespaces.status(container)
    }

    fn start(&self, container: &Container) -> Result<()> {
        Namespaces.start(container)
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
        let next = cgroup::merge(Some(&now), change)?;
        let order = Order::Update(control::json(&limits::for_guest(change)?)?);
        let apply = || ask(container, order, PATIENCE).map(drop);
        let sandbox = sandbox_of(container)?;
        if Roster::exists(&sandbox) {
            return pod::refit(&sandbox, |roster| roster.enter(container, next), apply);
        }
        let size = reach::size_after(container, Order::Size)?;
        size.admit(&now, &next)?;
        (container.cgroup()).set_limits(&limits::for_host(&next, size))?;
        apply()
    }

    fn checkpoint(&self, container: &Container, image: &Path, leave_running: bool) -> Result<()> {
        let verdict = if leave_running {
            Verdict::RunOn
        } else {
            Verdict::Stop
        };
        checkpoint::save(container, image, verdict)
    }

    fn stats(&self, container: &Container) -> Result<Value> {
        if container.cgroup().is_frozen() {
            return Namespaces.stats(container);
        }
        match ask(container, Order::Stats, PATIENCE)?.0 {
            Report::Stats(stats) => Ok(tamed_stats(&stats)?),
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
                Ok(sandbox) if sandbox.process()?.is_some() => {
                    pod::refit(&sandbox, |_| (), || Ok(()))
                }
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

/// Fails as `create` would on a spec that asks for what no guest can have.
pub(crate) fn check_spec(spec: &Spec, role: &Role, config: &Config) -> Result<()> {
    if role.sandbox_id().is_none() {
        size::Bounds::of(spec, &config.vm, size::Size::of_host())?;
    }
    Ok(plan::Plan::of(spec, role, false).map(drop)?)
}

/// The guest is asked first, so that the last output arrives. It has no way to refuse.
fn kill(container: &Container, supervisor: &ProcessHandle) -> Result<()> {
    let asked = ask(container, Order::Signal(libc::SIGKILL), KILL_GRACE);
    if asked.is_ok() && supervisor.exits_within(KILL_GRACE)? {
        return Ok(());
    }
    Namespaces.signal(container, Some(supervisor), libc::SIGKILL, true)
}

/// The guest's figures. JSON's own escapes leave some control characters as they are.
fn tamed_stats(stats: &Json) -> error::Result<Value> {
    let object: Map<String, Value> = stats.parse().map_err(VmError::Agent)?;
    let text = error::tamed(&Value::from(object).to_string(), usize::MAX);
    serde_json::from_str(&text).map_err(|error| VmError::Reported(error.to_string()))
}
