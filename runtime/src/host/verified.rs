//! Checks a part of a checkpoint, once for all the copies that are restored from it.

use std::fs::{DirBuilder, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

use runtier_vmm::checksum;

use crate::host::paths::VERIFIED_DIR;

/// Files share so many names, which bounds the folder with nothing to evict.
const NAMES: u64 = 1024;

pub fn is_intact(file: &File, expected: u32) -> io::Result<bool> {
    let metadata = file.metadata()?;
    let (device, inode) = (metadata.dev(), metadata.ino());
    let changed = (metadata.ctime(), metadata.ctime_nsec());
    let stamp = format!("{device} {inode} {changed:?} {expected}");
    // Without a note it only takes longer.
    let mut note = open_note(inode).ok();
    let mut noted = String::new();
    if (note.as_mut()).is_some_and(|note| note.read_to_string(&mut noted).is_ok()) && noted == stamp
    {
        return Ok(true);
    }
    let is_settled = is_settled(&metadata);
    let is_intact = checksum(file)? == expected;
    if let Some(note) = note.filter(|_| is_intact && is_settled) {
        let _ = (note.set_len(0)).and_then(|()| note.write_all_at(stamp.as_bytes(), 0));
    }
    Ok(is_intact)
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
