//! Saving a running container.

use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use oci_spec::runtime::Spec;
use rust_criu::rust_criu_protobuf::rpc::{
    Criu_network_lock_method, Criu_page_server_info, Criu_req_type,
};
use rustix::fs::{OFlags, fcntl_getfl};
use rustix::process::Pid;

use super::request::{Request, external_namespaces, text};
use super::session::{Session, Start};
use super::{CgroupsMode, Criu, Options, Outside, confined, mounts, streams};
use crate::cgroup::Cgroup;
use crate::namespaces::name_of;
use crate::spec::SpecExt;
use crate::{Context, Error, Result, mountinfo, sys};

pub struct Dump<'a> {
    pub spec: &'a Spec,
    pub cgroup: &'a Cgroup,
    pub first: Pid,
    pub image: &'a Path,
    pub options: &'a Options,
    pub leave_running: bool,
}

impl Dump<'_> {
    /// `begin` runs before the folder's images change, and gives a lock that CRIU holds too and that
    /// is returned. `commit` runs once they are complete, unless this is a pre-dump, and before the
    /// processes are killed. After any failure they run on.
    pub fn run<Lock: AsFd>(
        &self,
        criu: &Criu,
        begin: impl FnOnce() -> Result<Lock>,
        mut commit: impl FnMut(&Outside) -> Result<()>,
    ) -> Result<Lock> {
        let mut status = self.options.status_fd.map(take_status_fd).transpose()?;
        if self.options.lazy_pages {
            criu.require_lazy_pages()?;
        }
        let table = mountinfo::of(self.first)?;
        let mut outside = Outside {
            binds: mounts::find(self.spec, self.cgroup, self.first, &table)?,
            restrictions: confined::restrictions(&table),
            streams: streams::files(&self.pids()?, &table),
            has_cgroups: self.options.cgroups_mode != Some(CgroupsMode::Ignore),
        };
        let request = self.request(&outside)?;
        let lock = begin()?;
        let start = Start {
            log: Some(request.log.clone()),
            passed: vec![lock.as_fd()],
            ..Start::default()
        };
        let session = Session::start(criu, start)?;
        session.send(&request.message(if self.options.pre_dump {
            Criu_req_type::SINGLE_PRE_DUMP
        } else {
            Criu_req_type::DUMP
        }))?;
        while let Some(step) = session.next_step()? {
            match step.name.as_str() {
                "post-dump" => {
                    outside.streams.extend(streams::pipes(&self.pids()?));
                    commit(&outside)?;
                }
                // Its reader may have gone, which is no reason to fail.
                "status-ready" => drop(status.take().map(|fd| rustix::io::write(fd, &[0]))),
                _ => {}
            }
            session.proceed()?;
        }
        Ok(lock)
    }

    fn pids(&self) -> Result<Vec<i32>> {
        let first = self.first.as_raw_pid();
        let others = self.cgroup.pids()?.into_iter().filter(|pid| *pid != first);
        Ok([first].into_iter().chain(others).collect())
    }

    fn request(&self, outside: &Outside) -> Result<Request> {
        let given = self.options;
        let mut request = Request::new(self.image, given, "dump.log")?;
        let options = &mut request.options;
        options.set_pid(self.first.as_raw_pid());
        options.set_root(text(self.spec.rootfs()?)?);
        options.set_leave_running(self.leave_running);
        options.freeze_cgroup = self.cgroup.dir("freezer").map(text).transpose()?;
        options.ext_mnt = mounts::for_dump(&outside.binds)?;
        options.external.extend(outside.streams.keys().cloned());
        for (kind, _, key) in external_namespaces(self.spec) {
            let name = name_of(kind);
            let namespace = std::fs::metadata(format!("/proc/{}/ns/{name}", self.first))
                .with_action(|| format!("identify the {name} namespace"))?;
            (options.external).push(format!("{name}[{}]:{key}", namespace.ino()));
        }
        // The lock only protects connections. It takes iptables, and stays in a joined namespace.
        if !given.tcp_established {
            options.set_network_lock(Criu_network_lock_method::SKIP);
        }
        if let Some(parent) = &given.parent_path {
            check_parent(self.image, parent)?;
            options.set_parent_img(text(parent)?);
            options.set_track_mem(true);
        }
        let server = given.page_server.as_ref();
        options.ps = (server.map(|(address, port)| Criu_page_server_info {
            address: Some(address.clone()),
            port: Some((*port).into()),
            ..Default::default()
        }))
        .into();
        Ok(request)
    }
}

fn check_parent(image: &Path, parent: &Path) -> Result<()> {
    let problem = if parent.is_absolute() {
        "must be relative to the image's folder"
    } else if !image.join(parent).is_dir() {
        "is no folder, seen from the image's"
    } else if crate::namespaces::is_same(image, &image.join(parent)) {
        "is the image's own folder"
    } else {
        return Ok(());
    };
    Err(Error::Refused(format!(
        "--parent-path {parent:?} {problem}"
    )))
}

fn take_status_fd(number: i32) -> Result<OwnedFd> {
    let refusal = || Error::Refused(format!("--status-fd {number} is not open for writing"));
    if number < 3 || !sys::is_inherited(number) {
        return Err(refusal());
    }
    // SAFETY: it is open, and nothing in this process owns an inherited descriptor above the standard three.
    let fd = unsafe { OwnedFd::from_raw_fd(number) };
    let is_writable = fcntl_getfl(&fd).is_ok_and(|it| it.intersects(OFlags::WRONLY | OFlags::RDWR));
    is_writable.then_some(fd).ok_or_else(refusal)
}
