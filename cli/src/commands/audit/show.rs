//! One container's log.

use std::fs::{File, Metadata};
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, bail};
use clap::Args;
use runtier_audit::{Chain, ascii};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use serde_json::{Map, Value};

use crate::commands::audit_logs::{self, Log};
use crate::globals::Globals;
use crate::output::{Format, print};

/// Shown first, in this order.
const LEADING: [&str; 6] = [
    "decision",
    "protocol",
    "destination",
    "name",
    "type",
    "policy",
];
const BOOKKEEPING: [&str; 5] = ["version", "seq", "container", "previous", "hash"];

#[derive(Args)]
pub struct Show {
    /// Print records as they come, until the container is deleted
    #[arg(short, long)]
    follow: bool,
    /// Check the chain of hashes, and print only the result
    #[arg(long, conflicts_with = "follow")]
    verify: bool,
    /// Print only what was refused
    #[arg(long, conflicts_with = "verify")]
    denied: bool,
    /// The output's format
    #[arg(long, default_value = "table")]
    format: Format,
    /// Or its start, or a pod's name
    #[arg(required = true)]
    id: Option<String>,
}

impl Show {
    pub fn run(self, globals: &Globals) -> Result<i32> {
        let Log { id, path } = audit_logs::find(self.id.as_deref().unwrap_or_default(), globals)?;
        let mut log =
            BufReader::new(File::open(&path).with_context(|| format!("open {}", path.display()))?);
        if self.verify {
            return Self::verify(&id, &mut log).with_context(|| path.display().to_string());
        }
        let changes = self.follow.then(|| watch(&path)).transpose();
        let (changes, mut is_deleted) = (changes.context("watch the log")?, false);
        loop {
            while let Some(line) = whole_line(&mut log)? {
                let record: Option<Map<String, Value>> = serde_json::from_str(&line).ok();
                is_deleted = record
                    .as_ref()
                    .and_then(|it| it.get("event"))
                    .is_some_and(|it| it == "delete");
                if self.denied && !record.as_ref().is_some_and(is_denial) {
                    continue;
                }
                let text = match (self.format, record) {
                    (Format::Table, Some(record)) => row(record),
                    _ => ascii(line.trim_end()),
                };
                if let status @ 1.. = print(text)? {
                    return Ok(status);
                }
            }
            let Some(changes) = changes.as_ref().filter(|_| !is_deleted) else {
                return Ok(0);
            };
            // The log goes on in a new file if this one is removed, renamed or emptied.
            let (open, position) = (log.get_ref().metadata()?, log.stream_position()?);
            let is_other = |named: Metadata| named.ino() != open.ino() || named.len() < position;
            if path.metadata().is_ok_and(is_other) {
                log = BufReader::new(File::open(&path)?);
                inotify::add_watch(changes, &path, WatchFlags::MODIFY)?;
                continue;
            }
            inotify::Reader::new(changes, &mut [MaybeUninit::uninit(); 4096]).next()?;
        }
    }

    fn verify(id: &str, log: &mut BufReader<File>) -> Result<i32> {
        // No writer is in the middle of a record at this length.
        log.get_ref().lock_shared()?;
        let length = log.get_ref().metadata()?.len();
        log.get_ref().unlock()?;
        let (mut log, mut chain, mut line) = (
            std::io::Read::take(log, length),
            Chain::default(),
            Vec::new(),
        );
        while log.read_until(b'\n', &mut line)? > 0 {
            let number = chain.length + 1;
            chain
                .follow(id, &line)
                .with_context(|| format!("line {number}"))?;
            line.clear();
        }
        if chain.length == 0 {
            bail!("it holds no record");
        }
        print(format_args!(
            "{} records are intact; the last hash is {}",
            chain.length, chain.hash
        ))
    }
}

/// Or a count of denials that got no record of their own.
fn is_denial(record: &Map<String, Value>) -> bool {
    record.get("decision").is_some_and(|it| it == "denied")
        || record.get("denied").is_some_and(|it| it != 0)
}

fn watch(path: &Path) -> rustix::io::Result<OwnedFd> {
    let changes = inotify::init(CreateFlags::CLOEXEC)?;
    inotify::add_watch(&changes, path.with_file_name(""), WatchFlags::CREATE)?;
    inotify::add_watch(&changes, path, WatchFlags::MODIFY).map(|_| changes)
}

/// One that is still being written is left for the next call.
fn whole_line(log: &mut BufReader<File>) -> Result<Option<String>> {
    let mut line = Vec::new();
    let length = log.read_until(b'\n', &mut line)?;
    if line.ends_with(b"\n") {
        return Ok(Some(String::from_utf8_lossy(&line).into_owned()));
    }
    log.seek(SeekFrom::Current(-i64::try_from(length)?))?;
    Ok(None)
}

fn row(mut record: Map<String, Value>) -> String {
    record.retain(|key, _| !BOOKKEEPING.contains(&key.as_str()));
    let [time, event] = ["time", "event"].map(|key| shown(&record.remove(key).unwrap_or_default()));
    let leading = LEADING
        .map(|key| record.remove_entry(key))
        .into_iter()
        .flatten();
    let fields = leading
        .chain(record)
        .map(|(key, value)| format!(" {}={}", ascii(&key), shown(&value)));
    format!("{time} {event:10}{}", fields.collect::<String>())
        .trim_end()
        .to_owned()
}

/// Quoted unless it is a plain word, so that no value passes for a further field.
fn shown(value: &Value) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || ".:_-[]".contains(c);
    match value.as_str() {
        Some(word) if !word.is_empty() && word.chars().all(is_plain) => word.to_owned(),
        _ => ascii(&value.to_string()),
    }
}
