//! `tmpcopyup`: a new tmpfs starts with what the image has in its place.

use std::ffi::CStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;

use rustix::fs::{
    AtFlags, Dir, FileType, Gid, Mode, OFlags, Uid, chmodat, chownat, mkdirat, mknodat, openat,
    readlinkat, statat, symlinkat,
};

/// Copies by descriptor and follows no link, since the host's files are still in reach. The memory
/// limit is not in force yet, so `room` holds the files to it.
pub fn copy_contents(from: &OwnedFd, to: &OwnedFd, room: &mut u64) -> io::Result<()> {
    for entry in Dir::read_from(from)? {
        let entry = entry?;
        if ![c".", c".."].contains(&entry.file_name()) {
            copy_entry(from, to, entry.file_name(), room)?;
        }
    }
    Ok(())
}

fn copy_entry(from: &OwnedFd, to: &OwnedFd, name: &CStr, room: &mut u64) -> io::Result<()> {
    let stat = statat(from, name, AtFlags::SYMLINK_NOFOLLOW)?;
    let (kind, mode) = (
        FileType::from_raw_mode(stat.st_mode),
        Mode::from_raw_mode(stat.st_mode),
    );
    let open = |dir: &OwnedFd, flags: OFlags| {
        openat(
            dir,
            name,
            flags | OFlags::NOFOLLOW | OFlags::CLOEXEC,
            Mode::empty(),
        )
    };
    match kind {
        FileType::Directory => {
            mkdirat(to, name, Mode::RWXU)?;
            copy_contents(
                &open(from, OFlags::DIRECTORY)?,
                &open(to, OFlags::DIRECTORY)?,
                room,
            )?;
        }
        FileType::RegularFile => {
            let size = stat.st_size.unsigned_abs();
            *room = (room.checked_sub(size))
                .ok_or_else(|| io::Error::other("the files are larger than the memory limit"))?;
            let mut source = File::from(open(from, OFlags::NONBLOCK)?).take(size);
            io::copy(
                &mut source,
                &mut File::from(open(to, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?),
            )?;
        }
        FileType::Symlink => symlinkat(readlinkat(from, name, Vec::new())?, to, name)?,
        _ => mknodat(to, name, kind, mode, stat.st_rdev)?,
    }
    let (uid, gid) = (Uid::from_raw(stat.st_uid), Gid::from_raw(stat.st_gid));
    chownat(to, name, Some(uid), Some(gid), AtFlags::SYMLINK_NOFOLLOW)?;
    // After the owner, whose change clears the setuid bit.
    if kind != FileType::Symlink {
        chmodat(to, name, mode, AtFlags::empty())?;
    }
    Ok(())
}
