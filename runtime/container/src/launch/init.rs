//! A container's first process.

use std::convert::Infallible;
use std::os::fd::AsFd;
use std::path::Path;

use oci_spec::runtime::{LinuxNamespaceType as Kind, Spec};
use rustix::mount::{UnmountFlags, unmount};
use rustix::process::{Pid, getpid};

use super::intermediate::Destination;
use super::parent::{Launch, Starting};
use super::{Io, Launched, Report};
use crate::cgroup::Cgroup;
use crate::channel::Channel;
use crate::exec_fifo::ExecFifoReader;
use crate::hooks::Subject;
use crate::namespaces::Namespace;
use crate::process::{Setup, labels, terminal};
use crate::rootfs::{Root, Rootfs};
use crate::spec::{SpecExt, Stage};
use crate::{Confinement, Context, ExecFifo, Result, network, sys};

/// Everything that a new container is made from.
pub struct Create<'a> {
    /// The spec must be valid, with absolute paths for its root and its bind sources.
    pub subject: Subject<'a>,
    pub confinement: &'a Confinement,
    /// Already created, with no limits yet.
    pub cgroup: &'a Cgroup,
    pub exec_fifo: ExecFifo,
    pub io: Io,
    /// Moves the root into place and uses `chroot`, for hosts that run from an initramfs.
    pub no_pivot: bool,
    pub no_new_keyring: bool,
}

/// A container's init, as a child of the caller. It makes its mounts, and then waits: no hook has
/// run, nor anything of the image. Dropping it kills it.
pub struct Init<'a> {
    starting: Starting<'a>,
    request: Create<'a>,
    mounts: CallersMounts<'a>,
}

/// Without a mount namespace of its own, the container's mounts are the caller's. Dropping this
/// undoes them.
struct CallersMounts<'a>(Option<(&'a Path, Root)>);

impl<'a> Init<'a> {
    pub fn spawn(request: Create<'a>) -> Result<Self> {
        let (subject, spec) = (request.subject, request.subject.spec);
        let mounts = CallersMounts(match spec.namespace(Kind::Mount) {
            Some(_) => None,
            None => Some((spec.rootfs()?, Root::open(spec.rootfs()?)?)),
        });
        let process = spec.first_process()?;
        labels::check_available(spec, process)?;
        let waiter = request.exec_fifo.create()?;
        let launch = Launch {
            subject,
            process,
            io: &request.io,
            entrance: request.cgroup.first_entrance(),
            destination: Destination {
                joins: Namespace::named_by(spec)?,
                creates: Some(spec),
            },
            keep: vec![waiter.as_fd()],
        };
        let starting = launch.fork(|| Ok(()), |parent| request.run(parent, &waiter))?;
        Ok(Self {
            starting,
            request,
            mounts,
        })
    }

    pub fn pid(&self) -> Pid {
        self.starting.child.pid()
    }

    /// Builds the rest of the container, and leaves its process waiting at the exec FIFO.
    pub fn finish(mut self) -> Result<Launched> {
        let (subject, spec) = (self.request.subject, self.request.subject.spec);
        let (launched, _) = self.starting.serve(|pid| {
            self.request.cgroup.confine(spec, pid)?;
            network::move_devices(spec, pid)?;
            subject.run_hooks(Stage::Prestart, Some(pid))?;
            subject.run_hooks(Stage::CreateRuntime, Some(pid))
        })?;
        self.mounts.0 = None;
        Ok(launched)
    }
}

impl Drop for CallersMounts<'_> {
    fn drop(&mut self) {
        if let Some((path, before)) = &self.0
            && matches!(Root::open(path).and_then(|now| before.is(now)), Ok(false))
        {
            let _ = unmount(*path, UnmountFlags::DETACH);
        }
    }
}

impl Create<'_> {
    fn run(&self, parent: &Channel, waiter: &ExecFifoReader) -> Result<Infallible> {
        let spec = self.subject.spec;
        let setup = Setup {
            spec,
            process: spec.first_process()?,
            confinement: self.confinement,
            parent,
            io: &self.io,
        };
        setup.begin(!self.no_new_keyring)?;
        sys::exit_on_termination();
        if spec.creates_namespace(Kind::Network) {
            network::bring_up("lo", &[])?;
        }
        set_names(spec)?;

        let rootfs = Rootfs::mount(spec, self.cgroup, &|index| {
            parent.send(&Report::OpenSource(index))?;
            let source = parent.receive::<()>()?.and_then(|((), source)| source);
            source
                .ok_or(rustix::io::Errno::PIPE)
                .action("receive the mount's source")
        })?;
        parent.send(&Report::Mounted)?;
        parent.wait()?;
        self.subject
            .run_hooks(Stage::CreateContainer, Some(getpid()))?;
        labels::apply(setup.process)?;
        let rootfs = rootfs.enter(self.no_pivot)?;
        if let Some(console) = terminal::attach(setup.process, parent)? {
            rootfs.bind_console(&console)?;
        }
        if self.confinement.ignores_file_capabilities {
            rootfs.ignore_file_capabilities()?;
        }
        rootfs.seal()?;

        let program = setup.finish()?;
        parent.send(&Report::Ready)?;
        let started = waiter.wait().and_then(|()| {
            self.subject.run_hooks_with_env(
                Stage::StartContainer,
                Some(getpid()),
                Some(program.env()),
            )
        });
        if let Err(error) = started {
            waiter.report(&error);
            sys::exit(1);
        }
        program.execute()
    }
}

pub(crate) fn set_names(spec: &Spec) -> Result<()> {
    if let Some(name) = spec.hostname() {
        rustix::system::sethostname(name.as_bytes()).action("set the hostname")?;
    }
    if let Some(name) = spec.domainname() {
        rustix::system::setdomainname(name.as_bytes()).action("set the domainname")?;
    }
    Ok(())
}
