//! The two sides of a test: a host folder in a private mount namespace, and a guest.

mod device;
mod files;
mod guest;

use std::ffi::CString;
use std::fs::{self, Metadata};
use std::path::PathBuf;
use std::process::Command;

use rustix::mount::{self, MountFlags, MountPropagationFlags, UnmountFlags};
use rustix::thread::UnshareFlags;
use tempfile::TempDir;

pub use crate::limits::Limits;
use crate::{Error, FileServer, HostFiles};
pub use device::{Device, REQUEST_AT};
pub use files::{Listed, Open};
pub use guest::{Guest, ROOT, decode, terminated};

/// Small enough for a test to reach every bound.
pub const TIGHT: Limits = Limits {
    nodes: 1000,
    handles: 8,
    cached_descriptors: 3,
    unlinked_descriptors: 4,
    locked_files: 2,
    locked_ranges: 8,
    watches: 4,
};

/// A temporary folder, of which `share/` is shared. Paths are relative to `share/`.
pub struct Host(TempDir);

impl Host {
    #[expect(
        clippy::new_without_default,
        reason = "it changes the thread's namespace"
    )]
    pub fn new() -> Self {
        // SAFETY: the descriptor table stays shared; only this thread's mounts become private.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS) }.expect("tests need root");
        let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
        mount::mount_change("/", private).unwrap();
        Self::in_this_namespace()
    }

    fn in_this_namespace() -> Self {
        let folder = TempDir::new().unwrap();
        // Detaching this one mount takes along all that the test mounts below it.
        mount::mount_bind(folder.path(), folder.path()).unwrap();
        fs::create_dir(folder.path().join("share")).unwrap();
        Self(folder)
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.0.path().join("share").join(path)
    }

    pub fn write(&self, path: &str, contents: &str) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), contents).unwrap();
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    pub fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    pub fn stat(&self, path: &str) -> Metadata {
        fs::symlink_metadata(self.path(path)).unwrap()
    }

    pub fn mount(&self, kind: &str, at: &str, options: &str) {
        fs::create_dir_all(self.path(at)).unwrap();
        let options = CString::new(options).unwrap();
        mount::mount(kind, self.path(at), kind, MountFlags::empty(), &*options).unwrap();
    }

    pub fn bind(&self, source: &str, at: &str, flags: MountFlags) {
        if self.stat(source).is_dir() {
            fs::create_dir(self.path(at)).unwrap();
        } else {
            self.write(at, "");
        }
        mount::mount_bind(self.path(source), self.path(at)).unwrap();
        mount::mount_remount(self.path(at), flags | MountFlags::BIND, "").unwrap();
    }

    /// How many descriptors this process holds in the folder.
    pub fn open_descriptors(&self) -> usize {
        let targets = fs::read_dir("/proc/self/fd").unwrap();
        targets
            .filter_map(|entry| fs::read_link(entry.ok()?.path()).ok())
            .filter(|target| target.starts_with(self.0.path()))
            .count()
    }

    /// Runs `script` in the share.
    pub fn shell(&self, script: &str) {
        let mut shell = Command::new("sh");
        let status = shell
            .args(["-euc", script])
            .current_dir(self.path(""))
            .status();
        assert!(status.unwrap().success(), "{script}");
    }

    /// Another host, whose share is a copy on a file system of its own.
    pub fn copy(&self) -> Self {
        let copy = Self::in_this_namespace();
        copy.mount("tmpfs", "", "");
        self.shell(&format!("cp -a . {}", copy.path("").display()));
        copy
    }

    pub fn server(&self, limits: Limits) -> FileServer {
        FileServer::with_limits(HostFiles::open(&self.path("")), limits).unwrap()
    }

    pub fn device(&self, limits: Limits) -> Device {
        Device::new(self.server(limits))
    }

    /// A guest that carries on without mounting again.
    pub fn restore(&self, state: &[u8]) -> Result<Guest, Error> {
        let device = Device::new(restored(self.server(TIGHT), state)?);
        Ok(Guest {
            device,
            caller: (0, 0),
        })
    }

    pub fn guest(&self) -> Guest {
        Guest::new(self.device(TIGHT))
    }
}

pub fn restored(server: FileServer, mut state: &[u8]) -> Result<FileServer, Error> {
    server.restored(&mut state)
}

impl Drop for Host {
    fn drop(&mut self) {
        mount::unmount(self.0.path(), UnmountFlags::DETACH).unwrap();
    }
}
