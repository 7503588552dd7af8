//! Which containers are in each network namespace that has a policy or is cut off: a folder for each namespace,
//! with a link to each container's. It is for all state roots, since one engine may use several.

use std::fs::{self, DirBuilder, File};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};

use oci_spec::runtime::LinuxNamespaceType::Network;
use runtier_audit::sha256;
use runtier_container::Context;
use runtier_container::namespaces::Namespace;
use runtier_network::firewall::namespace_cookie;

use super::container::Container;
use super::cut_off::CutOff;
use crate::host::is_unprivileged;
use crate::host::paths::NETWORKS_DIR as DIR;
use crate::model::{Error, Result};

fn cookie_of(network: &Namespace) -> Result<Option<u64>> {
    Ok(network.visit(|| namespace_cookie().action("identify the network namespace"))?)
}

pub fn require_cookie(network: &Namespace) -> Result<u64> {
    cookie_of(network)?.ok_or(Error::Policy("a policy needs Linux 5.14".into()))
}

/// One of the containers in the namespace at `path`, if that has a policy or is cut off.
pub fn resident(path: Option<&Path>) -> Result<Option<Container>> {
    let Some(path) = path.filter(|_| !is_unprivileged()) else {
        return Ok(None);
    };
    let exists = (path.try_exists()).with_action(|| format!("open {}", path.display()));
    if entries_of(DIR.as_ref())?.is_empty() || !exists? {
        return Ok(None);
    }
    let cookie = cookie_of(&Namespace::open(Network, path)?)?;
    let members = cookie.map(members).transpose()?;
    Ok(members.into_iter().flatten().next())
}

/// One that cannot be read is an error, or the namespace might seem to have no policy.
pub fn members(cookie: u64) -> Result<Vec<Container>> {
    let mut found = Vec::new();
    for entry in entries_of(&folder(cookie))? {
        let dir = match entry.read_link() {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            other => other.with_action(|| format!("read {}", entry.display()))?,
        };
        let container = match Container::in_dir(&dir) {
            Err(Error::NotFound) => continue,
            other => other?,
        };
        let network = match container.policy_link() {
            Some(link) => link.network,
            None => CutOff::of(&container)?.map(|it| it.network),
        };
        found.extend((network == Some(cookie)).then_some(container));
    }
    Ok(found)
}

fn entries_of(dir: &Path) -> Result<Vec<PathBuf>> {
    let listed = (dir.read_dir()).and_then(|all| all.map(|entry| Ok(entry?.path())).collect());
    match listed {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        other => Ok(other.with_action(|| format!("list {}", dir.display()))?),
    }
}

pub fn enter(container: &Container, cookie: u64) -> Result<()> {
    let (_lock, entry) = (lock()?, entry(container, cookie));
    let _ = fs::remove_file(&entry);
    let made = fs::create_dir_all(folder(cookie)).and_then(|()| symlink(container.dir(), &entry));
    Ok(made.with_action(|| format!("create {}", entry.display()))?)
}

/// Calls `lift` if no other container is left there.
pub fn leave(container: &Container, cookie: u64, lift: impl FnOnce() -> Result<()>) -> Result<()> {
    let (_lock, entry) = (lock()?, entry(container, cookie));
    match fs::remove_file(&entry) {
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        other => other.with_action(|| format!("remove {}", entry.display()))?,
    }
    match fs::remove_dir(folder(cookie)) {
        Err(error) if error.kind() != ErrorKind::NotFound => Ok(()),
        _ => lift(),
    }
}

fn folder(cookie: u64) -> PathBuf {
    Path::new(DIR).join(cookie.to_string())
}

/// The same however the state root is spelt.
fn entry(container: &Container, cookie: u64) -> PathBuf {
    let dir = container
        .dir()
        .canonicalize()
        .unwrap_or_else(|_| container.dir().into());
    folder(cookie).join(&sha256(dir.as_os_str().as_encoded_bytes())[..32])
}

fn lock() -> Result<File> {
    let opened =
        (DirBuilder::new().recursive(true).mode(0o700).create(DIR)).and_then(|()| File::open(DIR));
    let locked = opened.and_then(|dir| dir.lock().map(|()| dir));
    Ok(locked.with_action(|| format!("lock {DIR}"))?)
}
