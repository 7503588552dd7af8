//! What the tiers with a kernel of their own have in common.
//!
//! `spawn` forks the [`supervisor`]. That builds the guest's [`share`], starts its kernel, and has
//! the agent there build the container. Later commands reach the supervisor through [`control`].
//!
//! A pod is one guest. Its first container is the *sandbox*, whose supervisor owns the guest. Each
//! later one is a [`member`], with a proxy process on the host.

pub mod checkpoint;
pub mod control;
pub mod create;
mod exec;
mod freezer;
mod kind;
mod member;
mod module;
mod process_proxy;
pub mod reach;
#[cfg(test)]
mod released_messages;
pub mod share;
pub mod supervisor;
mod view;

use std::time::Duration;

use oci_spec::runtime::{LinuxNamespaceType, LinuxResources};
use runtier_container::cgroup::{self, Stats};
use runtier_container::namespaces::Namespace;
use runtier_container::spec::SpecExt;
use runtier_container::{Launched, ProcessHandle};

pub use kind::{GuestKind, host_problems, rank_kernel};

use super::{Backend, Creation, OomEvents, Spawned, host_process};
use crate::admission::Role;
use crate::model::guest_error::tamed;
use crate::model::{
    CheckpointOptions, Config, CreateOptions, Error, ExecOptions, GuestError, Problem, Result,
    Status, limits,
};
use crate::state::Container;
use control::{Order, PATIENCE, Report, Verdict};
use reach::{ask, sandbox_of};

/// How long SIGKILL waits for the guest's answer, and then for the last output.
const KILL_GRACE: Duration = Duration::from_secs(2);

/// Of a name in the guest's statistics.
const MAX_NAME_CHARS: usize = 64;

/// The back end for guests of one kind.
pub struct Guests<K>(pub K);

impl<K: GuestKind> Backend for Guests<K> {
    fn problems(&self, config: &Config) -> Vec<Problem> {
        self.0.problems(config)
    }

    fn try_out(&self, config: &Config) -> Option<Problem> {
        self.0.try_out(config)
    }

    fn spawn<'a>(&'a self, creation: Creation<'a>, options: CreateOptions) -> Result<Spawned<'a>> {
        match &creation.admitted.role {
            Role::Member(membership) => member::spawn(&self.0, creation, membership, options),
            Role::Alone | Role::Sandbox => self.0.spawn(creation, options),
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
        let order = Order::Update(control::json(&limits::for_guest(
            container.tier(),
            change,
        )?)?);
        let apply = || ask(container, order, PATIENCE).map(drop);
        let sandbox = sandbox_of(container)?;
        (self.0).refit(&sandbox, |roster| roster.enter(container, next), apply)
    }

    fn checkpoint(&self, container: &Container, options: &CheckpointOptions) -> Result<()> {
        if let Some(flag) = options.criu.stepwise_flag() {
            return Err(Error::Checkpoint(format!(
                "{flag} is not supported: a checkpoint is written whole, in one step"
            )));
        }
        let verdict = if options.leave_running {
            Verdict::RunOn
        } else {
            Verdict::Stop
        };
        checkpoint::save(&self.0, container, &options.image, verdict)
    }

    fn stats(&self, container: &Container) -> Result<Stats> {
        if container.cgroup().is_frozen() {
            return Ok(container.cgroup().stats());
        }
        match ask(container, Order::Stats, PATIENCE)?.0 {
            Report::Stats(stats) => {
                let stats: Stats = stats.parse().map_err(GuestError::Agent)?;
                Ok(stats.with_names(|name| tamed(name, MAX_NAME_CHARS)))
            }
            other => Err(other.out_of_turn().into()),
        }
    }

    fn watch_oom(&self, container: &Container) -> Result<Box<dyn OomEvents>> {
        self.0.watch_oom(container)
    }

    fn clean_up(&self, container: &Container) -> Result<()> {
        if let Err(error) = self.0.clean_up(container) {
            log::warn!("{error}");
        }
        if container.sandbox_id().is_some() {
            return match sandbox_of(container) {
                Ok(sandbox) if sandbox.process()?.is_some() => {
                    self.0.refit(&sandbox, |_| (), || Ok(()))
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

/// The guest is asked first, so that the last output arrives. It has no way to refuse.
fn kill(container: &Container, supervisor: &ProcessHandle) -> Result<()> {
    let ask = || ask(container, Order::Signal(libc::SIGKILL), KILL_GRACE);
    if ask().is_ok() && supervisor.exits_within(KILL_GRACE)? {
        return Ok(());
    }
    host_process::signal(container, Some(supervisor), libc::SIGKILL, true)
}
