//! The back end of the tiers that share the host's kernel.

use std::path::Path;

use oci_spec::runtime::{LinuxNamespaceType, LinuxResources};
use runtier_container::cgroup::OomWatch;
use runtier_container::spec::SpecExt;
use runtier_container::{Create, Exec, Launched, ProcessHandle};

use crate::admission::Terms;
use crate::backend::Backend;
use crate::{Config, Container, CreateOptions, Error, ExecOptions, OomEvents, Result, Status};

pub struct Namespaces;

impl Backend for Namespaces {
    fn create(
        &self,
        container: &mut Container,
        terms: &Terms,
        options: CreateOptions,
        _: &Config,
    ) -> Result<Launched> {
        if options.restore.is_some() {
            return Err(Error::NoCheckpoints(container.tier()));
        }
        let planned = container.clone();
        if planned.cgroup().hierarchies().is_empty()
            && !planned.spec().creates_namespace(LinuxNamespaceType::Pid)
        {
            log::warn!(
                "this container has neither a cgroup nor a pid namespace, so its processes cannot all be found and killed. \
                 Such configuration is strongly discouraged"
            );
        }
        let request = Create {
            subject: planned.subject(),
            confinement: &terms.confinement,
            cgroup: planned.cgroup(),
            gate: &planned.gate(),
            io: options.io,
            no_pivot: options.no_pivot,
            no_new_keyring: options.no_new_keyring,
        };
        let record = |pid| {
            container
                .record_process(pid)
                .and_then(|()| terms.seal_network(container, pid))
                .map_err(|error| runtier_container::Error::Reported(error.to_string()))
        };
        runtier_container::create(request, record).map_err(Error::Launch)
    }

    fn status(&self, container: &Container) -> Result<Status> {
        Ok(if container.cgroup().is_frozen() {
            Status::Paused
        } else if container.gate().is_holding() {
            Status::Created
        } else {
            Status::Running
        })
    }

    fn start(&self, container: &Container) -> Result<()> {
        container.gate().release().map_err(Error::Launch)
    }

    fn signal(
        &self,
        container: &Container,
        process: Option<&ProcessHandle>,
        signal: i32,
        all: bool,
    ) -> Result<()> {
        let (cgroup, killing) = (container.cgroup(), signal == libc::SIGKILL);
        // Only the death of a pid namespace's first process takes the others along.
        let everyone =
            all || killing && !container.spec().creates_namespace(LinuxNamespaceType::Pid);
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

    fn exec(
        &self,
        container: &Container,
        first: &ProcessHandle,
        options: ExecOptions,
    ) -> Result<Launched> {
        let request = Exec {
            subject: container.subject(),
            confinement: &container.confinement()?,
            cgroup: container.cgroup(),
            sub_cgroups: &options.sub_cgroups,
            first,
            process: &options.process,
            io: options.io,
            no_new_keyring: container.no_new_keyring(),
        };
        runtier_container::exec(request).map_err(Error::Launch)
    }

    fn pause(&self, container: &Container) -> Result<()> {
        Ok(container.cgroup().freeze()?)
    }

    fn resume(&self, container: &Container) -> Result<()> {
        Ok(container.cgroup().thaw()?)
    }

    fn update(&self, container: &Container, change: &LinuxResources) -> Result<()> {
        Ok(container.cgroup().set_limits(change)?)
    }

    fn checkpoint(&self, container: &Container, _: &Path, _: bool) -> Result<()> {
        Err(Error::NoCheckpoints(container.tier()))
    }

    fn stats(&self, container: &Container) -> Result<serde_json::Value> {
        Ok(container.cgroup().stats())
    }

    fn watch_oom(&self, container: &Container) -> Result<Box<dyn OomEvents>> {
        Ok(Box::new(container.cgroup().watch_oom()?))
    }
}

impl OomEvents for OomWatch {
    fn take(&mut self) -> bool {
        OomWatch::take(self)
    }
}
