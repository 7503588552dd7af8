//! The operator's policy files.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use runtier_audit::sha256;
use runtier_container::describe;
use runtier_gateway_protocol::{MAX_FILE, roots_in};
use runtier_policy::{MAX_BYTES, MAX_VALUE, Policy, Secret};

use crate::host::input::open_regular;
use crate::model::{Config, Error, LOCAL_TENANT, Result};

const OFFLINE: &str = "offline";
const MAX_NAME: usize = 63;

/// A policy that has been read and found valid.
#[derive(Debug)]
pub struct PolicyFile {
    pub(crate) name: String,
    pub text: Vec<u8>,
    pub(crate) rules: Policy,
}

impl PolicyFile {
    /// A tenant chooses the name.
    pub fn named(name: &str, config: &Config) -> Result<Self> {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        let starts_well = name.starts_with(|c: char| c.is_ascii_alphanumeric());
        if !starts_well || name.len() > MAX_NAME || !name.chars().all(is_allowed) {
            return Err(Error::Policy(format!(
                "{name:?} is not a policy's name: 1 to {MAX_NAME} of A-Z, a-z, 0-9, '.', '_' and '-'"
            )));
        }
        let mut policy = match name {
            OFFLINE => Self::of(Path::new(OFFLINE), b"version = 1\n".into()),
            _ => Self::read(&config.policy.dir.join(format!("{name}.toml"))),
        }?;
        policy.name = name.to_owned();
        Ok(policy)
    }

    pub fn read(path: &Path) -> Result<Self> {
        Self::of(path, read_at_most(path, MAX_BYTES)?)
    }

    fn of(path: &Path, text: Vec<u8>) -> Result<Self> {
        let rules = Policy::parse(&text).map_err(|mistake| Error::file(path, mistake))?;
        let name = path
            .file_stem()
            .unwrap_or_default()
            .to_string_lossy()
            .into();
        Ok(Self { name, text, rules })
    }

    pub(super) fn with_text(&self, text: Vec<u8>) -> Result<Self> {
        let name = self.name.clone();
        Self::of(name.as_ref(), text).map(|policy| Self { name, ..policy })
    }

    /// The SHA-256 of the file, as the audit log gives it.
    pub fn digest(&self) -> String {
        sha256(&self.text)
    }

    /// Refuses a tenant that may not have it.
    pub(crate) fn admit(&self, tenant: Option<&str>, replaces_default: bool) -> Result<()> {
        let why = match self.rules.tenants {
            Some(_) if self.rules.lists_tenant(tenant) => return Ok(()),
            Some(_) => "",
            None if tenant == Some(LOCAL_TENANT) || self.name == OFFLINE => return Ok(()),
            None if !self.rules.secrets.is_empty() => ": it has a secret, so it needs `tenants`",
            None if replaces_default => ": it would replace a default, so it needs `tenants`",
            None => return Ok(()),
        };
        let who = tenant.map_or("an unknown tenant".into(), |it| format!("the tenant {it}"));
        let name = &self.name;
        Err(Error::Policy(format!(
            "the policy {name} is not for {who}{why}"
        )))
    }

    /// All that `create` would refuse in the secrets and the roots that it names.
    pub fn unusable_files(&self) -> Vec<Error> {
        let mut problems = Vec::new();
        for path in self.secret_files() {
            let value = read_at_most(path, MAX_VALUE).and_then(|text| {
                (Secret::value_in(&text).map(drop)).map_err(|reason| Error::file(path, reason))
            });
            problems.extend(value.err());
            problems.extend(
                open_regular(path)
                    .ok()
                    .and_then(|it| check_private(&it, path).err()),
            );
        }
        problems.extend(
            self.rules
                .roots
                .iter()
                .filter_map(|path| read_roots(path).err()),
        );
        problems
    }

    /// Those of every policy in the folder. One that is invalid must not stop every container.
    pub(crate) fn all_secret_files(config: &Config) -> Result<Vec<PathBuf>> {
        let (dir, mut files) = (&config.policy.dir, Vec::new());
        let entries = match dir.read_dir() {
            // A rootless runtime's containers can read no more than it can.
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::NotFound | ErrorKind::PermissionDenied
                ) =>
            {
                return Ok(files);
            }
            other => other.and_then(Iterator::collect::<std::io::Result<Vec<_>>>),
        };
        for entry in entries.map_err(|error| Error::file(dir, describe(&error)))? {
            if entry.path().extension().is_some_and(|it| it == "toml")
                && let Ok(policy) = Self::read(&entry.path())
            {
                files.extend(policy.secret_files().cloned());
            }
        }
        Ok(files)
    }

    pub(crate) fn secret_files(&self) -> impl Iterator<Item = &PathBuf> {
        self.rules.secrets.iter().map(|secret| &secret.file)
    }
}

pub fn open_secret(path: &Path) -> Result<File> {
    let file = open_regular(path)?;
    check_private(&file, path).map(|()| file)
}

fn check_private(file: &File, path: &Path) -> Result<()> {
    let found = file
        .metadata()
        .map_err(|error| Error::file(path, describe(&error)))?;
    let access = match found.mode() & 0o006 {
        0 => return Ok(()),
        0o002 => "writable",
        _ => "readable",
    };
    let reason = format!("the secret is {access} by all users: run `chmod 600` on it");
    Err(Error::file(path, reason))
}

/// A file of `tls.roots`.
pub fn read_roots(path: &Path) -> Result<Vec<u8>> {
    let text = read_at_most(path, MAX_FILE)?;
    roots_in(&text).map_err(|reason| Error::file(path, reason))?;
    Ok(text)
}

/// And one byte more, which shows that the file is too long.
fn read_at_most(path: &Path, limit: usize) -> Result<Vec<u8>> {
    let mut text = Vec::new();
    let read = open_regular(path)?
        .take(limit as u64 + 1)
        .read_to_end(&mut text);
    read.map_err(|error| Error::file(path, describe(&error)))?;
    Ok(text)
}
