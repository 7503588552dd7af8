//! Where paths lead, or will lead once they exist.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::Path;

use runtier_container::{Context, Result};
use rustix::io::Errno;

use super::mount_table::{Inode, MountTable, Place};

/// Most guarded paths are missing from the same few folders, so it remembers its answers. They age,
/// so it is for one look at the host.
pub struct Places<'a> {
    table: &'a MountTable,
    known: HashMap<OsString, (Place, Option<Inode>)>,
}

impl<'a> Places<'a> {
    pub fn new(table: &'a MountTable) -> Self {
        let known = HashMap::new();
        Self { table, known }
    }

    pub fn of(&mut self, path: &Path) -> Result<(Place, Option<Inode>)> {
        if let Some(found) = self.known.get(path.as_os_str()) {
            return Ok(found.clone());
        }
        let found = match (self.table.find(path), path.parent().zip(path.file_name())) {
            (Ok(Some((mount, inode))), _) => (mount.place, Some(inode)),
            // Another user's folder is closed to a rootless runtime, and so to its containers.
            (Err(error), _) if !error.is(Errno::ACCESS) => return Err(error),
            (_, Some((parent, name))) => {
                let (mut place, _) = self.of(parent)?;
                place.path.push(name);
                (place, None)
            }
            (_, None) => {
                return Err(Errno::NOENT).with_action(|| format!("locate {}", path.display()));
            }
        };
        self.known.insert(path.into(), found.clone());
        Ok(found)
    }
}
