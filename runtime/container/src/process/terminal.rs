//! The process's terminal, from the container's own devpts.

use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use oci_spec::runtime::Process;
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, fstat, fstatfs, makedev, open, openat2};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, ptsname, unlockpt};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};
use rustix::termios::{Winsize, tcsetwinsize};

use super::Report;
use crate::channel::Channel;
use crate::{Context, Error, Result};

const MULTIPLEXER: &str = "/dev/pts/ptmx";

/// If the process asks for a terminal, makes one its own, sends the master side to the parent, and
/// returns the other side.
pub fn attach(process: &Process, parent: &Channel) -> Result<Option<OwnedFd>> {
    if process.terminal() != Some(true) {
        return Ok(None);
    }
    let master = open_master()?;
    // The peer is opened through the master, never by a name that the container could swap (CVE-2025-52565).
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let peer = unlockpt(&master)
        .and_then(|()| ioctl_tiocgptpeer(&master, flags))
        .action("open the terminal")?;
    take(master, &peer, process, parent).map(|()| Some(peer))
}

/// The same on gVisor, which opens the other side only by its name. Returns that name.
pub fn attach_by_name(process: &Process, parent: &Channel) -> Result<Option<PathBuf>> {
    if process.terminal() != Some(true) {
        return Ok(None);
    }
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let master = open(MULTIPLEXER, flags, Mode::empty()).action("open /dev/pts/ptmx")?;
    let name = unlockpt(&master).and_then(|()| ptsname(&master, Vec::new()));
    let name = PathBuf::from(OsString::from_vec(name.action("name the terminal")?.into()));
    let peer = open(&name, flags, Mode::empty()).action("open the terminal")?;
    take(master, &peer, process, parent).map(|()| Some(name))
}

fn take(master: OwnedFd, peer: &OwnedFd, process: &Process, parent: &Channel) -> Result<()> {
    set_console_size(&master, process).action("set the terminal's size")?;
    parent.send_with(&Report::Terminal, master.as_fd())?;
    rustix::process::ioctl_tiocsctty(peer)
        .and_then(|()| dup2_stdin(peer))
        .and_then(|()| dup2_stdout(peer))
        .and_then(|()| dup2_stderr(peer))
        .action("take the terminal")
}

/// Gives a terminal the size that the process asks for, if it asks for one.
pub fn set_console_size(terminal: impl AsFd, process: &Process) -> rustix::io::Result<()> {
    let Some(size) = process.console_size() else {
        return Ok(());
    };
    let clamp = |value: u64| u16::try_from(value).unwrap_or(u16::MAX);
    let size = Winsize {
        ws_row: clamp(size.height()),
        ws_col: clamp(size.width()),
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    tcsetwinsize(terminal, size)
}

fn open_master() -> Result<OwnedFd> {
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    let master = openat2(
        CWD,
        MULTIPLEXER,
        flags,
        Mode::empty(),
        ResolveFlags::NO_SYMLINKS,
    )
    .action("open /dev/pts/ptmx")?;
    let genuine = fstatfs(&master).is_ok_and(|fs| fs.f_type == libc::DEVPTS_SUPER_MAGIC)
        && fstat(&master).is_ok_and(|stat| stat.st_rdev == makedev(5, 2));
    if !genuine {
        return Err(Error::Refused(
            "/dev/pts/ptmx is not the multiplexer of a devpts mount".into(),
        ));
    }
    rustix::fs::fcntl_setfl(&master, OFlags::empty()).action("make the terminal blocking")?;
    Ok(master)
}
