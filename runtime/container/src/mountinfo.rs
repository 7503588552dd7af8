//! A process's mount table.

use std::ffi::OsString;
use std::fmt::Display;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use crate::{Context, Error, Result};

#[derive(Debug, PartialEq, Eq)]
pub struct MountEntry {
    pub id: u64,
    pub parent: u64,
    /// `MAJOR:MINOR`.
    pub device: String,
    /// The folder of the file system that is mounted.
    pub root: PathBuf,
    pub point: PathBuf,
    pub writable: bool,
    /// The mount's own options, such as `ro,nosuid`.
    pub flags: String,
    pub kind: String,
    /// The superblock's options.
    pub options: String,
}

/// The mounts that `process`, a pid or "self", can see, in the order they were made.
pub fn of(process: impl Display) -> Result<Vec<MountEntry>> {
    read_where(process, |_| true)
}

/// The caller's mounts of these file system types.
pub(crate) fn read(kinds: &[&str]) -> Result<Vec<MountEntry>> {
    read_where("self", |mount| kinds.contains(&mount.kind.as_str()))
}

fn read_where(
    process: impl Display,
    wanted: impl Fn(&MountEntry) -> bool,
) -> Result<Vec<MountEntry>> {
    let path = format!("/proc/{process}/mountinfo");
    let table = std::fs::read(&path).with_action(|| format!("read {path}"))?;
    let lines = table
        .split(|byte| *byte == b'\n')
        .filter(|line| !line.is_empty());
    let mounts = lines
        .map(parse)
        .filter(|mount| mount.as_ref().is_none_or(&wanted));
    let mounts: Option<_> = mounts.collect();
    mounts.ok_or_else(|| Error::Refused(format!("cannot understand {path}")))
}

/// Works on bytes: any user can mount at a path that is not UTF-8.
fn parse(line: &[u8]) -> Option<MountEntry> {
    let fields: Vec<&[u8]> = line.split(|byte| *byte == b' ').collect();
    let [id, parent, device, root, point, flags, .., kind, _, options] = fields[..] else {
        return None;
    };
    let text = |field| String::from_utf8_lossy(field).into_owned();
    Some(MountEntry {
        id: text(id).parse().ok()?,
        parent: text(parent).parse().ok()?,
        device: text(device),
        root: unescape(root),
        point: unescape(point),
        writable: !flags.starts_with(b"ro"),
        flags: text(flags),
        kind: text(kind),
        options: text(options),
    })
}

fn unescape(mut field: &[u8]) -> PathBuf {
    let mut bytes = Vec::new();
    while let [first, rest @ ..] = field {
        let octal = rest.get(..3).filter(|_| *first == b'\\');
        let escaped =
            octal.and_then(|digits| u8::from_str_radix(str::from_utf8(digits).ok()?, 8).ok());
        bytes.push(escaped.unwrap_or(*first));
        field = &rest[if escaped.is_some() { 3 } else { 0 }..];
    }
    OsString::from_vec(bytes).into()
}

#[cfg(test)]
mod tests {
    #[test]
    fn escapes_and_optional_fields_are_read() {
        let line =
            br"30 25 0:26 /box /sys/my\040cpu rw shared:9 master:1 - cgroup cgroup rw,cpu,cpuacct";
        let entry = super::parse(line).unwrap();
        assert_eq!(
            (entry.root.to_str(), entry.point.to_str()),
            (Some("/box"), Some("/sys/my cpu"))
        );
        assert_eq!(entry.options, "rw,cpu,cpuacct");
    }
}
