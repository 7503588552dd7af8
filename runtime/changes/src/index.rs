//! What a capture knows of each file, and its stored form. The bytes are in a data file beside it.
//!
//! postcard numbers variants and fields by position, so these types are part of the snapshot's format.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::Path;

use rustix::fs::FileType;
use serde::{Deserialize, Serialize};

use crate::attributes::Attributes;
use crate::contents::{Contents, Stamp};

/// The first folder is the root.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Index(pub(crate) Vec<SavedFolder>);

#[derive(Debug, Serialize, Deserialize)]
pub struct SavedFolder {
    pub attributes: Attributes,
    /// All of them, in order.
    pub entries: Vec<(OsString, Entry)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Entry {
    /// It is as the image has it, and so is all that is below it.
    Untouched,
    /// Its place in the index.
    Folder(usize),
    File(SavedFile),
    Link(Attributes, OsString),
    /// A FIFO, a socket or a whiteout.
    Special(Attributes),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SavedFile {
    pub attributes: Attributes,
    pub contents: Contents,
    pub stamp: Option<Stamp>,
    /// The same for all the names of one file.
    pub inode: (u64, u64),
    /// Whether it has not changed since the container was created.
    pub is_original: bool,
}

impl Index {
    pub fn write(&self, mut file: &File) -> io::Result<()> {
        file.write_all(&postcard::to_stdvec(self).map_err(io::Error::other)?)
    }

    /// An imported snapshot may hold anything.
    pub fn read(mut file: &File) -> io::Result<Self> {
        let mut bytes = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut bytes))?;
        let index = postcard::from_bytes(&bytes).ok().filter(Self::is_possible);
        index.ok_or_else(|| io::Error::other("the list of its files is damaged"))
    }

    fn is_possible(&self) -> bool {
        let mut is_reached = vec![false; self.0.len()];
        let mut is_possible = |(name, entry): &(OsString, Entry)| {
            is_name(name)
                && match entry {
                    Entry::Folder(at) => (is_reached.get_mut(*at).filter(|_| *at > 0))
                        .is_some_and(|it| !std::mem::replace(it, true)),
                    Entry::File(file) => file.contents.is_possible(),
                    Entry::Special(attributes) => is_special(attributes.mode),
                    Entry::Untouched | Entry::Link(..) => true,
                }
        };
        let is_whole = |folder: &SavedFolder| {
            folder.entries.is_sorted_by(|one, next| one.0 < next.0)
                && folder.entries.iter().all(&mut is_possible)
        };
        !self.0.is_empty() && self.0.iter().all(is_whole)
    }
}

fn is_name(name: &OsStr) -> bool {
    Path::new(name).file_name() == Some(name)
}

fn is_special(mode: u32) -> bool {
    matches!(
        FileType::from_raw_mode(mode),
        FileType::Fifo | FileType::Socket | FileType::CharacterDevice
    )
}
