//! The steps that a [`Journal`](crate::journal::Journal) has to undo, and their copy in a file.
//!
//! A step is written before it is taken, and removed after it is undone. So whenever its process
//! is killed, only the last one is in doubt.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};

use crate::attributes::Attributes;

/// A file that a release has left must open in the next, so these may only gain variants, at the end.
#[derive(Serialize, Deserialize)]
pub enum Change {
    /// The first step, for the root with this device and inode. Its path names the folder aside.
    Began(u64, u64),
    Made,
    /// With its name in the folder aside.
    Moved(u64),
    RemovedFolder,
    /// What a folder had before.
    Attributes(Attributes),
}

#[derive(Serialize, Deserialize)]
pub struct Step {
    pub path: OsString,
    pub change: Change,
}

pub struct UndoLog {
    /// Each with where it ends in the file.
    steps: Vec<(Step, u64)>,
    file: Option<File>,
}

impl UndoLog {
    /// Without a file, it ends with its process.
    pub fn new(file: Option<File>) -> io::Result<Self> {
        let mut log = Self {
            steps: Vec::new(),
            file,
        };
        log.truncate(0).map(|()| log)
    }

    /// A step that is not whole was never taken.
    pub fn read(mut file: File) -> io::Result<Self> {
        let (mut bytes, mut steps) = (Vec::new(), Vec::new());
        file.rewind().and_then(|()| file.read_to_end(&mut bytes))?;
        let mut rest = &bytes[..];
        while let Ok((step, after)) = postcard::take_from_bytes(rest) {
            rest = after;
            steps.push((step, (bytes.len() - rest.len()) as u64));
        }
        let file = Some(file);
        Ok(Self { steps, file })
    }

    pub fn count(&self) -> usize {
        self.steps.len()
    }

    pub fn step(&self, index: usize) -> Option<&Step> {
        self.steps.get(index).map(|(step, _)| step)
    }

    pub fn push(&mut self, step: Step) -> io::Result<()> {
        let (start, bytes) = (self.end(), postcard::to_stdvec(&step));
        let bytes = bytes.map_err(io::Error::other)?;
        (self.file.iter()).try_for_each(|file| file.write_all_at(&bytes, start))?;
        self.steps.push((step, start + bytes.len() as u64));
        Ok(())
    }

    /// Keeps the first `count` steps.
    pub fn truncate(&mut self, count: usize) -> io::Result<()> {
        self.steps.truncate(count);
        (self.file.iter()).try_for_each(|file| file.set_len(self.end()))
    }

    fn end(&self) -> u64 {
        self.steps.last().map_or(0, |(_, end)| *end)
    }
}
