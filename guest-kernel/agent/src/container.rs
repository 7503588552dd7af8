//! One container of the sandbox.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use oci_spec::runtime::Spec;
use runtier_container::cgroup::{Cgroup, OomWatch, Placement};
use runtier_container::hooks::Subject;
use runtier_container::{Confinement, Create, Exec, Gate, Io, Launched, ProcessHandle};
use runtier_protocol::{NewContainer, NewProcess, ProcessKey};
use rustix::process::Pid;

use crate::system;

pub struct Container {
    id: String,
    bundle: PathBuf,
    spec: Spec,
    confinement: Confinement,
    no_new_keyring: bool,
    /// Holds the gate.
    dir: PathBuf,
    pub cgroup: Cgroup,
    pub oom: OomWatch,
}

impl Container {
    /// Everything but the first process.
    pub fn prepare(key: ProcessKey, new: NewContainer) -> Result<Self> {
        system::reach_sources(&new.sources)?;
        let (spec, confinement) = (new.spec.parse()?, new.confinement.parse()?);
        let name = format!("container-{}", key.0);
        let dir = Path::new("/run").join(&name);
        fs::create_dir_all(&dir).context("create the container's folder")?;
        let cgroup = Cgroup::plan(&spec, &name, Placement::default())?;
        cgroup.create()?;
        Ok(Self {
            id: new.id,
            bundle: new.bundle.into(),
            spec,
            confinement,
            no_new_keyring: new.no_new_keyring,
            dir,
            oom: cgroup.watch_oom()?,
            cgroup,
        })
    }

    /// `forked` runs once the namespaces exist, and before the spec's sysctls are set in them.
    pub fn create(&self, io: Io, forked: impl FnOnce(Pid) -> Result<()>) -> Result<Launched> {
        let request = Create {
            subject: self.subject(),
            confinement: &self.confinement,
            cgroup: &self.cgroup,
            gate: &Gate::in_dir(&self.dir),
            io,
            no_pivot: false,
            no_new_keyring: self.no_new_keyring,
        };
        let reported = |error| runtier_container::Error::Reported(format!("{error:#}"));
        let forked = |pid| forked(pid).map_err(reported);
        Ok(runtier_container::create(request, forked)?)
    }

    pub fn start(&self) -> Result<()> {
        Ok(Gate::in_dir(&self.dir).release()?)
    }

    pub fn exec(&self, first: &ProcessHandle, new: &NewProcess, io: Io) -> Result<Launched> {
        Ok(runtier_container::exec(Exec {
            subject: self.subject(),
            confinement: &self.confinement,
            cgroup: &self.cgroup,
            sub_cgroups: &new.sub_cgroups,
            first,
            process: &new.process.parse()?,
            io,
            no_new_keyring: self.no_new_keyring,
        })?)
    }

    fn subject(&self) -> Subject<'_> {
        Subject {
            id: &self.id,
            bundle: &self.bundle,
            spec: &self.spec,
        }
    }
}

impl Drop for Container {
    /// Its pid namespace has ended with its first process, so the cgroup is empty.
    fn drop(&mut self) {
        // What stays behind goes with the guest, and must not stop the other containers.
        let _ = self.cgroup.remove();
        let _ = fs::remove_dir_all(&self.dir);
    }
}
