//! The files of a container's root that its processes have open or mapped at a checkpoint.
//!
//! gVisor finds them again by name alone. A copy would run on in the middle of another program.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use oci_spec::runtime::Spec;
use sha2::{Digest, Sha256};

use crate::spec::SpecExt;
use crate::{Error, Result};

/// Besides the length. The host waits only seconds for the agent.
const COMPARED: u64 = 64 << 20;

#[derive(Default)]
pub struct HeldFiles(BTreeMap<PathBuf, [u8; 32]>);

impl HeldFiles {
    /// `root` is the container's. The processes must be stopped.
    pub fn of(pids: &[i32], root: &Path, spec: &Spec) -> Self {
        let mounts = spec.mount_list().iter();
        let mounts = mounts.map(|it| Path::new("/").join(it.destination()));
        let mounts: Vec<_> = mounts.collect();
        let mut paths: BTreeSet<_> = pids.iter().flat_map(|pid| held_by(*pid)).collect();
        paths.retain(|path| path.is_absolute() && !mounts.iter().any(|it| path.starts_with(it)));
        let with_digest = |path: PathBuf| Some((digest(root, &path).ok()?, path));
        let files = paths.into_iter().filter_map(with_digest);
        Self(files.map(|(digest, path)| (path, digest)).collect())
    }

    pub fn check(&self, root: &Path) -> Result<()> {
        let mut files = self.0.iter();
        match files.find(|(path, saved)| digest(root, path).ok().as_ref() != Some(saved)) {
            Some((path, _)) => Err(Error::Refused(format!(
                "{} was open at the checkpoint, and its contents have changed since",
                path.display()
            ))),
            None => Ok(()),
        }
    }
}

fn held_by(pid: i32) -> Vec<PathBuf> {
    let open = fs::read_dir(format!("/proc/{pid}/fd"))
        .into_iter()
        .flatten();
    let open = open.flatten().flat_map(|it| fs::read_link(it.path()));
    let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
    let maps = String::from_utf8_lossy(&maps);
    let mapped = maps.lines().filter_map(|line| line.get(line.find('/')?..));
    open.chain(mapped.map(PathBuf::from)).collect()
}

fn digest(root: &Path, path: &Path) -> io::Result<[u8; 32]> {
    let path = root.join(path.strip_prefix("/").unwrap_or(path));
    // Opening a FIFO would wait for a writer.
    if !path.symlink_metadata()?.is_file() {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    let file = File::open(path)?;
    let mut digest = Sha256::new_with_prefix(file.metadata()?.len().to_le_bytes());
    let mut file = io::BufReader::with_capacity(256 << 10, file.take(COMPARED));
    io::copy(&mut file, &mut digest)?;
    Ok(digest.finalize().into())
}
