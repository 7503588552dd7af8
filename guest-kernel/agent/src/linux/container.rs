//! One container of the sandbox.

use std::fs;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result};
use oci_spec::runtime::{LinuxNamespaceType, LinuxResources, Spec};
use runtier_container::cgroup::{Cgroup, OomWatch, Placement, Stats};
use runtier_container::hooks::Subject;
use runtier_container::namespaces::Namespace;
use runtier_container::{
    Child, Confinement, Context as _, Create, Exec, ExecFifo, Exit, Init, Io, Launched,
};
use runtier_protocol::{CONTAINERS, Identity, NewContainer, NewProcess, ProcessKey};
use rustix::process::Pid;
use rustix::system::{setdomainname, sethostname};

use super::share;
use crate::kernel;
use crate::volumes::{Volume, Volumes};

pub struct Container {
    id: String,
    bundle: PathBuf,
    spec: Spec,
    confinement: Confinement,
    no_new_keyring: bool,
    /// Holds the exec FIFO, and a link that dangles once the first process has gone.
    dir: PathBuf,
    cgroup: Cgroup,
    oom: OomWatch,
    /// Those of shared memory come last.
    volumes: Vec<Rc<Volume>>,
    ends_the_guest: bool,
}

impl Container {
    /// Everything but the first process.
    pub fn prepare(key: ProcessKey, new: NewContainer, volumes: &mut Volumes) -> Result<Self> {
        let (mut spec, confinement) = (new.spec.parse()?, new.confinement.parse()?);
        share::mount_devices()?;
        let volumes = volumes.provide(&new, &mut spec, share::enter)?;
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
            volumes,
            ends_the_guest: key == ProcessKey::FIRST,
        })
    }

    pub fn spec_mut(&mut self) -> &mut Spec {
        &mut self.spec
    }

    /// `forked` runs once the namespaces exist, and before the spec's sysctls are set in them.
    pub fn create(&self, io: Io, forked: impl FnOnce(Pid) -> Result<()>) -> Result<Launched> {
        let request = Create {
            subject: self.subject(),
            confinement: &self.confinement,
            cgroup: &self.cgroup,
            exec_fifo: ExecFifo::in_dir(&self.dir),
            io,
            no_pivot: false,
            no_new_keyring: self.no_new_keyring,
        };
        let init = Init::spawn(request)?;
        forked(init.pid())?;
        Ok(init.finish()?)
    }

    /// Lets later containers find its namespaces.
    pub fn publish(&self, first: Pid) -> Result<()> {
        symlink(format!("/proc/{first}"), self.dir.join("process"))
            .context("publish the container's namespaces")?;
        self.publish_id()
    }

    /// One that is taken back to its own snapshot keeps the names that it had then.
    pub fn adopt(&mut self, identity: Identity, volumes: &mut Volumes) -> Result<()> {
        let own = self.volumes.iter().rev();
        (identity.shared_memory.iter().rev().zip(own))
            .for_each(|(path, it)| volumes.alias(path, it));
        if identity.id == self.id {
            return Ok(());
        }
        (self.id, self.bundle) = (identity.id, identity.bundle.into());
        let names = Namespace::open(LinuxNamespaceType::Uts, &self.dir.join("process/ns/uts"))?;
        names.visit(|| {
            (identity
                .hostname
                .iter()
                .try_for_each(|it| sethostname(it.as_bytes())))
            .and_then(|()| {
                (identity.domainname.iter()).try_for_each(|it| setdomainname(it.as_bytes()))
            })
            .action("set the hostname")
        })?;
        self.publish_id()
    }

    /// A link that is left over is replaced.
    fn publish_id(&self) -> Result<()> {
        let link = Path::new(CONTAINERS).join(&self.id);
        let _ = fs::remove_file(&link);
        fs::create_dir_all(CONTAINERS)
            .and_then(|()| symlink(self.dir.join("process"), link))
            .context("publish the container's namespaces")
    }

    fn subject(&self) -> Subject<'_> {
        Subject {
            id: &self.id,
            bundle: &self.bundle,
            spec: &self.spec,
        }
    }
}

impl kernel::Container for Container {
    type Process = Process;

    fn start(&mut self) -> Result<()> {
        if self.cgroup.is_frozen() {
            return Ok(self.cgroup.thaw()?);
        }
        Ok(ExecFifo::in_dir(&self.dir).release()?)
    }

    fn exec(&self, first: &Process, new: &NewProcess, io: Io) -> Result<kernel::Launched<Process>> {
        let launched = runtier_container::exec(Exec {
            subject: self.subject(),
            confinement: &self.confinement,
            cgroup: &self.cgroup,
            sub_cgroups: &new.sub_cgroups,
            first: first.0.handle(),
            process: &new.process.parse()?,
            io,
            no_new_keyring: self.no_new_keyring,
        })?;
        Ok((Process(launched.child), launched.terminal))
    }

    fn is_frozen(&self) -> bool {
        self.cgroup.is_frozen()
    }

    fn set_frozen(&mut self, frozen: bool) -> Result<()> {
        let cgroup = &self.cgroup;
        Ok(if frozen {
            cgroup.freeze()
        } else {
            cgroup.thaw()
        }?)
    }

    fn signal_all(&self, signal: i32) -> Result<()> {
        Ok(self.cgroup.signal_all(signal)?)
    }

    fn set_limits(&self, limits: &LinuxResources) -> Result<()> {
        Ok(self.cgroup.set_limits(limits)?)
    }

    fn stats(&self) -> Stats {
        self.cgroup.stats()
    }

    fn oom_events(&self) -> Option<BorrowedFd<'_>> {
        Some(self.oom.as_fd())
    }

    fn take_oom(&mut self) -> bool {
        self.oom.take()
    }
}

pub struct Process(pub Child);

impl AsFd for Process {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.handle().as_fd()
    }
}

impl kernel::Process for Process {
    fn signal(&self, signal: i32) -> Result<()> {
        Ok(self.0.handle().signal(signal)?)
    }

    fn wait(self) -> Result<Exit> {
        Ok(self.0.wait()?)
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        // In a shared pid namespace, the others do not end with the first process.
        let _ = self.cgroup.signal_all(libc::SIGKILL);
        if self.ends_the_guest {
            // Its files were written when they were closed, and to empty their caches takes time.
            return std::mem::forget(std::mem::take(&mut self.volumes));
        }
        // What stays behind goes with the guest, and must not stop the other containers.
        let _ = self.cgroup.remove();
        let _ = fs::remove_dir_all(&self.dir);
    }
}
