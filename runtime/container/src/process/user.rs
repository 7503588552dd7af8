//! The process's user and groups.

use std::os::fd::BorrowedFd;

use oci_spec::runtime::User;
use rustix::fs::{FileType, fchown, fstat, major};
use rustix::io::Errno;
use rustix::process::{Gid, Uid};
use rustix::stdio::{stderr, stdin, stdout};
use rustix::thread::{
    set_keep_capabilities, set_thread_groups, set_thread_res_gid, set_thread_res_uid,
};

use crate::{Context, Result};

/// The major numbers of pseudo-terminals.
const PTS_MAJORS: std::ops::RangeInclusive<u32> = 136..=143;

/// Changes ids, and keeps the permitted capabilities for the caller to narrow.
pub fn switch(user: &User) -> Result<()> {
    let groups: Vec<Gid> = user
        .additional_gids()
        .iter()
        .flatten()
        .map(|gid| Gid::from_raw(*gid))
        .collect();
    let (uid, gid) = (Uid::from_raw(user.uid()), Gid::from_raw(user.gid()));
    match set_thread_groups(&groups) {
        // An unprivileged user's namespace forbids the call, and the process stays in that user's groups.
        Err(Errno::PERM) if groups.iter().all(|group| *group == gid) && setgroups_is_denied() => {}
        other => other.action("unable to setup user: setgroups")?,
    }
    set_keep_capabilities(true).action("keep the capabilities")?;
    set_thread_res_gid(gid, gid, gid)
        .with_action(|| format!("unable to setup user: setgid {}", user.gid()))?;
    set_thread_res_uid(uid, uid, uid)
        .with_action(|| format!("unable to setup user: setuid {}", user.uid()))?;
    set_keep_capabilities(false).action("stop keeping the capabilities")
}

/// Tells a user namespace that denies the call from a seccomp profile that does.
fn setgroups_is_denied() -> bool {
    std::fs::read("/proc/self/setgroups").is_ok_and(|policy| policy.starts_with(b"deny"))
}

/// Lets the user reopen its pipes and terminal through /dev/stdout and the like.
pub fn hand_over_stdio(user: &User) -> Result<()> {
    [stdin(), stdout(), stderr()]
        .into_iter()
        .try_for_each(|fd| hand_over(fd, user.uid()))
}

fn hand_over(fd: BorrowedFd<'_>, uid: u32) -> Result<()> {
    let stat = fstat(fd).action("inspect a standard descriptor")?;
    // The owner of a host's file or device, such as /dev/null, is not ours to change.
    let ours = match FileType::from_raw_mode(stat.st_mode) {
        FileType::Fifo => true,
        FileType::CharacterDevice => PTS_MAJORS.contains(&major(stat.st_rdev)),
        _ => false,
    };
    if !ours || stat.st_uid == uid {
        return Ok(());
    }
    match fchown(fd, Some(Uid::from_raw(uid)), None) {
        // The present owner is not mapped in the user namespace.
        Err(Errno::PERM | Errno::INVAL | Errno::ROFS) => Ok(()),
        other => other.action("change the owner of a standard descriptor"),
    }
}
