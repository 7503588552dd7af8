//! The runtime's own program file, and other files that a container executes and must not change.

use std::ffi::{CString, OsString};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use runtier_container::Context;
use runtier_container::rootfs::clone_tree;
use runtier_container::sys::{self, MountChange};
use rustix::fs::{
    CWD, MemfdFlags, SealFlags, StatVfsMountFlags, fcntl_add_seals, fcntl_get_seals, fstatvfs,
    memfd_create,
};

use crate::model::Result;

const SELF: &str = "/proc/self/exe";
/// Carries the program's path across [`seal`], after which /proc no longer shows it.
const INSTALLED_AT: &str = "_RUNTIER_INSTALLED_AT";
/// The same for the path that it was started by.
const STARTED_AS: &str = "_RUNTIER_STARTED_AS";
/// The kernel follows no more than these.
const MAX_LINKS: usize = 40;

/// What it was called, the path that it was started by, and each link from there to its file.
pub fn names() -> io::Result<Vec<PathBuf>> {
    let called = std::env::args_os().next().map(PathBuf::from);
    Ok(called
        .into_iter()
        .chain(links_from(&started_as())?)
        .collect())
}

/// `path`, and every name that it leads to.
pub fn links_from(path: &Path) -> io::Result<Vec<PathBuf>> {
    let mut names = vec![path.to_owned()];
    while let Some(link) = names.last().filter(|_| names.len() <= MAX_LINKS) {
        match link.read_link() {
            Ok(target) => names.push(link.with_file_name("").join(target)),
            // It is no link, or a descriptor that has been closed.
            Err(error) if matches!(error.raw_os_error(), Some(libc::EINVAL | libc::ENOENT)) => {
                break;
            }
            Err(error) => return Err(error),
        }
    }
    Ok(names)
}

fn started_as() -> PathBuf {
    match std::env::var_os(STARTED_AS) {
        Some(path) if is_sealed() => path.into(),
        _ => OsString::from_vec(rustix::param::linux_execfn().to_bytes().into()).into(),
    }
}

/// Where the program is installed.
pub fn path() -> io::Result<PathBuf> {
    match std::env::var_os(INSTALLED_AT) {
        Some(path) if is_sealed() => Ok(path.into()),
        _ => std::env::current_exe(),
    }
}

/// Starts this program again from a file that cannot be written, unless it already runs from one.
///
/// A container's first process is a fork of the runtime, so the container can get hold of
/// /proc/self/exe and overwrite the host's binary through it (CVE-2019-5736).
pub fn seal() -> Result<()> {
    if is_sealed() {
        // The kernel has named the process after the descriptor.
        let name = std::env::args_os()
            .next()
            .map(PathBuf::from)
            .unwrap_or_default();
        let _ = CString::new(name.file_name().unwrap_or_default().as_encoded_bytes())
            .map(|name| rustix::thread::set_name(&name));
        return Ok(());
    }
    let installed = path().action("find the runtime's program file")?;
    let program = read_only_view(SELF.as_ref())
        .or_else(|_| sealed_copy(SELF.as_ref()))
        .action("protect the runtime's program file")?;
    let text = |string: OsString| {
        CString::new(string.into_vec()).expect("the kernel passed it as a C string")
    };
    let inherited =
        std::env::vars_os().filter(|(name, _)| name != INSTALLED_AT && name != STARTED_AS);
    let env: Vec<CString> = inherited
        .chain([
            (INSTALLED_AT.into(), installed.into()),
            (STARTED_AS.into(), started_as().into()),
        ])
        .map(|(name, value)| text([name, value].join("=".as_ref())))
        .collect();
    let args: Vec<CString> = std::env::args_os().map(text).collect();
    Ok(Err(sys::execute(Some(program.as_fd()), c"", &args, &env))
        .action("run the protected program file")?)
}

/// Another program, open for reading, under the same protection.
pub fn protected(path: &Path) -> io::Result<File> {
    read_only(path).or_else(|_| sealed_copy(path).map(File::from))
}

/// The same for root, who needs no copy and so sees what is written later.
pub fn read_only(path: &Path) -> io::Result<File> {
    let view = read_only_view(path)?;
    File::open(format!("/proc/self/fd/{}", view.as_raw_fd()))
}

/// Changes whenever the file does.
pub fn stamp(file: impl AsFd) -> io::Result<String> {
    let it = rustix::fs::fstat(file)?;
    let stamp = (it.st_dev, it.st_ino, it.st_ctime, it.st_ctime_nsec);
    Ok(format!("{stamp:?}"))
}

fn seals() -> SealFlags {
    SealFlags::SEAL | SealFlags::SHRINK | SealFlags::GROW | SealFlags::WRITE
}

/// Only an `execve` changes the answer.
fn is_sealed() -> bool {
    static ANSWER: LazyLock<bool> = LazyLock::new(runs_from_a_sealed_file);
    *ANSWER
}

fn runs_from_a_sealed_file() -> bool {
    let Ok(file) = File::open(SELF) else {
        return false;
    };
    let read_only = fstatvfs(&file).is_ok_and(|fs| fs.f_flag.contains(StatVfsMountFlags::RDONLY));
    // The root of a mount that is attached nowhere has no other name.
    let detached = std::fs::read_link(SELF)
        .is_ok_and(|path| path == Path::new("/") || path == Path::new("/ (deleted)"));
    read_only && detached || fcntl_get_seals(&file).is_ok_and(|held| held.contains(seals()))
}

/// A read-only bind mount that is attached nowhere. Once its descriptor has closed, nobody can
/// remount it, and unlike a copy it costs no memory.
fn read_only_view(path: &Path) -> io::Result<OwnedFd> {
    let view = clone_tree(CWD, path, false)?;
    let change = MountChange {
        clear: libc::MOUNT_ATTR_NOEXEC,
        ..MountChange::setting(libc::MOUNT_ATTR_RDONLY)
    };
    change.apply(&view, false)?;
    Ok(view)
}

/// For users who may not mount.
fn sealed_copy(path: &Path) -> io::Result<OwnedFd> {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    // Kernels before 6.3 do not know the flag, and need none.
    let mut copy = File::from(
        memfd_create("runtier", flags | MemfdFlags::EXEC)
            .or_else(|_| memfd_create("runtier", flags))?,
    );
    io::copy(&mut File::open(path)?, &mut copy)?;
    fcntl_add_seals(&copy, seals())?;
    Ok(copy.into())
}
