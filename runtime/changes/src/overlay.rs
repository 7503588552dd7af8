//! Finding the layers of a root that is an overlay.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use runtier_container::rootfs::clone_tree;
use runtier_container::sys::MountChange;
use runtier_container::{mountinfo, sys};
use rustix::fs::{AtFlags, CWD, StatxFlags, statx};
use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_change};

use crate::tree::Layers;

/// Those that decide how lower layers are read.
const READING_OPTIONS: [&str; 3] = ["metacopy=on", "redirect_dir=on", "userxattr"];
/// Any folder serves to mount on, in a namespace that nobody else sees.
const PLACE: &str = "/dev";

pub struct Overlay {
    upper: PathBuf,
    /// From the top down.
    pub lowers: Vec<PathBuf>,
    options: Vec<String>,
}

impl Overlay {
    /// `None` unless `root` is the top of an overlay whose layers can all be found.
    pub fn of(root: &Path) -> runtier_container::Result<Option<Self>> {
        let id = statx(CWD, root, AtFlags::empty(), StatxFlags::MNT_ID).map(|it| it.stx_mnt_id);
        let mounts = mountinfo::of("thread-self")?.into_iter();
        let mut found = mounts.filter(|it| Ok(it.id) == id && it.point == root);
        let is_whole =
            |it: &mountinfo::MountEntry| it.kind == "overlay" && it.root == Path::new("/");
        Ok(found.find(is_whole).and_then(|it| Self::parse(&it.options)))
    }

    fn parse(options: &str) -> Option<Self> {
        let values = |key: &'static str| {
            options
                .split(',')
                .filter_map(move |it| it.strip_prefix(key))
        };
        let upper = PathBuf::from(values("upperdir=").next()?);
        let lowers = values("lowerdir=").flat_map(|list| list.split(':'));
        let lowers = lowers.chain(values("lowerdir+=")).map(|lower| {
            // With many layers an engine names them from a folder that it has entered.
            let mut places = upper.ancestors().map(|base| base.join(lower));
            places.find(|it| !lower.is_empty() && is_lasting(it))
        });
        let lowers = lowers.collect::<Option<Vec<_>>>()?;
        let kept = options.split(',').filter(|it| READING_OPTIONS.contains(it));
        let is_plain = !options.contains("datadir+=") && !options.contains('\\');
        (is_plain && is_lasting(&upper) && !lowers.is_empty()).then(|| Self {
            options: kept.map(String::from).collect(),
            upper,
            lowers,
        })
    }

    pub fn open(&self) -> io::Result<Layers> {
        let image = match &self.lowers[..] {
            [only] => without_devices(only)?,
            _ => std::thread::scope(|scope| scope.spawn(|| self.mount_lowers()).join())
                .expect("a panic ends the process")?,
        };
        let upper = without_devices(&self.upper)?;
        Ok(Layers { upper, image })
    }

    /// It gives the calling thread a mount namespace of its own.
    fn mount_lowers(&self) -> io::Result<OwnedFd> {
        sys::unshare(libc::CLONE_NEWNS.cast_unsigned())?;
        mount_change(
            "/",
            MountPropagationFlags::PRIVATE | MountPropagationFlags::REC,
        )?;
        // By descriptor, since the options have to fit in a page.
        let lowers = self.lowers.iter().map(std::fs::File::open);
        let lowers = lowers.collect::<io::Result<Vec<_>>>()?;
        rustix::process::chdir("/proc/thread-self/fd")?;
        let names: Vec<_> = lowers.iter().map(|it| it.as_raw_fd().to_string()).collect();
        let options = [
            &self.options[..],
            &[format!("lowerdir={}", names.join(":"))],
        ]
        .concat();
        let options = CString::new(options.join(","))?;
        mount("runtier", PLACE, "overlay", MountFlags::RDONLY, &*options)?;
        without_devices(PLACE.as_ref())
    }
}

/// Through /proc, an engine has named its own descriptors.
fn is_lasting(folder: &Path) -> bool {
    folder.is_absolute() && !folder.starts_with("/proc") && folder.is_dir()
}

/// A mount of `folder` alone, on which no device can be opened.
pub fn without_devices(folder: &Path) -> io::Result<OwnedFd> {
    let mount = clone_tree(CWD, folder, false)?;
    (MountChange::setting(libc::MOUNT_ATTR_NODEV).apply(&mount, false)).map(|()| mount)
}
