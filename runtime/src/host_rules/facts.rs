//! What the rules need to know about the host. Gathering it changes nothing.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use oci_spec::runtime::{LinuxNamespaceType as Kind, Spec};
use runtier_container::cgroup::{Cgroup, Placement};
use runtier_container::namespaces::name_of;
use runtier_container::spec::SpecExt;
use runtier_container::spec::mount_options::MountOptions;
use runtier_container::{Confinement, Context, Result};
use rustix::process::{Resource, getrlimit};

use super::exposure::{ROOT_FIELD, View, source_field};
use super::guarded::{self, Guarded};
use super::mount_table::MountTable;
use crate::host::is_unprivileged;
use crate::model::Config;

/// The kinds that the rules care about.
pub const NAMESPACES: [Kind; 6] = [
    Kind::Pid,
    Kind::Ipc,
    Kind::Network,
    Kind::Uts,
    Kind::Mount,
    Kind::User,
];
/// The kernel numbers the namespaces that it starts with below this, and all later ones from it.
const FIRST_DYNAMIC_INODE: u64 = 0xf000_0000;

#[derive(Debug, Default)]
pub struct Facts {
    /// The kinds in which the container would be in the host's namespace.
    pub host_namespaces: Vec<Kind>,
    pub views: Vec<View>,
    pub guarded: Vec<Guarded>,
    pub host_mounts: MountTable,
    /// The runtime's own ceiling on processes, if the container can have no pids cgroup.
    pub nproc_without_cgroup: Option<u64>,
    pub has_landlock_scopes: bool,
    pub is_rootless: bool,
}

impl Facts {
    /// A path that does not exist gives no fact: it fails later, with the error that engines know.
    pub fn gather(
        spec: &Spec,
        id: &str,
        state_root: &Path,
        placement: Placement,
        config: &Config,
        secret_files: &[PathBuf],
    ) -> Result<Self> {
        let mut host_namespaces = Vec::new();
        for kind in NAMESPACES {
            let shared = match spec.namespace(kind).map(|entry| entry.path()) {
                None => true,
                Some(None) => false,
                Some(Some(path)) => is_host_namespace(path, kind)?,
            };
            host_namespaces.extend(shared.then_some(kind));
        }
        let host_mounts = MountTable::of("self")?;
        let nproc = || getrlimit(Resource::Nproc).maximum.unwrap_or(u64::MAX);
        Ok(Self {
            host_namespaces,
            views: views(spec, &host_mounts)?,
            guarded: guarded::locate(&host_mounts, state_root, config, secret_files)?,
            host_mounts,
            nproc_without_cgroup: lacks_pids_cgroup(spec, id, placement).then(nproc),
            has_landlock_scopes: Confinement::can_scope(),
            is_rootless: placement.rootless || is_unprivileged(),
        })
    }
}

/// Whether it is the runtime's own, that of process 1, or the kernel's first.
pub fn is_host_namespace(path: &Path, kind: Kind) -> Result<bool> {
    let name = name_of(kind);
    let identity = |path: &Path| path.metadata().map(|file| (file.dev(), file.ino()));
    let of = |process: &str| identity(Path::new(&format!("/proc/{process}/ns/{name}")));
    let asked = match identity(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
        other => other.with_action(|| format!("stat {}", path.display()))?,
    };
    let own = of("self").action("inspect the runtime's namespaces")?;
    let initial = asked.0 == own.0 && asked.1 < FIRST_DYNAMIC_INODE;
    let init = match of("1") {
        // What is hidden from the runtime cannot be named by it either.
        Err(error)
            if matches!(
                error.kind(),
                ErrorKind::NotFound | ErrorKind::PermissionDenied
            ) =>
        {
            None
        }
        other => Some(other.action("inspect the namespaces of process 1")?),
    };
    Ok(initial || asked == own || Some(asked) == init)
}

fn views(spec: &Spec, table: &MountTable) -> Result<Vec<View>> {
    let mut root = MountOptions {
        flags: libc::MS_BIND | libc::MS_REC,
        ..MountOptions::default()
    };
    if spec.root().as_ref().and_then(|root| root.readonly()) == Some(true) {
        root.attributes.set = libc::MOUNT_ATTR_RDONLY;
    }
    let mut views = views_of(ROOT_FIELD, spec.rootfs()?, &root, table)?;
    for (index, mount) in spec.mount_list().iter().enumerate() {
        let options = MountOptions::of(mount);
        if let Some(source) = mount.source().as_ref().filter(|_| options.is_bind()) {
            views.extend(views_of(&source_field(index), source, &options, table)?);
        }
    }
    Ok(views)
}

fn views_of(
    field: &str,
    source: &Path,
    options: &MountOptions,
    table: &MountTable,
) -> Result<Vec<View>> {
    let Some((top, inode)) = table.find(source)? else {
        return Ok(Vec::new());
    };
    let mut views = vec![View {
        field: field.to_owned(),
        place: top.place.clone(),
        inode: Some(inode),
        kind: top.kind.clone(),
        writable: is_writable(options),
    }];
    if options.is_recursive() {
        // `ro` stops at the top mount, and only `rro` and `rrw` reach these.
        let change = options.recursive_attributes;
        views.extend(table.below(&top).into_iter().map(|mount| View {
            field: field.to_owned(),
            place: mount.place.clone(),
            inode: None,
            kind: mount.kind.clone(),
            writable: change.set & libc::MOUNT_ATTR_RDONLY == 0
                && (mount.writable || change.clear & libc::MOUNT_ATTR_RDONLY != 0),
        }));
    }
    Ok(views)
}

/// `rrw` is applied last, and undoes `ro`.
pub fn is_writable(options: &MountOptions) -> bool {
    !options.is_read_only() || options.recursive_attributes.clear & libc::MOUNT_ATTR_RDONLY != 0
}

/// Only a rootless container may go without. For any other, a missing controller fails the limit.
fn lacks_pids_cgroup(spec: &Spec, id: &str, placement: Placement) -> bool {
    let offers_pids = |dir: &Path| {
        let read = |dir: &Path| std::fs::read_to_string(dir.join("cgroup.controllers")).ok();
        let nearest = dir.ancestors().find_map(read).unwrap_or_default();
        nearest.split_whitespace().any(|name| name == "pids")
    };
    placement.rootless
        && Cgroup::plan(spec, id, placement).is_ok_and(|cgroup| match cgroup.dir("pids") {
            Some(dir) => cgroup.is_unified() && !offers_pids(dir),
            None => true,
        })
}
