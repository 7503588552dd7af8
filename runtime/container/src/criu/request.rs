//! What a dump and a restore ask of CRIU alike.

use std::fs::{DirBuilder, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use oci_spec::runtime::{Linux, LinuxIdMappingBuilder, LinuxNamespaceType as Kind, Spec};
use rust_criu::rust_criu_protobuf::rpc::{Criu_cg_mode, Criu_opts, Criu_req, Criu_req_type};
use rustix::fs::{Mode, fchmod, fstat};
use rustix::process::Pid;

use super::{CgroupsMode, Options};
use crate::namespaces::{name_of, with_maps};
use crate::rootfs::clone_tree;
use crate::spec::SpecExt;
use crate::sys::MountChange;
use crate::{Context, Error, Result};

/// Engines and operators already keep CRIU's settings for containers here.
const USUAL_CONFIG: &str = "/etc/criu/runc.conf";
const DEBUG_LOG: i32 = 4;

pub struct Request {
    pub options: Criu_opts,
    pub log: PathBuf,
    /// CRIU opens them through our /proc/PID/fd.
    folders: [File; 2],
}

impl Request {
    pub fn new(image: &Path, given: &Options, log_name: &str) -> Result<Self> {
        let work = given.work_path.as_deref().unwrap_or(image);
        let folders = [make_folder(image)?, make_folder(work)?];
        let config = given.config_file.as_deref();
        let config = text(config.unwrap_or(USUAL_CONFIG.as_ref()))?;
        let mode = match given.cgroups_mode {
            None | Some(CgroupsMode::Soft) => Criu_cg_mode::SOFT,
            Some(CgroupsMode::Ignore) => Criu_cg_mode::IGNORE,
            Some(CgroupsMode::Full) => Criu_cg_mode::FULL,
            Some(CgroupsMode::Strict) => Criu_cg_mode::STRICT,
        };
        let options = Criu_opts {
            images_dir_fd: Some(folders[0].as_raw_fd()),
            work_dir_fd: Some(folders[1].as_raw_fd()),
            log_file: Some(log_name.into()),
            log_level: Some(DEBUG_LOG),
            config_file: Some(config).filter(|it| !it.is_empty()),
            notify_scripts: Some(true),
            orphan_pts_master: Some(true),
            // Interfaces, routes and firewalls are the engine's to make, or the policy's.
            empty_ns: Some(Kind::Network as u32),
            manage_cgroups_mode: Some(mode.into()),
            tcp_established: Some(given.tcp_established),
            tcp_skip_in_flight: Some(given.tcp_skip_in_flight),
            ext_unix_sk: Some(given.ext_unix_sk),
            shell_job: Some(given.shell_job),
            file_locks: Some(given.file_locks),
            link_remap: Some(given.link_remap),
            auto_dedup: Some(given.auto_dedup),
            lazy_pages: Some(given.lazy_pages),
            ..Default::default()
        };
        Ok(Self {
            options,
            log: std::path::absolute(work.join(log_name)).action("find the work folder")?,
            folders,
        })
    }

    /// CRIU mounts things in its work folder, which it can do only in its own mount namespace.
    pub fn open_work_folder_as(&mut self, criu: Pid) -> Result<()> {
        let work = self.log.parent().unwrap_or(&self.log);
        let folder = (work.canonicalize())
            .and_then(|path| File::open(format!("/proc/{criu}/root{}", path.display())))
            .with_action(|| format!("open the folder {}", work.display()))?;
        self.options.work_dir_fd = Some(folder.as_raw_fd());
        self.folders[1] = folder;
        Ok(())
    }

    /// In a user namespace CRIU reads some images as the host's root, and others as the container's.
    /// It gets a view in which the latter has root's group, so that the folder stays private. Where
    /// the file system has no such views, the folder's mode decides.
    pub fn map_image_ids(&mut self, spec: &Spec) {
        let (groups, folder) = (spec.linux_list(Linux::gid_mappings), &self.folders[0]);
        if groups.is_empty() {
            return;
        }
        let view = || {
            let stat = fstat(folder).ok().filter(|it| it.st_gid == 0)?;
            let _ = fchmod(folder, Mode::from_raw_mode(stat.st_mode) | Mode::XGRP);
            let root = LinuxIdMappingBuilder::default().size(1_u32).build().ok()?;
            let maps = with_maps(&[root], groups).ok()?;
            let tree = clone_tree(folder, "", false).ok()?;
            MountChange::mapping_ids(&maps).apply(&tree, false).ok()?;
            Some(File::from(tree))
        };
        if let Some(view) = view() {
            self.options.images_dir_fd = Some(view.as_raw_fd());
            self.folders[0] = view;
        }
    }

    pub fn message(&self, kind: Criu_req_type) -> Criu_req {
        Criu_req {
            type_: Some(kind.into()),
            opts: Some(self.options.clone()).into(),
            ..Default::default()
        }
    }
}

fn make_folder(path: &Path) -> Result<File> {
    (DirBuilder::new().recursive(true).mode(0o700).create(path))
        .and_then(|()| File::open(path))
        .with_action(|| format!("open the folder {}", path.display()))
}

pub fn text(path: &Path) -> Result<String> {
    (path.to_str().map(str::to_owned))
        .ok_or_else(|| Error::Refused(format!("CRIU cannot be told of {path:?}: it is not UTF-8")))
}

/// The namespaces that the spec joins and that CRIU leaves out of an image, with their names there.
pub fn external_namespaces(spec: &Spec) -> impl Iterator<Item = (Kind, &Path, String)> {
    [Kind::Network, Kind::Pid].into_iter().filter_map(|kind| {
        let path = spec.namespace(kind)?.path().as_deref()?;
        Some((kind, path, format!("joined-{}", name_of(kind))))
    })
}
