//! Telling one layer of an image from another, on any host.

use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;

use runtier_fs::checksum;
use rustix::fs::FileType;
use sha2::{Digest, Sha256};

use crate::folder::{Folder, at, kind_of};

/// Of the names, modes, targets and contents. Times and owners depend on who unpacked it, and when.
/// It finds a slip, and is no proof against a forger. Snapshots hold it, so it never changes.
pub fn digest(layer: impl AsFd) -> io::Result<String> {
    let (mut sum, mut waiting) = (Sha256::new(), vec![PathBuf::new()]);
    while let Some(path) = waiting.pop() {
        let here = |errno| at(&path, errno);
        let folder = Folder::open(&layer, &path).map_err(here)?;
        for name in folder.names().map_err(here)? {
            let path = path.join(&name);
            let describe = || {
                let status = folder.status(&name)?.ok_or(io::ErrorKind::NotFound)?;
                let rest = match kind_of(&status) {
                    FileType::RegularFile => checksum(folder.file(&name)?.0)?.to_string().into(),
                    FileType::Symlink => folder.target(&name)?,
                    _ => Default::default(),
                };
                io::Result::Ok((status, rest))
            };
            let (status, rest) = describe().map_err(|error| at(&path, error))?;
            for part in [path.as_os_str(), status.st_mode.to_string().as_ref(), &rest] {
                sum.update(part.as_encoded_bytes());
                sum.update([0]);
            }
            waiting.extend(kind_of(&status).is_dir().then_some(path));
        }
    }
    Ok(format!("{:x}", sum.finalize()))
}
