//! Opening a checkpoint for a new container.

use std::fs::File;
use std::io::{Read, Seek};

use runtier_container::Context;

use crate::host::large_files::ReadOnlyFolder;
use crate::host::verified::is_intact;
use crate::model::{Error, Layout, Result};
use crate::state::Checkpoint;
use crate::state::manifest::Part;

const DAMAGED: &str = "this part of the checkpoint is truncated or damaged: its checksum is wrong";

pub struct Opened<'a> {
    checkpoint: &'a Checkpoint,
    folder: ReadOnlyFolder,
}

impl<'a> Opened<'a> {
    /// Refuses a bundle that the saved guest does not fit.
    pub fn of(checkpoint: &'a Checkpoint, layout: &Layout) -> Result<Self> {
        let dir = &checkpoint.dir;
        if let Some(difference) = checkpoint.manifest.layout.difference(layout) {
            let reason = format!("the bundle differs from the checkpoint's: {difference}");
            return Err(Error::file(dir, reason));
        }
        let folder = ReadOnlyFolder::open(dir).with_action(|| format!("open {}", dir.display()))?;
        Ok(Self { checkpoint, folder })
    }

    pub fn part(&self, part: Part) -> Result<File> {
        let Checkpoint { dir, manifest } = self.checkpoint;
        let name = part.name(manifest.generation);
        let path = dir.join(&name);
        let file = (self.folder.file(&name)).with_action(|| format!("open {}", path.display()))?;
        let check = (manifest.checksums.get(&part)).map(|sum| is_intact(&file, *sum));
        match (check.transpose()).with_action(|| format!("read {}", path.display()))? {
            Some(false) => Err(Error::file(path, DAMAGED)),
            _ => Ok(file),
        }
    }

    /// What each standard stream had yet to deliver.
    pub fn unsent(&self) -> Result<[Vec<u8>; 3]> {
        let mut unsent: [Vec<u8>; 3] = Default::default();
        for (part, bytes) in Part::STREAMS.into_iter().zip(&mut unsent) {
            if self.checkpoint.manifest.checksums.contains_key(&part) {
                let mut file = self.part(part)?;
                (file.rewind().and_then(|()| file.read_to_end(bytes)))
                    .action("read the checkpoint's standard streams")?;
            }
        }
        Ok(unsent)
    }
}
