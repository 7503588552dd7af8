//! The back end of the tiers that share the host's kernel.

mod checkpoint;
mod held;
mod terms;

use oci_spec::runtime::{LinuxNamespaceType, LinuxResources};
use runtier_container::cgroup::Stats;
use runtier_container::spec::SpecExt;
use runtier_container::{Create, Exec, Init, Launched, ProcessHandle};

use super::{Backend, Creation, OomEvents, Spawned, host_process};
use crate::model::{
    CheckpointOptions, Config, CreateOptions, Error, ExecOptions, Problem, Result, Status,
};
use crate::state::Container;

pub struct Namespaces;

impl Backend for Namespaces {
    fn problems(&self, _: &Config) -> Vec<Problem> {
        Vec::new()
    }

    fn spawn<'a>(&'a self, creation: Creation<'a>, options: CreateOptions) -> Result<Spawned<'a>> {
        let planned = creation.container;
        if let Some(image) = &creation.admitted.criu_image {
            return checkpoint::restore(creation, image, options);
        }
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
            confinement: creation.confinement,
            cgroup: planned.cgroup(),
            exec_fifo: planned.exec_fifo(),
            io: options.io,
            no_pivot: options.no_pivot,
            no_new_keyring: options.no_new_keyring,
        };
        let init = Init::spawn(request).map_err(Error::Launch)?;
        Ok(Spawned::new(init.pid(), move |container| {
            let launched = init.finish().map_err(Error::Launch)?;
            (creation.compilation.take()).map_or(Ok(()), |it| it.run(container))?;
            Ok(launched)
        }))
    }

    fn status(&self, container: &Container) -> Status {
        match host_process::status(container) {
            Status::Paused if held::is_held(container) => Status::Created,
            other => other,
        }
    }

    fn start(&self, container: &Container) -> Result<()> {
        match host_process::start(container) {
            // It has no exec FIFO.
            Err(_) if held::is_held(container) => held::release(container),
            other => other,
        }
    }

    fn signal(
        &self,
        container: &Container,
        process: Option<&ProcessHandle>,
        signal: i32,
        all: bool,
    ) -> Result<()> {
        host_process::signal(container, process, signal, all)
    }

    fn exec(
        &self,
        container: &Container,
        first: &ProcessHandle,
        options: ExecOptions,
    ) -> Result<Launched> {
        held::refuse(container, "exec in")?;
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
        held::refuse(container, "pause")?;
        host_process::pause(container)
    }

    fn resume(&self, container: &Container) -> Result<()> {
        Ok(container.cgroup().thaw()?)
    }

    fn update(&self, container: &Container, change: &LinuxResources) -> Result<()> {
        Ok(container.cgroup().set_limits(change)?)
    }

    fn checkpoint(&self, container: &Container, options: &CheckpointOptions) -> Result<()> {
        checkpoint::save(container, options)
    }

    fn stats(&self, container: &Container) -> Result<Stats> {
        Ok(container.cgroup().stats())
    }

    fn clean_up(&self, _: &Container) -> Result<()> {
        Ok(())
    }

    fn watch_oom(&self, container: &Container) -> Result<Box<dyn OomEvents>> {
        Ok(Box::new(container.cgroup().watch_oom()?))
    }
}
