//! What containers bind from: the entries of the host's share, and shared memory.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::fs;
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};

use anyhow::{Context, Result};
use oci_spec::runtime::Spec;
use runtier_protocol::{NewContainer, SHARE};
use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};

#[derive(Default)]
pub struct Volumes(BTreeMap<PathBuf, Weak<Volume>>);

/// It stays mounted for as long as a container holds this.
pub struct Volume(PathBuf);

impl Volumes {
    /// Mounts all that a new container binds, and points its spec at the real names in the share.
    /// `enter` mounts an entry of the share.
    pub fn provide(
        &mut self,
        new: &NewContainer,
        spec: &mut Spec,
        enter: fn(&Path) -> Result<()>,
    ) -> Result<Vec<Rc<Volume>>> {
        self.0.retain(|_, volume| volume.strong_count() > 0);
        let mut held = Vec::new();
        for name in &new.sources {
            held.push(self.hold(&Path::new(SHARE).join(name), enter)?);
        }
        for (path, bytes) in &new.shared_memory {
            let options = format!("mode=1777,size={bytes}");
            let mount = |_: &Path| mount_new("shm", "tmpfs", path, &options);
            let volume = self.hold(path.as_ref(), mount)?;
            let mounts = spec.mounts_mut().iter_mut().flatten();
            for mount in mounts.filter(|it| it.source().as_deref() == Some(path.as_ref())) {
                mount.set_source(Some(volume.0.clone()));
            }
            held.push(volume);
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

    /// Later containers that name `path` get this volume.
    pub fn alias(&mut self, path: &str, volume: &Rc<Volume>) {
        self.0.insert(path.into(), Rc::downgrade(volume));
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

pub fn mount_new(source: &str, kind: &str, target: &str, options: &str) -> Result<()> {
    fs::create_dir_all(target)
        .and_then(|()| {
            Ok(mount(
                source,
                target,
                kind,
                MountFlags::empty(),
                &*CString::new(options)?,
            )?)
        })
        .with_context(|| format!("mount {kind} on {target}"))
}
