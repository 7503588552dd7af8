//! What takes as long to work out as the rest of a start, such as Docker's compiled seccomp profile.
//!
//! An entry is a file. It counts only if its seal, a hash of it and of all that
//! it was made from, is right. The seal is a `trusted.` attribute, which takes the host's
//! `CAP_SYS_ADMIN` to set, so even a container that can write in the folder cannot forge one.
//! Any failure here means only that it is worked out again.

use std::ffi::CStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{
    AtFlags, Mode, OFlags, XattrFlags, fgetxattr, fsetxattr, mkdir, open, openat, unlinkat,
};
use serde::Serialize;
use sha2::{Digest, Sha256};

use crate::Result;

/// One for all state roots, and emptied by a reboot.
pub const CACHE_DIR: &str = "/run/runtier-seccomp";
const SEAL: &str = "trusted.runtier.seal";
/// The longest program that the kernel takes.
const MAX_BYTES: u64 = 4096 * 8;

/// What `compile` makes of `source`, from the cache in `dir` if it is there.
pub fn fetch(
    dir: &Path,
    source: &impl Serialize,
    compile: impl FnOnce() -> Result<Vec<u8>>,
) -> Result<Vec<u8>> {
    let Ok(entry) = Entry::of(dir, source) else {
        return compile();
    };
    if let Ok(program) = entry.read() {
        return Ok(program);
    }
    let program = compile()?;
    if let Err(error) = entry.write(&program) {
        log::debug!("the cache has not kept an entry: {error}");
    }
    Ok(program)
}

struct Entry {
    dir: OwnedFd,
    key: [u8; 32],
}

impl Entry {
    fn of(dir: &Path, source: &impl Serialize) -> io::Result<Self> {
        let _ = mkdir(dir, Mode::RWXU);
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let dir = open(dir, flags, Mode::empty())?;
        // The compiler is linked into this program, and asks the kernel which actions it has.
        let own = std::fs::metadata("/proc/self/exe")?;
        let compiler = (own.dev(), own.ino(), own.ctime(), own.ctime_nsec());
        let kernel = rustix::system::uname();
        let build = [kernel.release(), kernel.version()].map(CStr::to_bytes);
        let inputs = serde_json::to_vec(&(compiler, build, source))?;
        let key = Sha256::digest(inputs).into();
        Ok(Self { dir, key })
    }

    /// Keys share 256 names, which bounds the folder at 8 MiB with nothing to evict.
    fn name(&self) -> String {
        format!("{:02x}", self.key[0])
    }

    fn seal(&self, program: &[u8]) -> [u8; 32] {
        let hash = Sha256::new_with_prefix(self.key).chain_update(program);
        hash.finalize().into()
    }

    fn open(&self, flags: OFlags) -> io::Result<File> {
        let flags = flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        Ok(openat(&self.dir, self.name(), flags, Mode::RUSR)?.into())
    }

    fn read(&self) -> io::Result<Vec<u8>> {
        let file = self.open(OFlags::RDONLY)?;
        let (mut seal, mut program) = ([0; 32], Vec::with_capacity(16 << 10));
        fgetxattr(&file, SEAL, &mut seal)?;
        file.take(MAX_BYTES).read_to_end(&mut program)?;
        if seal == self.seal(&program) {
            Ok(program)
        } else {
            Err(io::ErrorKind::InvalidData.into())
        }
    }

    /// The seal goes on last, so a reader finds a whole entry or none.
    fn write(&self, program: &[u8]) -> io::Result<()> {
        if program.len() as u64 > MAX_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let _ = unlinkat(&self.dir, self.name(), AtFlags::empty());
        let mut file = self.open(OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?;
        file.write_all(program)?;
        let seal = self.seal(program);
        Ok(fsetxattr(file, SEAL, &seal, XattrFlags::CREATE)?)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::PathBuf;

    use oci_spec::runtime::LinuxSeccomp;

    use super::*;

    fn profile(errno: u32) -> LinuxSeccomp {
        let json = format!(r#"{{"defaultAction":"SCMP_ACT_ERRNO","defaultErrnoRet":{errno}}}"#);
        crate::spec::parse(json.as_bytes()).unwrap()
    }

    /// What the cache gives, when compiling would give `fresh`.
    fn get(dir: &Path, errno: u32, fresh: &str) -> String {
        String::from_utf8(fetch(dir, &profile(errno), || Ok(fresh.into())).unwrap()).unwrap()
    }

    fn file_of(dir: &Path, errno: u32) -> PathBuf {
        dir.join(Entry::of(dir, &profile(errno)).unwrap().name())
    }

    #[test]
    fn a_profile_is_compiled_once() {
        let dir = tempfile::tempdir().unwrap();
        assert_eq!(get(dir.path(), 1, "first"), "first");
        assert_eq!(get(dir.path(), 1, "second"), "first");
    }

    #[test]
    fn profiles_that_share_a_name_never_get_each_others_program() {
        let dir = tempfile::tempdir().unwrap();
        for errno in (0..600).chain(0..600) {
            let program = errno.to_string();
            assert_eq!(get(dir.path(), errno, &program), program);
        }
        assert!(fs::read_dir(dir.path()).unwrap().count() <= 256);
    }

    #[test]
    fn a_damaged_entry_is_replaced() {
        let damages: [fn(&Path); 5] = [
            |file| fs::write(file, "weaker").unwrap(),
            |file| fs::write(file, "").unwrap(),
            |file| rustix::fs::removexattr(file, SEAL).unwrap(),
            |file| {
                fs::remove_file(file).unwrap();
                rustix::fs::mkfifoat(rustix::fs::CWD, file, Mode::RWXU).unwrap();
            },
            |file| {
                fs::rename(file, file.with_extension("moved")).unwrap();
                std::os::unix::fs::symlink(file.with_extension("moved"), file).unwrap();
            },
        ];
        for damage in damages {
            let dir = tempfile::tempdir().unwrap();
            get(dir.path(), 1, "stored");
            damage(&file_of(dir.path(), 1));
            assert_eq!(get(dir.path(), 1, "mended"), "mended");
            assert_eq!(get(dir.path(), 1, "unused"), "mended");
        }
    }

    #[test]
    fn a_link_in_place_of_the_folder_is_not_followed() {
        let (parent, other) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let dir = parent.path().join("cache");
        std::os::unix::fs::symlink(other.path(), &dir).unwrap();
        assert_eq!(get(&dir, 1, "fresh"), "fresh");
        assert_eq!(fs::read_dir(other.path()).unwrap().count(), 0);
    }
}
