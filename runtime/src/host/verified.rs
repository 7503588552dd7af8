//! Reads a large file or an image's layer once, for all the copies that start from it.

use std::fs::{DirBuilder, File, Metadata};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

use runtier_vmm::checksum;

use super::paths::VERIFIED_DIR;

/// Files share so many names, which bounds the folder with nothing to evict.
const NAMES: u64 = 1024;

pub fn is_intact(file: &File, expected: u32) -> io::Result<bool> {
    Ok(remembered(file, || Ok(checksum(file)?.to_string()))? == expected.to_string())
}

/// What `compute` says of the file, or has said since the file last changed.
pub fn remembered(file: &File, compute: impl FnOnce() -> io::Result<String>) -> io::Result<String> {
    let metadata = file.metadata()?;
    let (device, inode) = (metadata.dev(), metadata.ino());
    let changed = (metadata.ctime(), metadata.ctime_nsec());
    let stamp = format!("{device} {inode} {changed:?} ");
    // Without a note it only takes longer.
    let note = open_note(inode).ok();
    let noted = note.as_ref().and_then(|note| io::read_to_string(note).ok());
    // Only a whole one ends its line.
    if let Some(value) = (noted.as_ref()).and_then(|it| it.strip_prefix(&stamp)?.strip_suffix('\n'))
    {
        return Ok(value.into());
    }
    let is_settled = is_settled(&metadata);
    let value = compute()?;
    if let Some(note) = note.filter(|_| is_settled) {
        let line = format!("{stamp}{value}\n");
        let _ = (note.set_len(0)).and_then(|()| note.write_all_at(line.as_bytes(), 0));
    }
    Ok(value)
}

/// Locked, so that copies which start together wait for the first.
fn open_note(inode: u64) -> io::Result<File> {
    (DirBuilder::new().recursive(true).mode(0o700)).create(VERIFIED_DIR)?;
    let mut options = File::options();
    options.read(true).write(true).create(true).truncate(false);
    let note = options.open(Path::new(VERIFIED_DIR).join((inode % NAMES).to_string()))?;
    note.lock().map(|()| note)
}

/// Whether any later write is sure to give the file another change time.
fn is_settled(file: &Metadata) -> bool {
    let step = match file.ctime_nsec() {
        0 => Duration::from_secs(2),
        nanoseconds => Duration::from_nanos(nanoseconds.unsigned_abs()) + Duration::from_millis(20),
    };
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    now > Duration::from_secs(file.ctime().unsigned_abs()) + step
}
