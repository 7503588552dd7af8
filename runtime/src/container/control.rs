//! What can be done to a live container.

use std::path::Path;

use oci_spec::runtime::LinuxResources;
use runtier_audit::Event;
use runtier_container::spec::{SpecExt, validate_process};
use runtier_container::{Launched, cgroup};

use super::{Container, Status};
use crate::store::SPEC_FILE;
use crate::{Error, ExecOptions, OomEvents, Result, Tier, audit, hardened};

impl Container {
    /// Signals the first process. With `all`, it signals every process, and a stopped container is no error.
    pub fn signal(&self, signal: i32, all: bool) -> Result<()> {
        self.audit_if_possible(&Event::Kill { signal });
        self.tier()
            .backend()
            .signal(self, self.process()?.as_ref(), signal, all)
    }

    /// Starts a further process. It takes no lock, since it may have to wait for a `resume`.
    pub fn exec(&self, mut options: ExecOptions) -> Result<Launched> {
        validate_process(&options.process)?;
        if self.tier() == Tier::Hardened {
            hardened::confine_exec(&mut options.process, self.spec.first_process()?)?;
        }
        match (self.process()?, self.status()?) {
            (_, Status::Paused) if !options.ignore_paused => Err(Error::WrongState(
                "cannot exec in a paused container (use --ignore-paused to override)".into(),
            )),
            (_, Status::Creating) => Err(Error::WrongState(
                "cannot exec in a container that is being created".into(),
            )),
            (None, _) | (_, Status::Stopped) => Err(Error::WrongState(
                "cannot exec in a stopped container".into(),
            )),
            (Some(first), _) => {
                self.extend_policy_to(&mut options)?;
                self.audit(&audit::exec_of(&options.process))?;
                self.tier().backend().exec(self, &first, options)
            }
        }
    }

    pub fn pause(&mut self) -> Result<()> {
        let _lock = self.lock()?;
        match self.settled_status()? {
            Status::Created | Status::Running => {
                self.audit_if_possible(&Event::Pause);
                self.tier().backend().pause(self)
            }
            _ => Err(Error::NotRunning),
        }
    }

    pub fn resume(&mut self) -> Result<()> {
        let _lock = self.lock()?;
        match self.settled_status()? {
            Status::Paused => {
                self.audit(&Event::Resume)?;
                self.tier().backend().resume(self)
            }
            _ => Err(Error::WrongState("container not paused".into())),
        }
    }

    /// Changes the limits that `change` names. The device rules stay as they are.
    pub fn update(&mut self, change: &LinuxResources) -> Result<()> {
        let _lock = self.lock()?;
        if self.settled_status()? == Status::Stopped {
            return Err(Error::NotRunning);
        }
        self.spec = self.folder.read(SPEC_FILE)?;
        let mut change = match self.tier() {
            Tier::Hardened => hardened::confine_update(&self.spec, change)?,
            Tier::Plain | Tier::Vm => change.clone(),
        };
        let merged = cgroup::merge(self.spec.resources(), &change)?;
        // Swap is given as a sum with memory, so it cannot be set without knowing both.
        if let Some(memory) = change
            .memory_mut()
            .as_mut()
            .filter(|memory| memory.swap().is_some_and(|swap| swap > 0))
        {
            memory.set_limit(merged.memory().and_then(|memory| memory.limit()));
        }
        let mut spec = self.spec.clone();
        if let Some(linux) = spec.linux_mut() {
            linux.set_resources(Some(merged));
        }
        let apply = || self.tier().backend().update(self, &change);
        self.folder.write_after(SPEC_FILE, &spec, apply)?;
        self.spec = spec;
        Ok(())
    }

    /// Saves the container to the folder `image`. Unless it is left running, its process then exits
    /// with status 137. After a failure it runs on.
    pub fn checkpoint(&mut self, image: &Path, leave_running: bool) -> Result<()> {
        let _lock = self.lock()?;
        match self.settled_status()? {
            // A restore would thaw it, and never start it.
            Status::Paused if self.gate().is_holding() => Err(Error::WrongState(
                "cannot checkpoint a container that was never started".into(),
            )),
            Status::Running | Status::Paused => {
                self.audit(&Event::Checkpoint)?;
                self.tier().backend().checkpoint(self, image, leave_running)
            }
            other => Err(Error::WrongState(format!(
                "cannot checkpoint a {other} container"
            ))),
        }
    }

    /// Changes one line of the Intel RDT allocation, such as `L3:0=ff`.
    pub fn update_rdt(&self, schema: &str) -> Result<()> {
        Ok(self.cgroup().set_rdt_schema(schema)?)
    }

    /// The container's processes on the host.
    pub fn pids(&self) -> Result<Vec<i32>> {
        Ok(self.cgroup().pids()?)
    }

    pub fn stats(&self) -> Result<serde_json::Value> {
        self.tier().backend().stats(self)
    }

    pub fn watch_oom(&self) -> Result<Box<dyn OomEvents>> {
        self.tier().backend().watch_oom(self)
    }
}
