//! What containers bind from: the host's share, the scratch disk, and shared memory.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};

use anyhow::{Context, Result, ensure};
use oci_spec::runtime::Spec;
use runtier_protocol::{DISK, NewContainer, SHARE, SHARE_TAG};
use rustix::fs::{Mode, OFlags, chmod, open};
use rustix::io::Errno;
use rustix::mount::{UnmountFlags, unmount};

use crate::system::mount_new;

const CATCH_UP: &str = "/sys/module/fuse/parameters/catch_up";
const DISK_DEVICE: &str = "/dev/vda";

#[derive(Default)]
pub struct Volumes(BTreeMap<PathBuf, Weak<Volume>>);

/// It stays mounted for as long as a container holds this.
pub struct Volume(PathBuf);

impl Volumes {
    /// Mounts all that a new container binds, and points its spec at the real names in the share.
    pub fn provide(&mut self, new: &NewContainer, spec: &mut Spec) -> Result<Vec<Rc<Volume>>> {
        if !Path::new(SHARE).exists() {
            mount_devices()?;
        }
        self.0.retain(|_, volume| volume.strong_count() > 0);
        let mut held = Vec::new();
        for name in &new.sources {
            held.push(self.hold(&Path::new(SHARE).join(name), enter)?);
        }
        for (path, bytes) in &new.shared_memory {
            let options = format!("mode=1777,size={bytes}");
            let mount = |_: &Path| mount_new("shm", "tmpfs", path, &options);
            held.push(self.hold(path.as_ref(), mount)?);
        }

        let renamed = |path: &Path| {
            let index: usize = path.strip_prefix(SHARE).ok()?.to_str()?.parse().ok()?;
            Some(Path::new(SHARE).join(new.sources.get(index)?))
        };
        if let Some(root) = spec.root_mut() {
            root.set_path(renamed(root.path()).context("the root is not in the share")?);
        }
        for mount in spec.mounts_mut().iter_mut().flatten() {
            if let Some(source) = mount.source().as_deref().and_then(renamed) {
                mount.set_source(Some(source));
            }
        }
        Ok(held)
    }

    fn hold(&mut self, path: &Path, mount: impl FnOnce(&Path) -> Result<()>) -> Result<Rc<Volume>> {
        if let Some(volume) = self.0.get(path).and_then(Weak::upgrade) {
            return Ok(volume);
        }
        mount(path)?;
        let volume = Rc::new(Volume(path.to_owned()));
        self.0.insert(path.to_owned(), Rc::downgrade(&volume));
        Ok(volume)
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        // A single file has no mount. For the others, this is what frees the host's.
        let _ = unmount(&self.0, UnmountFlags::DETACH);
    }
}

/// Has `guest-kernel/share` follow the host's clock and files, once there is a share.
pub fn catch_up() -> Result<()> {
    if !Path::new(SHARE).exists() {
        return Ok(());
    }
    ensure!(
        Path::new(CATCH_UP).exists(),
        "the guest's kernel lacks runtier's additions: use the one from this release"
    );
    fs::write(CATCH_UP, "1").context("follow the host's files")
}

fn mount_devices() -> Result<()> {
    mount_new(SHARE_TAG, "virtiofs", SHARE, "")?;
    catch_up()?;
    if Path::new(DISK_DEVICE).exists() {
        // Freed blocks go back to the host, and the inode tables are holes that need no zeroing.
        mount_new(DISK_DEVICE, "ext4", DISK, "discard,noinit_itable")?;
        let _ = fs::remove_dir(Path::new(DISK).join("lost+found"));
        chmod(DISK, Mode::from_raw_mode(0o1777)).context("open the scratch disk to all")?;
    }
    Ok(())
}

/// Entering a folder of the share mounts it. Done in each container's namespace instead, that would
/// give each a superblock of its own, with separate locks, sockets and cached pages.
fn enter(path: &Path) -> Result<()> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    match open(path, flags, Mode::empty()) {
        Ok(_) | Err(Errno::NOTDIR) => Ok(()),
        Err(errno) => Err(errno).with_context(|| format!("open {}", path.display())),
    }
}
