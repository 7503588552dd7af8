//! Which containers are in each network namespace that has a policy: `@networks/COOKIE/ID` under
//! the state root. No container's ID has that first character.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use oci_spec::runtime::LinuxNamespaceType::Network;
use runtier_container::Context;
use runtier_container::namespaces::Namespace;
use runtier_network::firewall::namespace_cookie;

use crate::{Container, Result, Runtime};

const DIR: &str = "@networks";

pub fn cookie_of(network: &Namespace) -> Result<Option<u64>> {
    Ok(network.visit(|| namespace_cookie().action("identify the network namespace"))?)
}

/// One of the containers in the namespace at `path`, if that has a policy.
pub fn resident(runtime: &Runtime, path: Option<&Path>) -> Result<Option<Container>> {
    let Some(path) = path.filter(|path| runtime.root.join(DIR).exists() && path.exists()) else {
        return Ok(None);
    };
    let cookie = cookie_of(&Namespace::open(Network, path)?)?;
    Ok(cookie.and_then(|cookie| listed(runtime, cookie).into_iter().next()))
}

pub fn members(container: &Container, cookie: u64) -> Vec<Container> {
    listed(&container.runtime(), cookie)
}

pub fn enter(container: &Container, cookie: u64) -> Result<()> {
    let runtime = container.runtime();
    let (_lock, dir) = (lock(&runtime)?, folder(&runtime, cookie));
    let made = fs::create_dir_all(&dir).and_then(|()| File::create(dir.join(container.id())));
    Ok(made
        .map(drop)
        .with_action(|| format!("write to {}", dir.display()))?)
}

/// Calls `lift` if no other container is left there.
pub fn leave(container: &Container, cookie: u64, lift: impl FnOnce() -> Result<()>) -> Result<()> {
    let runtime = container.runtime();
    let (_lock, dir) = (lock(&runtime)?, folder(&runtime, cookie));
    match fs::remove_file(dir.join(container.id())) {
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        other => other.with_action(|| format!("write to {}", dir.display()))?,
    }
    let removed = fs::remove_dir(&dir);
    let _ = fs::remove_dir(runtime.root.join(DIR));
    match removed {
        Err(error) if error.kind() != ErrorKind::NotFound => Ok(()),
        _ => lift(),
    }
}

fn listed(runtime: &Runtime, cookie: u64) -> Vec<Container> {
    let entries = folder(runtime, cookie)
        .read_dir()
        .into_iter()
        .flatten()
        .flatten();
    let found = entries.filter_map(|entry| runtime.load(entry.file_name().to_str()?).ok());
    found
        .filter(|it| it.tie().is_some_and(|tie| tie.network == Some(cookie)))
        .collect()
}

fn folder(runtime: &Runtime, cookie: u64) -> PathBuf {
    runtime.root.join(DIR).join(cookie.to_string())
}

fn lock(runtime: &Runtime) -> Result<File> {
    let root = &runtime.root;
    let locked = File::open(root).and_then(|dir| dir.lock().map(|()| dir));
    Ok(locked.with_action(|| format!("lock {}", root.display()))?)
}
