//! Finding audit logs, and reading their records.

use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use runtier_runtime::{Config, Error, audit_log_of};
use serde::Deserialize;

use crate::globals::Globals;

pub struct Log {
    pub id: String,
    pub path: PathBuf,
}

/// The fields that commands look at. Each event has some of them.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Record {
    pub time: String,
    pub container: String,
    pub event: String,
    pub decision: Option<String>,
    pub reason: String,
    pub tenant: Option<String>,
    pub policy: Option<String>,
    pub network: Option<String>,
    pub protocol: String,
    pub destination: String,
    pub name: Option<String>,
    pub addresses: Vec<std::net::IpAddr>,
    pub env: String,
    pub host: String,
    pub method: String,
    pub path: String,
    pub tool: Option<String>,
    pub status: Option<u16>,
    pub allowed: u64,
    pub denied: u64,
}

/// A line that is no record is for `audit --verify` to report.
pub fn each_record(path: &Path, mut take: impl FnMut(Record)) -> Result<()> {
    let action = || format!("read {}", path.display());
    for line in BufReader::new(File::open(path).with_context(action)?).split(b'\n') {
        let record = serde_json::from_slice(&line.with_context(action)?);
        record.into_iter().for_each(&mut take);
    }
    Ok(())
}

/// By ID. A very long one is cut, as in the file's name.
pub fn all(config: &Config) -> Result<Vec<Log>> {
    let dir = std::path::absolute(config.audit_dir())?;
    let entries = match dir.read_dir() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        other => other.with_context(|| format!("list {}", dir.display()))?,
    };
    let log = |path: PathBuf| {
        let id = path
            .file_name()?
            .to_str()?
            .strip_suffix(".jsonl")?
            .to_owned();
        path.is_file().then_some(Log { id, path })
    };
    let mut logs: Vec<_> = entries.flatten().filter_map(|it| log(it.path())).collect();
    logs.sort_by(|one, other| one.id.cmp(&other.id));
    Ok(logs)
}

/// By a container's ID or the start of that, even after its deletion, or by a live pod's name.
pub fn find(word: &str, globals: &Globals) -> Result<Log> {
    let config = globals.config()?;
    if let Some(path) = audit_log_of(word, &config).ok().filter(|it| it.exists()) {
        return Ok(Log {
            id: word.into(),
            path,
        });
    }
    let live = match globals.runtime()?.find(word, globals.root.is_none()) {
        Err(Error::NotFound) => None,
        other => Some(other?),
    };
    let mut found = all(&config)?;
    let is_exact = live.as_ref().is_some_and(|it| it.id() == word);
    found.retain(|it| !is_exact && !word.is_empty() && it.id.starts_with(word));
    if let Some(container) = live {
        let (id, Some(path)) = (container.id().to_owned(), container.audit_path()) else {
            bail!(
                "container {} has no audit log, since it has no policy",
                container.id()
            );
        };
        found.retain(|it| it.id != id);
        found.push(Log {
            id,
            path: path.into(),
        });
    }
    match <[_; 1]>::try_from(found) {
        Ok([only]) => Ok(only),
        Err(found) => match &found[..] {
            [one, other, ..] => bail!(
                "{word:?} could be {} or {}: give more of the ID",
                one.id,
                other.id
            ),
            _ => bail!(
                "container {word} has no audit log in {}",
                config.audit_dir().display()
            ),
        },
    }
}
