//! What the shim keeps in a bundle, for the `delete` that comes after its death.

use std::fs;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use containerd_shim_protos::api::DeleteResponse;
use containerd_shim_protos::protobuf::MessageField;
use containerd_shim_protos::protobuf::well_known_types::timestamp::Timestamp;
use serde::{Deserialize, Serialize};

const RECORD_FILE: &str = "runtier-shim.json";
/// Engines read this one when they restart.
const ADDRESS_FILE: &str = "address";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ending {
    pub status: u32,
    pub at: SystemTime,
}

impl Ending {
    /// containerd's status for a process whose own is not known.
    pub const UNKNOWN: u32 = 255;

    pub fn now(status: u32) -> Self {
        let at = SystemTime::now();
        Self { status, at }
    }

    pub fn timestamp(self) -> MessageField<Timestamp> {
        MessageField::some(self.at.into())
    }

    pub fn of_deleted(self, pid: u32) -> DeleteResponse {
        DeleteResponse {
            pid,
            exit_status: self.status,
            exited_at: self.timestamp(),
            ..Default::default()
        }
    }
}

/// A later release's `delete` may read it, so fields can only be added.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    pub state_root: PathBuf,
    pub mounts_rootfs: bool,
    pub pid: u32,
    pub ending: Option<Ending>,
}

impl Record {
    /// There is none until the engine has asked for a container.
    pub fn read(bundle: &Path) -> Result<Option<Self>> {
        let path = bundle.join(RECORD_FILE);
        let record = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.and_then(|json| Ok(serde_json::from_slice(&json)?)),
        };
        record.with_context(|| format!("read {}", path.display()))
    }

    pub fn write(&self, bundle: &Path) -> Result<()> {
        replace(bundle, RECORD_FILE, &serde_json::to_vec(self)?)
    }
}

pub fn read_address(bundle: &Path) -> Option<String> {
    fs::read_to_string(bundle.join(ADDRESS_FILE)).ok()
}

pub fn write_address(bundle: &Path, address: &str) -> Result<()> {
    replace(bundle, ADDRESS_FILE, address.as_bytes())
}

fn replace(bundle: &Path, name: &str, bytes: &[u8]) -> Result<()> {
    let path = bundle.join(name);
    let temporary = bundle.join(format!(".{name}.{}", std::process::id()));
    // A workload that has the bundle may have planted a link there.
    let _ = fs::remove_file(&temporary);
    let written = (fs::File::create_new(&temporary))
        .and_then(|mut file| file.write_all(bytes))
        .and_then(|()| fs::rename(&temporary, &path));
    written.with_context(|| format!("write {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_in_the_bundle_is_not_followed() {
        let bundle = tempfile::tempdir().unwrap();
        let (bundle, target) = (bundle.path(), bundle.path().join("target"));
        fs::write(&target, "kept").unwrap();
        let temporary = format!(".{ADDRESS_FILE}.{}", std::process::id());
        for name in [ADDRESS_FILE, &temporary] {
            std::os::unix::fs::symlink(&target, bundle.join(name)).unwrap();
        }
        write_address(bundle, "new").unwrap();
        assert_eq!(read_address(bundle).unwrap(), "new");
        assert_eq!(fs::read_to_string(target).unwrap(), "kept");
    }
}
