//! Where a file really is, whatever links and bind mounts lead to it.

use std::collections::HashMap;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use runtier_container::{Context, Error, Result, mountinfo};
use rustix::fs::{AtFlags, Mode, OFlags, StatxFlags, major, minor, open, stat, statx};
use rustix::io::Errno;

/// A file system, and the one path that a file has from the top of that file system.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    pub device: String,
    pub path: PathBuf,
}

impl Place {
    /// Whether `other` is this place or lies below it.
    pub fn contains(&self, other: &Self) -> bool {
        self.device == other.device && other.path.starts_with(&self.path)
    }
}

/// The device's numbers and the inode's, which every hard link shares.
pub type Inode = (u32, u32, u64);

/// A mount, or what a bind of a part of it would be.
#[derive(Clone, Debug)]
pub struct Mounted {
    id: u64,
    parent: u64,
    pub point: PathBuf,
    pub place: Place,
    pub kind: String,
    pub writable: bool,
}

#[derive(Debug, Default)]
pub struct MountTable {
    /// By their points, so that those below a path are together.
    pub mounts: Vec<Mounted>,
    indexes: HashMap<u64, usize>,
}

impl MountTable {
    /// The mounts that `process`, a pid or "self", can see.
    pub fn of(process: impl std::fmt::Display) -> Result<Self> {
        // Where the runtime is itself in a container, a plain tmpfs holds the host's devices.
        let device_of = |path: &str| {
            stat(path)
                .ok()
                .map(|stat| format!("{}:{}", major(stat.st_dev), minor(stat.st_dev)))
        };
        let nodes = device_of("/dev").filter(|device| Some(device) != device_of("/").as_ref());
        let mounts = mountinfo::of(process)?.into_iter().map(|mount| Mounted {
            id: mount.id,
            parent: mount.parent,
            point: mount.point,
            kind: if nodes.as_ref() == Some(&mount.device) {
                "devtmpfs".into()
            } else {
                mount.kind
            },
            place: Place {
                device: mount.device,
                path: mount.root,
            },
            writable: mount.writable,
        });
        let mut mounts: Vec<_> = mounts.collect();
        mounts.sort_by(|one, other| one.point.cmp(&other.point));
        let indexes = (mounts.iter().enumerate()).map(|(index, mount)| (mount.id, index));
        let indexes = indexes.collect();
        Ok(Self { mounts, indexes })
    }

    /// What a bind of `path` would mount, or `None` if there is no such file.
    pub fn find(&self, path: &Path) -> Result<Option<(Mounted, Inode)>> {
        match open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()) {
            Err(Errno::NOENT | Errno::NOTDIR) => Ok(None),
            file => {
                let file = file.with_action(|| format!("stat {}", path.display()))?;
                self.locate(&file, path).map(Some)
            }
        }
    }

    fn locate(&self, file: &OwnedFd, name: &Path) -> Result<(Mounted, Inode)> {
        let action = || format!("locate {}", name.display());
        let wanted = StatxFlags::INO | StatxFlags::MNT_ID;
        let stat = statx(file, "", AtFlags::EMPTY_PATH, wanted).with_action(action)?;
        let real = std::fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()));
        let point = real.with_action(action)?;
        let found = self
            .indexes
            .get(&stat.stx_mnt_id)
            .map(|at| &self.mounts[*at]);
        let found = found.and_then(|mount| Some((mount, point.strip_prefix(&mount.point).ok()?)));
        let Some((mount, below)) = found else {
            return Err(Error::Refused(format!(
                "{name:?} is on no mount of the runtime's namespace"
            )));
        };
        let mut mount = mount.clone();
        mount.place.path.extend(below);
        mount.point = point;
        let inode = (stat.stx_dev_major, stat.stx_dev_minor, stat.stx_ino);
        Ok((mount, inode))
    }

    /// The mounts that a recursive bind of `top` takes along.
    pub fn below(&self, top: &Mounted) -> Vec<&Mounted> {
        let first = self.mounts.partition_point(|mount| mount.point < top.point);
        let inside = self.mounts[first..]
            .iter()
            .take_while(|it| it.point.starts_with(&top.point));
        let mut children: HashMap<_, Vec<_>> = HashMap::new();
        for mount in inside.filter(|mount| mount.id != top.id) {
            children.entry(mount.parent).or_default().push(mount);
        }
        let (mut found, mut parents) = (Vec::new(), vec![top.id]);
        while let Some(parent) = parents.pop() {
            for child in children.remove(&parent).unwrap_or_default() {
                parents.push(child.id);
                found.push(child);
            }
        }
        found
    }
}
