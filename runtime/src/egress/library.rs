//! The operator's policy files.

use std::io::Read;
use std::path::{Path, PathBuf};

use runtier_audit::sha256;
use runtier_container::describe;
use runtier_policy::{MAX_BYTES, Policy};

use crate::input::open_regular;
use crate::{Config, Error, Result};

const OFFLINE: &str = "offline";
const MAX_NAME: usize = 63;

/// A policy that has been read and found valid.
#[derive(Debug)]
pub struct PolicyFile {
    pub(super) name: String,
    pub(super) text: Vec<u8>,
    pub(super) rules: Policy,
}

impl PolicyFile {
    /// A tenant chooses the name.
    pub(super) fn named(name: &str, config: &Config) -> Result<Self> {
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
        let mut text = Vec::new();
        (open_regular(path)?
            .take(MAX_BYTES as u64 + 1)
            .read_to_end(&mut text))
        .map_err(|error| Error::file(path, describe(&error)))?;
        Self::of(path, text)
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

    /// The SHA-256 of the file, as the audit log gives it.
    pub fn digest(&self) -> String {
        sha256(&self.text)
    }

    /// What would keep `create` from opening the secrets and the roots that it names.
    pub fn unusable_files(&self) -> impl Iterator<Item = Error> {
        let files = self.secret_files().chain(&self.rules.roots);
        files.filter_map(|path| open_regular(path).err())
    }

    pub(super) fn secret_files(&self) -> impl Iterator<Item = &PathBuf> {
        self.rules.secrets.iter().map(|secret| &secret.file)
    }
}
