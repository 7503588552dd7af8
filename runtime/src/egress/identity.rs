//! What a container keeps across restarts: its placeholders, and the policy that it was switched to.
//!
//! An engine restarts a container by deleting it and creating it again, so nothing in its folder
//! lasts. Each value here is the target of a link: that is made in one step, and takes no block
//! of a full disk.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};

use oci_spec::runtime::Spec;
use runtier_audit::sha256;
use runtier_container::Context;
use runtier_container::spec::SpecExt;
use runtier_container::sys::random;

use crate::host::is_unprivileged;
use crate::host::paths::IDENTITIES_DIR as DIR;
use crate::model::{Result, annotations};

/// containerd's and CRI-O's. A pod's new sandbox has another ID and bundle.
const POD_UIDS: [&str; 2] = ["io.kubernetes.cri.sandbox-uid", "io.kubernetes.pod.uid"];
const KEY: &str = "placeholder-key";

#[derive(Debug)]
pub struct Identity {
    name: String,
    /// A bundle that is changed to name another policy gets that one.
    asked: Option<String>,
}

impl Identity {
    pub fn of(id: &str, bundle: &Path, spec: &Spec) -> Self {
        let uid = |key| spec.annotation(key).filter(|uid| !uid.is_empty());
        let name = match POD_UIDS.map(uid) {
            // One is the tenant's, and may be another pod's.
            [Some(one), Some(other)] => format!("pods {one:?} {other:?}"),
            [Some(uid), None] | [None, Some(uid)] => format!("pod {uid}"),
            [None, None] => format!("container {id} {}", bundle.display()),
        };
        let asked = spec.annotation(annotations::POLICY).map(str::to_owned);
        Self { name, asked }
    }

    /// Derived from a key of the host's, so that no container leaves a file behind.
    pub fn placeholder(&self, variable: &str) -> Result<String> {
        let path = Path::new(DIR).join(KEY);
        let key = key(&path).with_action(|| format!("read or create {}", path.display()))?;
        let digest = sha256(format!("{key} {variable} {}", self.name).as_bytes());
        Ok(format!("runtier-{digest:.32}"))
    }

    pub fn switch_path(&self) -> PathBuf {
        let asked = self.asked.as_deref().unwrap_or_default();
        let digest = sha256(format!("{asked} {}", self.name).as_bytes());
        Path::new(DIR).join(format!("switch-{digest:.32}"))
    }

    /// The policy that `policy apply` last chose.
    pub fn switched_to(&self) -> Result<Option<String>> {
        if is_unprivileged() {
            return Ok(None);
        }
        let path = self.switch_path();
        Ok(read(&path).with_action(|| format!("read {}", path.display()))?)
    }

    pub fn switch_to(&self, policy: &str) -> Result<()> {
        let path = self.switch_path();
        let replace = || {
            make_dir()?;
            if self.asked.as_deref() == Some(policy) {
                remove(&path)?;
            } else {
                let temporary = path.with_extension("new");
                remove(&temporary)?;
                symlink(policy, &temporary)?;
                fs::rename(&temporary, &path)?;
            }
            File::open(DIR)?.sync_all()
        };
        Ok(replace().with_action(|| format!("write {}", path.display()))?)
    }
}

pub fn make_dir() -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(DIR)
}

fn key(path: &Path) -> io::Result<String> {
    if let Some(key) = read(path)? {
        return Ok(key);
    }
    make_dir()?;
    match symlink(format!("{:032x}", u128::from_ne_bytes(random())), path) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ => read(path)?.ok_or(ErrorKind::NotFound.into()),
    }
}

fn read(path: &Path) -> io::Result<Option<String>> {
    match path.read_link() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => Ok(Some(other?.to_string_lossy().into())),
    }
}

fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        other => other,
    }
}
