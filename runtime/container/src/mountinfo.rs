//! The caller's mount table.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use crate::{Context, Result};

#[derive(Debug, PartialEq, Eq)]
pub struct MountEntry {
    /// The folder of the file system that is mounted.
    pub root: PathBuf,
    pub point: PathBuf,
    pub kind: String,
    /// The superblock's options.
    pub options: Vec<String>,
}

/// The mounts of these file system types, in the order they were made.
pub fn read(kinds: &[&str]) -> Result<Vec<MountEntry>> {
    let table = std::fs::read("/proc/self/mountinfo").action("read /proc/self/mountinfo")?;
    Ok(table
        .split(|byte| *byte == b'\n')
        .filter_map(|line| parse(line, kinds))
        .collect())
}

/// Works on bytes: any user can mount at a path that is not UTF-8.
fn parse(line: &[u8], kinds: &[&str]) -> Option<MountEntry> {
    let fields: Vec<&[u8]> = line.split(|byte| *byte == b' ').collect();
    let [_, _, _, root, point, .., kind, _, options] = fields[..] else {
        return None;
    };
    let kind = kinds.iter().find(|wanted| wanted.as_bytes() == kind)?;
    Some(MountEntry {
        root: unescape(root),
        point: unescape(point),
        kind: (*kind).to_owned(),
        options: String::from_utf8_lossy(options)
            .split(',')
            .map(str::to_owned)
            .collect(),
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
        let entry = super::parse(line, &["cgroup"]).unwrap();
        assert_eq!(
            (entry.root.to_str(), entry.point.to_str()),
            (Some("/box"), Some("/sys/my cpu"))
        );
        assert_eq!(entry.options, ["rw", "cpu", "cpuacct"]);
    }
}
