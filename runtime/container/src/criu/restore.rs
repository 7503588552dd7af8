//! Bringing saved processes back, in the two steps in which a new container is made.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;

use oci_spec::runtime::{LinuxNamespaceType as Kind, Spec};
use rust_criu::rust_criu_protobuf::rpc::{Cgroup_root, Criu_req_type, Inherit_fd, Join_namespace};
use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags, statx};
use rustix::mount::{MountPropagationFlags as Propagation, mount_bind_recursive, mount_change};
use rustix::process::Pid;

use super::request::{Request, external_namespaces, text};
use super::session::{Session, Start};
use super::{CgroupsMode, Criu, Options, Outside, confined, mounts, streams};
use crate::cgroup::Cgroup;
use crate::hooks::Subject;
use crate::namespaces::{Namespace, name_of, run_inside};
use crate::spec::{SpecExt, Stage};
use crate::{Child, Confinement, Context, Error, Io, Launched, Result, network, rootfs, sys};

pub struct Restore<'a> {
    pub subject: Subject<'a>,
    /// Already created, with no limits yet.
    pub cgroup: &'a Cgroup,
    pub image: &'a Path,
    pub outside: &'a Outside,
    pub options: Options,
    pub io: Io,
    pub no_new_keyring: bool,
    /// If given, the restore fails unless each thread is under it and under the spec.
    pub required: Option<&'a Confinement>,
}

/// The first process exists, as a child of the caller, in its namespaces. It is still CRIU's code.
/// Dropping this kills it.
pub struct Restoring<'a> {
    // CRIU traces the child, which cannot be reaped until CRIU has gone.
    session: Session,
    child: Child,
    restore: Restore<'a>,
    _request: Request,
}

impl<'a> Restore<'a> {
    pub fn begin(mut self, criu: &Criu) -> Result<Restoring<'a>> {
        if !self.outside.has_cgroups {
            self.options.cgroups_mode = Some(CgroupsMode::Ignore);
        }
        let spec = self.subject.spec;
        let mut inherited = streams::replacements(&self.outside.streams, &self.io, spec)?;
        for (kind, path, key) in external_namespaces(spec) {
            let namespace = Namespace::open(kind, path)?.as_fd().try_clone_to_owned();
            inherited.push((key, namespace.action("duplicate a descriptor")?));
        }
        let mut request = self.request(&inherited)?;
        mounts::make_points(spec)?;
        let start = Start {
            entrance: Some(self.cgroup.first_entrance()),
            prepare: Some(&|| self.prepare_process()),
            passed: inherited.iter().map(|it| it.1.as_fd()).collect(),
            log: Some(request.log.clone()),
        };
        let session = Session::start(criu, start)?;
        request.open_work_folder_as(session.pid())?;
        session.send(&request.message(Criu_req_type::RESTORE))?;
        while let Some(step) = session.next_step()? {
            if let ("setup-namespaces", Some(pid)) = (step.name.as_str(), step.pid) {
                return Ok(Restoring {
                    child: Child::adopt(pid)?,
                    session,
                    restore: self,
                    _request: request,
                });
            }
            session.proceed()?;
        }
        Err(Error::Refused("CRIU restored no namespaces".into()))
    }

    fn request(&self, inherited: &[(String, OwnedFd)]) -> Result<Request> {
        let spec = self.subject.spec;
        let mut request = Request::new(self.image, &self.options, "restore.log")?;
        request.map_image_ids(spec);
        let options = &mut request.options;
        options.set_root(text(spec.rootfs()?)?);
        options.set_rst_sibling(true);
        options.set_evasive_devices(true);
        options.lsm_profile = self.options.lsm_profile.clone();
        options.lsm_mount_context = self.options.lsm_mount_context.clone();
        options.ext_mnt = mounts::for_restore(&self.outside.binds, spec, self.cgroup)?;
        options.cg_root = self.cgroup_roots()?;
        (options.inherit_fd).extend(inherited.iter().map(|(key, fd)| Inherit_fd {
            key: Some(key.clone()),
            fd: Some(fd.as_raw_fd()),
            ..Default::default()
        }));
        for kind in [Kind::Ipc, Kind::Uts, Kind::User, Kind::Time] {
            if let Some(path) = spec.namespace(kind).and_then(|it| it.path().as_ref()) {
                options.join_ns.push(Join_namespace {
                    ns: Some(name_of(kind).into()),
                    ns_file: Some(text(path)?),
                    ..Default::default()
                });
            }
        }
        Ok(request)
    }

    /// The image's cgroups go below the new container's.
    fn cgroup_roots(&self) -> Result<Vec<Cgroup_root>> {
        let each = self.cgroup.hierarchies().iter().map(|hierarchy| {
            let below = hierarchy.dir.strip_prefix(&hierarchy.mount);
            Ok(Cgroup_root {
                ctrl: Some(hierarchy.controllers.join(",")),
                path: Some(text(&Path::new("/").join(below.unwrap_or(&hierarchy.dir)))?),
                ..Default::default()
            })
        });
        each.collect()
    }

    /// What the restored processes inherit from CRIU, and the root as CRIU needs it.
    fn prepare_process(&self) -> Result<()> {
        let spec = self.subject.spec;
        match (!self.no_new_keyring).then(sys::new_session_keyring) {
            Some(Err(error)) if error.raw_os_error() != Some(libc::ENOSYS) => {
                return Err(error).action("create a session keyring");
            }
            _ => {}
        }
        // A CRIU that ignores cgroups makes no namespace for them either.
        if self.options.cgroups_mode == Some(CgroupsMode::Ignore)
            && spec.creates_namespace(Kind::Cgroup)
        {
            sys::unshare(Kind::Cgroup as u32).action("create a cgroup namespace")?;
        }
        // With mounts of its own, it leaves none on the host however it ends.
        sys::unshare(Kind::Mount as u32).action("create a mount namespace")?;
        mount_change("/", Propagation::DOWNSTREAM | Propagation::REC)
            .action("set the propagation of /")?;
        let rootfs = spec.rootfs()?;
        let bind = || {
            let stat = statx(CWD, rootfs, AtFlags::empty(), StatxFlags::empty())?;
            if stat.stx_attributes.contains(StatxAttributes::MOUNT_ROOT) {
                return Ok(());
            }
            mount_bind_recursive(rootfs, rootfs)
        };
        bind().with_action(|| format!("bind the rootfs {}", rootfs.display()))
    }
}

impl Restoring<'_> {
    pub fn pid(&self) -> Pid {
        self.child.pid()
    }

    /// Restores the rest, and leaves the cgroup frozen: nothing of the workload has run.
    pub fn finish(self) -> Result<Launched> {
        let (
            Restore {
                subject, cgroup, ..
            },
            pid,
        ) = (&self.restore, self.pid());
        cgroup.let_out(self.session.pid())?;
        cgroup.confine(subject.spec, pid)?;
        set_up_network(subject.spec, pid)?;
        subject.run_hooks(Stage::Prestart, Some(pid))?;
        subject.run_hooks(Stage::CreateRuntime, Some(pid))?;
        self.session.proceed()?;
        let terminal = self.follow().inspect_err(|_| {
            // Past a certain step CRIU would resume them, whatever it is told.
            let _ = cgroup.signal_all(libc::SIGKILL);
            cgroup.thaw_subtree();
        })?;
        // On cgroup v1, the modes full and strict put back the freezer's saved state.
        cgroup.freeze()?;
        let child = self.child;
        Ok(Launched { child, terminal })
    }

    fn follow(&self) -> Result<Option<OwnedFd>> {
        let (mut terminal, mut is_held) = (None, false);
        while let Some(step) = self.session.next_step()? {
            match step.name.as_str() {
                "orphan-pts-master" => terminal = step.descriptor,
                "pre-resume" => {
                    self.restore.cgroup.freeze()?;
                    self.check()?;
                    is_held = true;
                }
                _ => {}
            }
            self.session.proceed()?;
        }
        let unannounced = || Error::Refused("CRIU resumed the processes unannounced".into());
        is_held.then_some(terminal).ok_or_else(unannounced)
    }

    fn check(&self) -> Result<()> {
        let pids = self.restore.cgroup.pids()?;
        if !pids.contains(&self.pid().as_raw_pid()) {
            let reason = "CRIU put the processes outside the container's cgroup";
            return Err(Error::Refused(reason.into()));
        }
        let Some(confinement) = self.restore.required else {
            return Ok(());
        };
        let spec = self.restore.subject.spec;
        (pids.into_iter()).try_for_each(|pid| confined::check_threads(pid, spec, confinement))?;
        confined::check_mounts(self.pid(), &self.restore.outside.restrictions)
    }
}

/// An image has nothing of the network namespace but its sockets.
fn set_up_network(spec: &Spec, pid: Pid) -> Result<()> {
    if spec.namespace(Kind::Network).is_none() {
        return Ok(());
    }
    let is_new = spec.creates_namespace(Kind::Network);
    let users = (spec.creates_namespace(Kind::User)).then(|| Namespace::of(pid, Kind::User));
    let users = users.transpose()?.filter(|_| is_new);
    run_inside(&Namespace::of(pid, Kind::Network)?, || {
        users.as_ref().map(Namespace::join).transpose()?;
        if is_new {
            network::bring_up("lo", &[])?;
        }
        rootfs::write_sysctls(spec, |key| key.starts_with("net")).map(|()| None)
    })?;
    // A joined namespace has kept its devices.
    if is_new {
        network::move_devices(spec, pid)?;
    }
    Ok(())
}
