//! The folder of snapshots. Each is a folder, `NAME@TENANT`, that gets its name when it is whole and
//! loses it before it is removed. So users take no lock.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use oci_spec::runtime::Spec;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use runtier_container::Context;
use serde::Serialize;

use super::snapshot::{Snapshot, error};
use crate::model::{Config, Error, Result, annotations, check_snapshot_name, tenant_of};

/// Of one that is being written or removed. Its owner holds a lock on it.
const UNNAMED: &str = ".unnamed-";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub struct Store {
    dir: PathBuf,
    limit_mib: Option<u64>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Listed {
    pub name: String,
    pub tenant: String,
    /// RFC 3339. Absent, as the containers are, if it cannot be read.
    pub created: Option<String>,
    /// The IDs that they had.
    pub containers: Vec<String>,
    pub disk_bytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
}

pub fn tenant_for(spec: &Spec, config: &Config) -> Result<String> {
    tenant_of(spec, config)?.ok_or_else(|| Error::Annotation {
        key: annotations::SNAPSHOT.into(),
        reason: "a snapshot belongs to a tenant, and this container's is unknown: set `engine` in the configuration".into(),
    })
}

impl Store {
    pub fn of(config: &Config) -> Self {
        Self {
            dir: config.vm.snapshot_dir().into(),
            limit_mib: config.vm.max_snapshot_mib,
        }
    }

    pub(super) fn path(&self, tenant: &str, name: &str) -> Result<PathBuf> {
        check_snapshot_name(name).map_err(|it| error(name, it))?;
        Ok((self.dir).join(format!("{name}@{}", utf8_percent_encode(tenant, ESCAPED))))
    }

    /// Another tenant's is as good as absent.
    pub fn open(&self, tenant: &str, name: &str) -> Result<Snapshot> {
        let path = self.path(tenant, name)?;
        if !path.exists() {
            return Err(error(
                name,
                format_args!("the tenant {tenant:?} has none of that name"),
            ));
        }
        self.check_private()?;
        Snapshot::open(&path, name)
    }

    /// The tenant that has one of this name, which has to be `wanted` if that is given.
    pub fn owner_of(&self, name: &str, wanted: Option<&str>) -> Result<String> {
        let mut names = self.names()?;
        names.retain(|(own, tenant)| own == name && wanted.is_none_or(|it| it == tenant));
        let tenants: Vec<_> = names.into_iter().map(|(_, tenant)| tenant).collect();
        match &tenants[..] {
            [only] => Ok(only.clone()),
            [] => Err(error(name, "there is none of that name")),
            _ => Err(error(
                name,
                format_args!("choose with --tenant among {tenants:?}"),
            )),
        }
    }

    pub fn list(&self) -> Result<Vec<Listed>> {
        let describe = |(name, tenant): (String, String)| {
            let opened = self.open(&tenant, &name);
            let manifest = opened.as_ref().ok().map(|it| &it.manifest);
            let containers = manifest.iter().flat_map(|it| &it.containers);
            Ok(Listed {
                created: manifest.map(|it| it.created.clone()),
                containers: containers.map(|it| it.id.clone()).collect(),
                disk_bytes: bytes_in(&self.path(&tenant, &name)?),
                problem: opened.err().map(|it| it.to_string()),
                name,
                tenant,
            })
        };
        self.names()?.into_iter().map(describe).collect()
    }

    /// Sandboxes that run from it are not affected, and keep its memory file on the disk.
    pub fn delete(&self, tenant: &str, name: &str) -> Result<()> {
        let (path, _lock) = (self.path(tenant, name)?, self.lock()?);
        let remove =
            |unnamed| fs::rename(&path, &unnamed).and_then(|()| fs::remove_dir_all(unnamed));
        Ok(remove(self.unnamed()).with_action(|| format!("remove {}", path.display()))?)
    }

    /// Each with its tenant, in order. A mistyped folder must not show a stranger's files.
    fn names(&self) -> Result<Vec<(String, String)>> {
        let parse = |entry: PathBuf| {
            let (name, tenant) = entry.file_name()?.to_str()?.split_once('@')?;
            let tenant = percent_decode_str(tenant).decode_utf8().ok()?.into_owned();
            (self.path(&tenant, name).ok()? == entry).then(|| (name.to_owned(), tenant))
        };
        let mut names: Vec<_> = self.entries()?.into_iter().filter_map(parse).collect();
        names.sort();
        Ok(names)
    }

    fn entries(&self) -> Result<Vec<PathBuf>> {
        let listed = (self.dir.read_dir()).and_then(|all| all.map(|it| Ok(it?.path())).collect());
        match listed {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            other => Ok(other.with_action(|| format!("list {}", self.dir.display()))?),
        }
    }

    pub(super) fn unnamed(&self) -> PathBuf {
        let number = u64::from_ne_bytes(runtier_container::sys::random());
        self.dir.join(format!("{UNNAMED}{number:016x}"))
    }

    /// For adding or removing one. It first removes what killed commands have left.
    pub(super) fn lock(&self) -> Result<File> {
        let opened = (DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.dir))
        .and_then(|()| File::open(&self.dir))
        .and_then(|dir| dir.lock().map(|()| dir));
        let lock = opened.with_action(|| format!("lock {}", self.dir.display()))?;
        self.check_private()?;
        let is_unnamed = |it: &PathBuf| {
            it.file_name()
                .is_some_and(|it| it.as_encoded_bytes().starts_with(UNNAMED.as_bytes()))
        };
        for entry in self.entries()?.into_iter().filter(is_unnamed) {
            if File::open(&entry).is_ok_and(|it| it.try_lock().is_ok()) {
                let _ = fs::remove_dir_all(entry);
            }
        }
        Ok(lock)
    }

    /// Whoever can write a snapshot chooses the kernel and the files of other people's sandboxes.
    fn check_private(&self) -> Result<()> {
        let folder =
            (self.dir.metadata()).with_action(|| format!("open {}", self.dir.display()))?;
        if folder.uid() != 0 || folder.mode() & 0o022 != 0 {
            return Err(Error::file(
                &self.dir,
                "users other than root can write to it",
            ));
        }
        Ok(())
    }

    /// The bytes that the named ones take, and that all may, if an unnamed one takes `drafted`.
    pub(super) fn usage(&self, drafted: u64) -> Result<(u64, u64)> {
        let paths = self
            .names()?
            .into_iter()
            .map(|(name, tenant)| self.path(&tenant, &name));
        let used = paths
            .map(|path| Ok(bytes_in(&path?)))
            .sum::<Result<u64>>()?;
        let system = rustix::fs::statvfs(&self.dir).map_err(io::Error::from);
        let system = system.with_action(|| format!("open {}", self.dir.display()))?;
        let half =
            (system.f_bavail.saturating_mul(system.f_frsize)).saturating_add(used + drafted) / 2;
        Ok((
            used,
            self.limit_mib
                .map_or(half, |mib| mib.saturating_mul(1 << 20)),
        ))
    }

    pub(super) fn no_room(&self, name: &str, (used, limit): (u64, u64)) -> Error {
        let bound = match self.limit_mib {
            Some(_) => "as vm.max_snapshot_mib says",
            None => "half of the space that is free or theirs, unless vm.max_snapshot_mib is set",
        };
        let [used, limit] = [used, limit].map(|bytes| bytes >> 20);
        error(
            name,
            format_args!(
                "it does not fit: snapshots have {used} MiB already, and may have {limit} MiB together ({bound}); delete some"
            ),
        )
    }
}

pub(super) fn bytes_in(dir: &Path) -> u64 {
    let entries = dir.read_dir().into_iter().flatten().flatten();
    entries
        .flat_map(|it| it.metadata())
        .map(|it| it.blocks() * 512)
        .sum()
}
