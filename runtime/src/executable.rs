//! The runtime's own program file.

use std::ffi::{CString, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use runtier_container::Context;
use runtier_container::rootfs::clone_tree;
use runtier_container::sys::{self, MountChange};
use rustix::fs::{
    CWD, MemfdFlags, SealFlags, StatVfsMountFlags, fcntl_add_seals, fcntl_get_seals, fstatvfs,
    memfd_create,
};

use crate::Result;

const SELF: &str = "/proc/self/exe";
/// Carries the program's path across [`seal`], after which /proc no longer shows it.
const INSTALLED_AT: &str = "_RUNTIER_INSTALLED_AT";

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
    let program = read_only_view()
        .or_else(|_| sealed_copy())
        .action("protect the runtime's program file")?;
    let text = |string: OsString| {
        CString::new(string.into_vec()).expect("the kernel passed it as a C string")
    };
    let inherited = std::env::vars_os().filter(|(name, _)| name != INSTALLED_AT);
    let env: Vec<CString> = inherited
        .chain([(INSTALLED_AT.into(), installed.into())])
        .map(|(name, value)| text([name, value].join("=".as_ref())))
        .collect();
    let args: Vec<CString> = std::env::args_os().map(text).collect();
    Ok(Err(sys::execute(Some(program.as_fd()), c"", &args, &env))
        .action("run the protected program file")?)
}

fn seals() -> SealFlags {
    SealFlags::SEAL | SealFlags::SHRINK | SealFlags::GROW | SealFlags::WRITE
}

fn is_sealed() -> bool {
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
fn read_only_view() -> io::Result<OwnedFd> {
    let view = clone_tree(CWD, SELF, false)?;
    MountChange::setting(libc::MOUNT_ATTR_RDONLY).apply(&view, false)?;
    Ok(view)
}

/// For users who may not mount.
fn sealed_copy() -> io::Result<OwnedFd> {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    // Kernels before 6.3 do not know the flag, and need none.
    let mut copy = File::from(
        memfd_create("runtier", flags | MemfdFlags::EXEC)
            .or_else(|_| memfd_create("runtier", flags))?,
    );
    io::copy(&mut File::open(SELF)?, &mut copy)?;
    fcntl_add_seals(&copy, seals())?;
    Ok(copy.into())
}
