//! Which of the host's files a guest gets, and how its spec names them.

use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use oci_spec::runtime::{Linux, LinuxIdMapping, Mount, Spec};
use runtier_container::Context;
use runtier_container::rootfs::Node;
use runtier_container::spec::SpecExt;
use runtier_container::spec::mount_options::{MountOptions, Reach, propagation};
use runtier_protocol::{DISK, SHARE};
use rustix::fs::{major, minor, statfs};
use serde::{Deserialize, Serialize};

use super::devices;
use crate::host::kernel_files;
use crate::model::Tier;
use crate::model::guest_error::{Result, refuse};

/// File systems that need nothing from the host.
const MADE_IN_GUEST: [&str; 10] = [
    "binfmt_misc",
    "cgroup",
    "cgroup2",
    "devpts",
    "hugetlbfs",
    "mqueue",
    "proc",
    "ramfs",
    "sysfs",
    "tmpfs",
];
/// Where containers find the scratch disk.
const SCRATCH: &str = "/scratch";
const SHM: &str = "/dev/shm";
/// Holds the guest's stand-ins for the host's folders that are bound there.
const GUEST_SHM: &str = "/run/runtier-shm";
const DEFAULT_SHM_BYTES: u64 = 64 << 20;

/// A host file or tree, and all that the host enforces on it. The first is the root.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    pub path: PathBuf,
    pub node: Node,
    pub recursive: bool,
    pub read_only: bool,
    /// Whether the host's later mounts appear in it.
    pub follows_host: bool,
    /// With the working directory. Only the root has these: the guest cannot make them if it is read-only.
    pub mount_points: Vec<(PathBuf, Node)>,
    /// What the spec covers up or write-protects inside it. A guest's kernel could undo its own mounts.
    pub hidden: Vec<PathBuf>,
    pub protected: Vec<PathBuf>,
    pub id_map: Option<IdMap>,
}

/// The host maps the ids, and the guest sees the result as it sees any owner.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IdMap {
    pub users: Vec<LinuxIdMapping>,
    pub groups: Vec<LinuxIdMapping>,
    pub recursive: bool,
}

/// Points a bound /dev/shm at a tmpfs in the guest, which is the same one wherever the host's folder
/// is. Returns its path there, and its size.
pub fn keep_memory_in_guest(spec: &mut Spec) -> Result<Vec<(String, u64)>> {
    let mut kept = Vec::new();
    for mount in spec.mounts_mut().iter_mut().flatten() {
        let path = mount.source().clone().unwrap_or_default();
        if mount.destination() != SHM || !MountOptions::of(mount).is_bind() || !path.is_dir() {
            continue;
        }
        let action = || format!("error mounting {path:?} to rootfs at {SHM:?}");
        let (folder, system) = (
            path.metadata().with_action(action)?,
            statfs(&path).with_action(action)?,
        );
        let size = match system.f_type {
            libc::TMPFS_MAGIC => system.f_blocks * system.f_bsize.unsigned_abs(),
            _ => DEFAULT_SHM_BYTES,
        };
        let own = format!("{GUEST_SHM}/{}-{}", folder.dev(), folder.ino());
        mount.set_source(Some(own.clone().into()));
        kept.push((own, size));
    }
    Ok(kept)
}

/// Points the spec's root and binds into the share, and returns what belongs there.
pub fn relocate(tier: Tier, spec: &mut Spec, has_disk: bool) -> Result<Vec<Source>> {
    let root_propagation = spec.linux_field(Linux::rootfs_propagation);
    let root_propagation = root_propagation.and_then(|name| propagation(name));
    if root_propagation.is_some_and(|(flag, _)| flag == libc::MS_SHARED) {
        return refuse(
            tier,
            "mounts that propagate to the host (a shared rootfsPropagation)",
        );
    }
    let mut root = spec.root().clone().unwrap_or_default();
    let mut shared_root = Source::new(spec.rootfs()?, Node::Directory);
    shared_root.read_only = root.readonly() == Some(true);

    let mut mounts = spec.mount_list().to_vec();
    // The file server makes no device nodes.
    if mounts.iter().all(|mount| mount.destination() != "/dev") {
        mounts.insert(0, tmpfs("/dev", ["nosuid".into(), "mode=755".into()]));
    }
    let mut tree = Tree(vec![("/".into(), Some(shared_root))]);
    // First, so that the spec's own mounts may lie on it.
    let disk = has_disk.then(|| own_bind(DISK, SCRATCH, ["nodev".into()]));
    if let Some(disk) = &disk {
        tree.mount(disk, None, Node::Directory);
    }
    for mount in &mut mounts {
        let (source, node) = translate(tier, mount, spec)?;
        tree.mount(mount, source, node);
    }
    mounts.splice(..0, disk);
    if let Some((root, true, inner)) = tree.holder(spec.first_process()?.cwd()) {
        root.mount_points.push((inner, Node::Directory));
    }
    for path in spec.linux_list(Linux::readonly_paths) {
        tree.protect(Path::new(path));
    }
    for path in spec.linux_list(Linux::masked_paths) {
        tree.mask(Path::new(path));
    }

    // Equal sources are shared once, which makes them one file system in the guest.
    let mut sources = Vec::new();
    let mut paths = tree.0.into_iter().map(|(_, source)| {
        let source = source?;
        let known = sources.iter().position(|other| *other == source);
        let index = known.unwrap_or(sources.len());
        sources.extend(known.is_none().then_some(source));
        Some(Path::new(SHARE).join(index.to_string()))
    });
    root.set_path(paths.next().flatten().expect("the root is shared"));
    for (mount, path) in mounts.iter_mut().zip(paths) {
        if path.is_some() {
            mount.set_source(path);
        }
    }
    spec.set_root(Some(root)).set_mounts(Some(mounts));
    Ok(sources)
}

impl Source {
    fn new(path: &Path, node: Node) -> Self {
        Self {
            path: path.to_owned(),
            node,
            recursive: true,
            read_only: false,
            follows_host: false,
            mount_points: Vec::new(),
            hidden: Vec::new(),
            protected: Vec::new(),
            id_map: None,
        }
    }
}

/// The host's part of a mount, if it has one, and the kind of mount point that it needs.
fn translate(tier: Tier, mount: &mut Mount, spec: &Spec) -> Result<(Option<Source>, Node)> {
    let (options, at) = (MountOptions::of(mount), mount.destination().clone());
    if !options.is_bind() {
        let kind = mount.typ().as_deref().unwrap_or_default();
        if !MADE_IN_GUEST.contains(&kind) {
            return refuse(tier, format!("a mount of type {kind:?} at {at:?}"));
        }
        return Ok((None, Node::Directory));
    }
    let asks_for = |wanted| options.propagation.iter().any(|(flag, _)| *flag == wanted);
    let id_map = options.idmap.map(|reach| take_id_map(mount, reach, spec));
    if options.flags & libc::MS_REMOUNT != 0 {
        return refuse(tier, format!("the remount of {at:?}"));
    }
    if asks_for(libc::MS_SHARED) {
        return refuse(tier, format!("shared propagation to the host at {at:?}"));
    }
    let path = mount.source().clone().unwrap_or_default();
    let action = || format!("error mounting {path:?} to rootfs at {at:?}");
    if at == Path::new(SHM) && path.starts_with(GUEST_SHM) {
        return Ok((None, Node::Directory));
    }
    let file = path.metadata().with_action(action)?;
    let system = statfs(&path).with_action(action)?;
    let kind = file.file_type();
    if kind.is_char_device()
        && let Some(own) = devices::guests_own(major(file.rdev()).into(), minor(file.rdev()).into())
    {
        mount.set_source(Some(own.into()));
        return Ok((None, Node::File));
    }
    let node = match () {
        () if kernel_files::is_magic(system.f_type) => Err("kernel files"),
        () if at == Path::new("/dev") || path == Path::new("/dev") => Err("devices"),
        () if kind.is_dir() => Ok(Node::Directory),
        () if kind.is_file() => Ok(Node::File),
        () if kind.is_socket() => Err("socket"),
        () if kind.is_fifo() => Err("FIFO"),
        () => Err("device"),
    };
    let node =
        node.or_else(|what| refuse(tier, format!("the host's {what} {path:?} at {at:?}")))?;
    let source = Source {
        recursive: options.is_recursive(),
        read_only: options.is_read_only(),
        follows_host: asks_for(libc::MS_SLAVE),
        id_map,
        ..Source::new(&path, node)
    };
    Ok((Some(source), node))
}

/// A mount without maps of its own has the container's.
fn take_id_map(mount: &mut Mount, reach: Reach, spec: &Spec) -> IdMap {
    let either =
        |own: &Option<Vec<_>>, containers: &[_]| own.as_deref().unwrap_or(containers).into();
    let map = IdMap {
        users: either(mount.uid_mappings(), spec.linux_list(Linux::uid_mappings)),
        groups: either(mount.gid_mappings(), spec.linux_list(Linux::gid_mappings)),
        recursive: reach == Reach::Tree,
    };
    let mut options = mount.options().clone().unwrap_or_default();
    options.retain(|option| option != "idmap" && option != "ridmap");
    mount.set_options(Some(options));
    mount.set_uid_mappings(None).set_gid_mappings(None);
    map
}

fn tmpfs(destination: &str, options: impl IntoIterator<Item = String>) -> Mount {
    let mut mount = Mount::default();
    mount
        .set_destination(destination.into())
        .set_typ(Some("tmpfs".into()))
        .set_source(Some("tmpfs".into()))
        .set_options(Some(options.into_iter().collect()));
    mount
}

/// A bind of something that the agent has.
fn own_bind(source: &str, at: &str, options: impl IntoIterator<Item = String>) -> Mount {
    let mut mount = tmpfs(at, options.into_iter().chain(["bind".into()]));
    mount.set_typ(Some("bind".into()));
    mount.set_source(Some(source.into()));
    mount
}

/// The container's mounts in order, from the root on: each destination, with its source if shared.
struct Tree(Vec<(PathBuf, Option<Source>)>);

impl Tree {
    /// The source that `path` lies strictly inside, whether that is the root, and the path within.
    fn holder(&mut self, path: &Path) -> Option<(&mut Source, bool, PathBuf)> {
        let index = self.0.iter().rposition(|(at, _)| path.starts_with(at))?;
        let (at, source) = &mut self.0[index];
        let inner = path.strip_prefix(&*at).ok().filter(|_| path != at)?;
        Some((source.as_mut()?, index == 0, inner.to_owned()))
    }

    fn mount(&mut self, mount: &Mount, source: Option<Source>, node: Node) {
        let copies_up = MountOptions::of(mount).copy_up;
        match self.holder(mount.destination()) {
            Some((root, true, inner)) => root.mount_points.push((inner, node)),
            Some((volume, false, inner)) if copies_up => volume.protected.push(inner),
            Some((volume, false, inner)) => volume.hidden.push(inner),
            None => {}
        }
        self.0.push((mount.destination().clone(), source));
    }

    fn protect(&mut self, path: &Path) {
        if let Some((source, _, inner)) = self.holder(path) {
            source.protected.push(inner);
        }
        let below = self.0.iter_mut().filter(|(at, _)| at.starts_with(path));
        for source in below.filter_map(|(_, source)| source.as_mut()) {
            source.read_only = true;
        }
    }

    fn mask(&mut self, path: &Path) {
        // The guest could not reach its mount points under a cover.
        if self.0.iter().any(|(at, _)| at.starts_with(path)) {
            self.protect(path);
        } else if let Some((source, _, inner)) = self.holder(path) {
            source.hidden.push(inner);
        }
    }
}
