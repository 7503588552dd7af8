//! A snapshot that is being written. It has no name until it is whole and on the disk.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use runtier_audit::sha256;
use runtier_container::Context;
use runtier_vmm::checksum;
use rustix::fs::{fstatfs, fstatvfs};

use super::manifest::{FILE, Manifest, Part, SUM_FILE};
use super::snapshot::error;
use super::store::{Store, bytes_in};
use crate::host::large_files::create_private;
use crate::model::{Error, Result};

/// Dropping it removes it.
pub struct Draft<'a> {
    store: &'a Store,
    dir: PathBuf,
    lock: File,
    /// For messages.
    pub(super) name: String,
}

impl Store {
    pub fn draft(&self, tenant: &str, name: &str) -> Result<Draft<'_>> {
        self.vacant(tenant, name)?;
        self.nameless_draft(name)
    }

    pub(super) fn nameless_draft(&self, name: &str) -> Result<Draft<'_>> {
        let (_lock, dir) = (self.lock()?, self.unnamed());
        let made = (DirBuilder::new().mode(0o700).create(&dir)).and_then(|()| File::open(&dir));
        let lock = made.and_then(|it| it.lock().map(|()| it));
        Ok(Draft {
            store: self,
            lock: (lock.with_action(|| format!("create {}", dir.display())))
                .map_err(|it| error(name, it))?,
            dir,
            name: name.into(),
        })
    }

    fn vacant(&self, tenant: &str, name: &str) -> Result<PathBuf> {
        let path = self.path(tenant, name)?;
        if path.exists() {
            return Err(error(
                name,
                format_args!("the tenant {tenant:?} has one of that name already"),
            ));
        }
        Ok(path)
    }
}

impl Draft<'_> {
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn is_in_memory(&self) -> bool {
        fstatfs(&self.lock).is_ok_and(|system| system.f_type == libc::TMPFS_MAGIC)
    }

    /// The bytes that it may take in all.
    pub fn room(&self) -> Result<u64> {
        let (used, limit) = self.store.usage(bytes_in(&self.dir))?;
        Ok(limit.saturating_sub(used))
    }

    pub fn free_space(&self) -> u64 {
        fstatvfs(&self.lock).map_or(u64::MAX, |it| it.f_bavail.saturating_mul(it.f_frsize))
    }

    pub fn create(&self, part: Part) -> io::Result<File> {
        create_private(&self.dir.join(part.name()))
    }

    /// Names the snapshot, and the bound if it was that.
    pub fn explain(&self, failure: Error) -> Error {
        let is_past_room = matches!(&failure, Error::Container(runtier_container::Error::System { cause, .. })
            if cause.kind() == ErrorKind::QuotaExceeded && cause.raw_os_error().is_none());
        match (failure, self.store.usage(bytes_in(&self.dir))) {
            (_, Ok(usage)) if is_past_room => self.store.no_room(&self.name, usage),
            (named @ Error::Snapshot { .. }, _) => named,
            (other, _) => error(&self.name, other),
        }
    }

    /// Adds the checksums and the manifest to the files that are there.
    pub fn publish(self, mut manifest: Manifest) -> Result<()> {
        let write = |manifest: &mut Manifest| {
            for entry in self.dir.read_dir()? {
                let (name, file) =
                    entry.and_then(|it| Ok((it.file_name(), File::open(it.path())?)))?;
                file.sync_all()?;
                manifest
                    .checksums
                    .insert(name.to_string_lossy().into(), checksum(file)?);
            }
            let json = serde_json::to_vec_pretty(manifest)?;
            for (name, bytes) in [(FILE, &json[..]), (SUM_FILE, sha256(&json).as_bytes())] {
                let mut file = create_private(&self.dir.join(name))?;
                file.write_all(bytes).and_then(|()| file.sync_all())?;
            }
            self.lock.sync_all()
        };
        (write(&mut manifest).action("write it")).map_err(|it| error(&self.name, it))?;

        let store = self.store.lock()?;
        let path = self.store.vacant(&manifest.tenant, &manifest.name)?;
        let size = bytes_in(&self.dir);
        let usage @ (used, limit) = self.store.usage(size)?;
        if used + size > limit {
            return Err(self.store.no_room(&manifest.name, usage));
        }
        let named = fs::rename(&self.dir, &path).and_then(|()| store.sync_all());
        Ok(named.with_action(|| format!("create {}", path.display()))?)
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.dir);
    }
}
