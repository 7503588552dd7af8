//! A WebAssembly program, in whose place the engine is executed. `wasm/src/launch.rs` is the other side.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;

use rustix::fs::{Access, AtFlags, CWD, FileType, StatVfsMountFlags, accessat, stat, statvfs};
use rustix::io::{Errno, FdFlags, fcntl_setfd};

use crate::{Context, Error, Result};

/// Of the engine's variables. Whoever could set them would choose its native code.
const PREFIX: &str = "_RUNTIER_WASM_";

/// The container must have no way to write to either file, even by opening it again.
#[derive(Debug)]
pub struct Module {
    /// In the container.
    pub path: PathBuf,
    pub engine: OwnedFd,
    /// Without it, the engine compiles the module itself.
    pub code: Option<Code>,
}

#[derive(Debug)]
pub struct Code {
    pub file: OwnedFd,
    /// The SHA-256 of what it was compiled from.
    pub digest: String,
}

impl Module {
    /// The engine's comes first.
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let code = self.code.iter().map(|code| code.file.as_fd());
        [self.engine.as_fd()].into_iter().chain(code)
    }

    /// As the user. Toolchains do not make a module executable, so it need only be readable.
    pub(super) fn check(&self) -> Result<()> {
        let path = &self.path;
        let found = stat(path).with_action(|| format!("stat {}", path.display()))?;
        let is_denied = !FileType::from_raw_mode(found.st_mode).is_file()
            || accessat(CWD, path, Access::READ_OK, AtFlags::EACCESS) == Err(Errno::ACCESS)
            || statvfs(path).is_ok_and(|it| it.f_flag.contains(StatVfsMountFlags::NOEXEC));
        if is_denied {
            return Err(Error::Reported("permission denied".into()));
        }
        Ok(())
    }

    /// Just before the `execve`. Returns the engine's environment.
    pub(super) fn hand_over(&self, mut env: Vec<String>) -> Vec<String> {
        env.retain(|entry| !entry.starts_with(PREFIX));
        env.push(format!("{PREFIX}MODULE={}", self.path.display()));
        if let Some(Code { file, digest }) = &self.code
            && fcntl_setfd(file, FdFlags::empty()).is_ok()
        {
            env.push(format!("{PREFIX}CODE={}:{digest}", file.as_raw_fd()));
        }
        env
    }
}
