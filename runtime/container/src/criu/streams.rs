//! The standard streams, whose other ends stay behind. A restore puts the new ones in their place.
//!
//! They are recognised at the dump, so that starting a container need not note them.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use oci_spec::runtime::{Linux, Spec};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{CWD, FileType, Mode, OFlags, fstat, makedev, open};
use rustix::process::{Pid, PidfdGetfdFlags, pidfd_getfd};
use rustix::stdio::{stderr, stdin, stdout};

use crate::mountinfo::MountEntry;
use crate::rootfs::clone_tree;
use crate::spec::SpecExt;
use crate::sys::MountChange;
use crate::{Context, Io, ProcessHandle, Result};

/// From CRIU's name for a pipe or a file to the number of the stream.
pub type Streams = BTreeMap<String, usize>;

/// A shell keeps a stream here while it has redirected it.
const FIRST_SAVED: i32 = 10;

#[derive(Clone)]
struct Open {
    pid: i32,
    fd: i32,
    name: String,
    writes: bool,
}

/// The files among them, which CRIU has to be told of beforehand. `pids` starts with the first process.
pub fn files(pids: &[i32], table: &[MountEntry]) -> Streams {
    let name = |path: &str, pid, fd| {
        let file = fs::metadata(path).ok()?;
        let is_null = file.file_type().is_char_device() && file.rdev() == makedev(1, 3);
        let is_named = fs::read_link(path).ok()?.is_absolute();
        let info = fs::read_to_string(format!("/proc/{pid}/fdinfo/{fd}")).ok()?;
        let mount = info.lines().find_map(|line| line.strip_prefix("mnt_id:"))?;
        let mount: u64 = mount.trim().parse().ok()?;
        // A memfd has no link, and is on no mount of the container's either.
        let is_file = file.is_file() && (fd <= 2 || file.nlink() > 0);
        let is_stream = is_null || is_file || file.file_type().is_fifo();
        (is_named && is_stream && table.iter().all(|it| it.id != mount))
            .then(|| format!("file[{mount:x}:{:x}]", file.ino()))
    };
    assign(&open_files(pids, name), pids)
}

/// The pipes among them. The processes must be stopped.
pub fn pipes(pids: &[i32]) -> Streams {
    let all = open_files(pids, |path, _, _| {
        let name = fs::read_link(path).ok()?.into_os_string().into_string();
        name.ok().filter(|it| it.starts_with("pipe:"))
    });
    let ends: HashSet<_> = all.iter().map(|it| (&it.name, it.writes)).collect();
    let leads_out =
        |it: &&Open| !ends.contains(&(&it.name, !it.writes)) && (it.writes || has_writer(it));
    assign(
        &all.iter().filter(leads_out).cloned().collect::<Vec<_>>(),
        pids,
    )
}

fn open_files(pids: &[i32], name: impl Fn(&str, i32, i32) -> Option<String>) -> Vec<Open> {
    let of_process = |&pid: &i32| {
        let entries = fs::read_dir(format!("/proc/{pid}/fd")).into_iter();
        let name = &name;
        entries.flatten().flatten().filter_map(move |entry| {
            let fd = entry.file_name().to_str()?.parse().ok()?;
            Some(Open {
                name: name(entry.path().to_str()?, pid, fd)?,
                // The link's own mode tells how the file was opened.
                writes: entry.metadata().ok()?.mode() & libc::S_IWUSR != 0,
                pid,
                fd,
            })
        })
    };
    pids.iter().flat_map(of_process).collect()
}

/// One that has none is saved with what is left in it, as the end of a pipeline has to be.
fn has_writer(reader: &Open) -> bool {
    let look = || {
        let process = ProcessHandle::open(Pid::from_raw(reader.pid)?).ok()?;
        let pipe = pidfd_getfd(&process, reader.fd, PidfdGetfdFlags::empty()).ok()?;
        let mut polled = [PollFd::new(&pipe, PollFlags::empty())];
        poll(&mut polled, Some(&Timespec::default())).ok()?;
        Some(!polled[0].revents().contains(PollFlags::HUP))
    };
    look().unwrap_or(true)
}

fn assign(open: &[Open], pids: &[i32]) -> Streams {
    let mut streams = Streams::new();
    for (stream, fd) in (0..3).zip(0..) {
        let found = (open.iter()).find(|it| it.fd == fd && !streams.contains_key(&it.name));
        streams.extend(found.map(|it| (it.name.clone(), stream)));
    }
    let is_saved = |it: &&Open| Some(&it.pid) == pids.first() && it.fd >= FIRST_SAVED;
    for saved in open.iter().filter(is_saved) {
        let fitting = if saved.writes { 1..3 } else { 0..1 };
        let mut free = fitting.filter(|stream| streams.values().all(|it| it != stream));
        if let Some(stream) = free.next() {
            streams.entry(saved.name.clone()).or_insert(stream);
        }
    }
    streams
}

/// Each name that CRIU may look for, with a descriptor of its own, since CRIU closes each.
pub fn replacements(streams: &Streams, io: &Io, spec: &Spec) -> Result<Vec<(String, OwnedFd)>> {
    let given = match &io.stdio {
        Some(stdio) => stdio.each_ref().map(AsFd::as_fd),
        None => [stdin(), stdout(), stderr()],
    };
    let mut all = Vec::new();
    for (name, stream) in streams {
        let Some(stream) = given.get(*stream) else {
            continue;
        };
        // CRIU takes a file's name less its first character for its path. Found by that, the stream
        // is used as it is, and not opened again at the old one's position.
        let name = name.strip_prefix('f').unwrap_or(name);
        all.push((name.to_owned(), hand_over(*stream, spec)?));
    }
    Ok(all)
}

/// As for a new process: a pipe becomes the user's, and the host's /dev/null stays out of reach.
fn hand_over(stream: BorrowedFd<'_>, spec: &Spec) -> Result<OwnedFd> {
    let stat = fstat(stream).action("inspect a standard descriptor")?;
    match FileType::from_raw_mode(stat.st_mode) {
        FileType::CharacterDevice if stat.st_rdev == makedev(1, 3) => return read_only_null(),
        FileType::Fifo => {
            let uid = spec.first_process()?.user().uid();
            let mapped = (spec.linux_list(Linux::uid_mappings).iter()).find_map(|range| {
                let offset = uid.checked_sub(range.container_id());
                (offset.filter(|it| *it < range.size())?).checked_add(range.host_id())
            });
            // Without it, only opening /dev/stdout fails.
            let _ = std::os::unix::fs::fchown(stream, mapped.or(Some(uid)), None);
        }
        _ => {}
    }
    (stream.try_clone_to_owned()).action("duplicate a standard descriptor")
}

/// It can be written to, but its owner and mode cannot be changed.
fn read_only_null() -> Result<OwnedFd> {
    let open_it = || -> std::io::Result<_> {
        let mount = clone_tree(CWD, "/dev/null", false)?;
        MountChange::setting(libc::MOUNT_ATTR_RDONLY).apply(&mount, false)?;
        let path = format!("/proc/self/fd/{}", mount.as_raw_fd());
        Ok(open(path, OFlags::RDWR | OFlags::CLOEXEC, Mode::empty())?)
    };
    open_it().action("open /dev/null")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assigned(open: &[(i32, i32, &str, bool)]) -> Vec<(String, usize)> {
        let each = |&(pid, fd, name, writes): &(_, _, &str, _)| Open {
            pid,
            fd,
            name: name.into(),
            writes,
        };
        let open: Vec<_> = open.iter().map(each).collect();
        assign(&open, &[1, 2]).into_iter().collect()
    }

    #[test]
    fn a_stream_is_found_where_a_shell_or_a_child_keeps_it() {
        let found = assigned(&[
            (1, 3, "preserved", true),
            (1, 10, "a", false),
            (1, 11, "b", true),
            (2, 2, "c", true),
        ]);
        assert_eq!(found, [("a".into(), 0), ("b".into(), 1), ("c".into(), 2)]);
    }

    #[test]
    fn the_first_process_comes_before_an_exec() {
        let found = assigned(&[(1, 0, "own", false), (2, 0, "exec", false)]);
        assert_eq!(found, [("own".into(), 0)]);
    }
}
