//! A share like a sandbox's, and the check that a guest changes only its writable part.
//!
//! ```text
//! outside/secret   not shared
//! sealed/          shared as ro/
//! share/           read-only, with ro/ and the writable rw/
//! ```

use std::fs::{self, Permissions};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, chown, chroot, symlink};
use std::path::{Path, PathBuf};
use std::{env, panic, thread};

use runtier_fs::rig::Host;
use rustix::fs::{listxattr, removexattr};
use rustix::mount::{MountFlags, mount_remount};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use crate::allocations;

/// Both the name and the contents of a file that is not shared.
pub const SECRET: &str = "only the host may ever read these words";

pub struct Scratch {
    pub host: Host,
    at_first: Vec<Entry>,
}

/// The change time stands for the owner, the mode, the links and the extended attributes.
#[derive(Debug, PartialEq)]
struct Entry {
    path: PathBuf,
    changed: (i64, i64),
    contents: Option<Vec<u8>>,
}

impl Scratch {
    /// Lends this thread's share, with the same files each time.
    pub fn with<T>(work: impl FnOnce(&Self) -> T) -> T {
        thread_local!(static SCRATCH: Scratch = Scratch::new());
        SCRATCH.with(|scratch| {
            scratch.fill();
            let result = work(scratch);
            assert_eq!(survey(&scratch.host), scratch.at_first);
            scratch.empty();
            result
        })
    }

    /// Runs `work` with the scratch folder as its root, so that a real escape would harm nothing.
    pub fn enclose<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let enclosed = || {
            // SAFETY: the descriptor table stays shared; only this thread's root becomes its own.
            unsafe { unshare_unsafe(UnshareFlags::FS) }.unwrap();
            chroot(self.host.path("..")).unwrap();
            env::set_current_dir("/").unwrap();
            allocations::largest_in(work)
        };
        let outcome = thread::scope(|scope| scope.spawn(enclosed).join());
        let (result, largest) = outcome.unwrap_or_else(|cause| panic::resume_unwind(cause));
        allocations::note(largest);
        result
    }

    fn new() -> Self {
        let host = Host::new();
        host.mount("tmpfs", "", "");
        for name in ["outside/secret", &format!("outside/{SECRET}")] {
            host.write(&format!("../{name}"), SECRET);
        }
        host.write("../sealed/file", "sealed");
        host.write("../sealed/folder/file", "sealed");
        symlink("../outside", host.path("../sealed/link")).unwrap();
        host.bind("../sealed", "ro", MountFlags::RDONLY);
        host.mount("tmpfs", "rw", "size=256k,nr_inodes=256");
        mount_remount(host.path(""), MountFlags::BIND | MountFlags::RDONLY, "").unwrap();
        let at_first = survey(&host);
        Self { host, at_first }
    }

    fn fill(&self) {
        self.host.write("rw/file", "open to the guest");
        self.host.write("rw/folder/file", "");
        symlink("../../outside", self.host.path("rw/link")).unwrap();
        symlink("/outside/secret", self.host.path("rw/folder/link")).unwrap();
    }

    fn empty(&self) {
        let top = self.host.path("rw");
        remove_all_in(&top);
        chown(&top, Some(0), Some(0)).unwrap();
        fs::set_permissions(&top, Permissions::from_mode(0o755)).unwrap();
        let mut names = vec![0; 1 << 16];
        let length = listxattr(&top, &mut names).unwrap();
        for name in names[..length].split(|&byte| byte == 0) {
            if name.starts_with(b"user.") || name == b"security.capability" {
                removexattr(&top, name).unwrap();
            }
        }
    }
}

fn remove_all_in(folder: &Path) {
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let status = path.symlink_metadata().unwrap();
        let is_device = status.rdev() != 0 || status.file_type().is_block_device();
        assert!(!is_device, "the guest made the device {}", path.display());
        if status.is_dir() {
            remove_all_in(&path);
            fs::remove_dir(path).unwrap();
        } else {
            fs::remove_file(path).unwrap();
        }
    }
}

/// All but the writable part.
fn survey(host: &Host) -> Vec<Entry> {
    let (mut waiting, mut entries) = (vec![host.path("..")], Vec::new());
    while let Some(path) = waiting.pop() {
        let status = path.symlink_metadata().unwrap();
        if status.is_dir() {
            let below = fs::read_dir(&path)
                .unwrap()
                .map(|entry| entry.unwrap().path());
            // What is in ro/ is seen in sealed/.
            waiting
                .extend(below.filter(|it| !it.ends_with("share/rw") && !it.ends_with("share/ro")));
        }
        entries.push(Entry {
            changed: (status.ctime(), status.ctime_nsec()),
            contents: status.is_file().then(|| fs::read(&path).unwrap()),
            path,
        });
    }
    entries
}
