//! What a container will find at a path, in its root or in a bind.
//!
//! All of it is hostile: its links stay inside it, and its devices are not opened.

use std::fs::File;
use std::io::Read;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use oci_spec::runtime::{Mount, Spec};
use runtier_container::rootfs::Root;
use runtier_container::spec::SpecExt;
use runtier_container::spec::mount_options::MountOptions;

pub const MAX_FILE: u64 = 4 << 20;

pub struct Image<'a> {
    root: Option<(Root, PathBuf)>,
    mounts: Vec<&'a Mount>,
}

pub struct Found {
    /// In the container. In its root, that is without links.
    pub path: PathBuf,
    /// `O_PATH`.
    pub file: File,
    pub is_in_root: bool,
}

impl<'a> Image<'a> {
    pub fn of(spec: &'a Spec) -> Self {
        let top = spec.rootfs().ok().and_then(|path| path.canonicalize().ok());
        Self {
            root: top.and_then(|top| Some((Root::open(&top).ok()?, top))),
            mounts: spec.mount_list().iter().collect(),
        }
    }

    /// As it would be without the runtime's own mounts, which come from this folder.
    pub fn without(mut self, dir: &Path) -> Self {
        (self.mounts).retain(|it| {
            !it.source()
                .as_ref()
                .is_some_and(|from| from.starts_with(dir))
        });
        self
    }

    pub fn find(&self, path: &Path) -> Option<Found> {
        if let Some(mount) = self.mount_over(path) {
            return in_mount(mount, path);
        }
        let (root, top) = self.root.as_ref()?;
        let file = File::from(root.find(path).ok()?);
        let path = Path::new("/").join(name_of(&file).read_link().ok()?.strip_prefix(top).ok()?);
        match self.mount_over(&path) {
            Some(mount) => in_mount(mount, &path),
            None => Some(Found {
                path,
                file,
                is_in_root: true,
            }),
        }
    }

    pub fn read(&self, path: &Path) -> Option<Vec<u8>> {
        read(&self.find(path)?.file)
    }

    /// The first few entries of a folder, in order.
    pub fn list(&self, path: &Path) -> Vec<PathBuf> {
        let entries = self
            .find(path)
            .and_then(|it| name_of(&it.file).read_dir().ok());
        let entries = entries.into_iter().flatten().flatten().take(32);
        let mut paths: Vec<_> = entries.map(|it| path.join(it.file_name())).collect();
        paths.sort();
        paths
    }

    fn mount_over(&self, path: &Path) -> Option<&'a Mount> {
        let mut mounts = self.mounts.iter().rev().copied();
        mounts.find(|mount| path.starts_with(Path::new("/").join(mount.destination())))
    }
}

fn in_mount(mount: &Mount, path: &Path) -> Option<Found> {
    let source = (mount.source().as_ref()).filter(|_| MountOptions::of(mount).is_bind())?;
    let below = path
        .strip_prefix(Path::new("/").join(mount.destination()))
        .ok()?;
    let file = if below.as_os_str().is_empty() {
        let flags = rustix::fs::OFlags::PATH | rustix::fs::OFlags::CLOEXEC;
        rustix::fs::open(source, flags, rustix::fs::Mode::empty()).ok()?
    } else {
        Root::open(source).ok()?.find(below).ok()?
    };
    Some(Found {
        path: path.into(),
        file: file.into(),
        is_in_root: false,
    })
}

/// A path that leads to this very file.
pub fn name_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

pub fn is_readable(file: &File) -> bool {
    (file.metadata()).is_ok_and(|it| it.is_file() && it.len() <= MAX_FILE)
}

pub fn read(file: &File) -> Option<Vec<u8>> {
    let opened = is_readable(file).then(|| File::open(name_of(file)).ok())??;
    let mut bytes = Vec::with_capacity(opened.metadata().ok()?.len().min(MAX_FILE) as usize);
    opened.take(MAX_FILE).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}
