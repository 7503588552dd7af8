//! One container of the sandbox.

use std::path::Path;
use std::rc::Rc;

use anyhow::{Result, ensure};
use oci_spec::runtime::{LinuxResources, Spec};
use runtier_container::cgroup::Stats;
use runtier_container::gvisor::{self, Process};
use runtier_container::hooks::Subject;
use runtier_container::spec::SpecExt;
use runtier_container::{Exit, Io};
use runtier_protocol::{CONTAINERS, NewContainer, NewProcess, ProcessKey};

use crate::kernel::{self, Launched};
use crate::volumes::{Volume, Volumes};

pub struct Container {
    built: gvisor::Container,
    _volumes: Vec<Rc<Volume>>,
}

impl Container {
    pub fn create(
        key: ProcessKey,
        new: &NewContainer,
        volumes: &mut Volumes,
        io: Io,
        others: &[&Self],
    ) -> Result<(Self, Launched<Process>)> {
        let mut spec: Spec = new.spec.parse()?;
        let _volumes = volumes.provide(new, &mut spec, |_| Ok(()))?;
        let mut holders = Vec::new();
        for entry in spec.linux_list(oci_spec::runtime::Linux::namespaces) {
            let Some(path) = entry.path() else { continue };
            let has_it = |it: &&&Self| path.starts_with(Path::new(CONTAINERS).join(it.built.id()));
            let holder = others.iter().rfind(has_it);
            ensure!(holder.is_some(), "the container of {path:?} has stopped");
            holders.extend(holder.map(|it| (entry.typ(), &it.built)));
        }
        let subject = Subject {
            id: &new.id,
            bundle: new.bundle.as_ref(),
            spec: &spec,
        };
        let holder = |kind| holders.iter().find(|it| it.0 == kind).map(|it| it.1);
        let (name, confinement) = (format!("container-{}", key.0), new.confinement.parse()?);
        let (built, first) = gvisor::Container::create(name, subject, confinement, holder, io)?;
        Ok((Self { built, _volumes }, launched(first)))
    }
}

fn launched(mut process: Process) -> Launched<Process> {
    let terminal = process.terminal.take();
    (process, terminal)
}

impl kernel::Container for Container {
    type Process = Process;

    fn start(&mut self) -> Result<()> {
        if self.is_frozen() {
            return Ok(self.built.thaw_after_restore()?);
        }
        Ok(self.built.start()?)
    }

    fn exec(&self, _: &Process, new: &NewProcess, io: Io) -> Result<Launched<Process>> {
        ensure!(
            new.sub_cgroups.is_empty(),
            "gVisor cannot exec in a sub-cgroup"
        );
        Ok(launched(self.built.exec(&new.process.parse()?, io)?))
    }

    fn is_frozen(&self) -> bool {
        self.built.is_frozen()
    }

    fn set_frozen(&mut self, frozen: bool) -> Result<()> {
        let built = &mut self.built;
        Ok(if frozen { built.freeze() } else { built.thaw() }?)
    }

    fn signal_all(&self, signal: i32) -> Result<()> {
        Ok(self.built.signal_all(signal)?)
    }

    fn set_limits(&self, limits: &LinuxResources) -> Result<()> {
        Ok(self.built.cgroups().set_limits(limits)?)
    }

    fn prepare_to_be_saved(&mut self) -> Result<()> {
        Ok(self.built.prepare_to_be_saved()?)
    }

    fn stats(&self) -> Stats {
        self.built.cgroups().stats()
    }
}

impl kernel::Process for Process {
    fn signal(&self, signal: i32) -> Result<()> {
        Ok(self.signal(signal)?)
    }

    fn wait(self) -> Result<Exit> {
        Ok(self.wait()?)
    }
}
