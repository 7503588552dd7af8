//! Appending. The runtime's commands and the gateway take turns under the file's lock.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::Errno;

use crate::{Chain, Event};

/// More than any record: their writers cut what they quote.
const MAX_RECORD: u64 = 256 << 10;
/// More than any record of traffic.
const ROOM: u64 = 2 << 10;

/// Makes the file and its folder if need be.
pub fn open(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    options.read(true).write(true).create(true).mode(0o600);
    match (options.open(path), path.parent()) {
        (Err(error), Some(dir)) if error.kind() == io::ErrorKind::NotFound => {
            DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
            options.open(path)
        }
        (other, _) => other,
    }
}

pub struct Log {
    file: File,
    container: String,
    /// The file's length and its end, as we left them.
    last: (u64, Chain),
    /// The disk has room for the file to grow this long.
    reserved: u64,
    /// The file's change time when it last proved to have the log's name.
    checked: (i64, i64),
}

impl Log {
    /// `file` is open for reading and writing, and nobody else writes through the same opening.
    pub fn new(file: File, container: &str) -> Self {
        Self {
            file,
            container: container.to_owned(),
            last: Default::default(),
            reserved: 0,
            checked: (0, 0),
        }
    }

    /// Has the disk set room aside, so that the next record will fit.
    pub fn reserve(&mut self) -> io::Result<()> {
        let length = self.file.metadata()?.len();
        if length + ROOM > self.reserved {
            self.reserved = 0;
            match fallocate(&self.file, FallocateFlags::KEEP_SIZE, length, 2 * ROOM) {
                // Then only a write tells.
                Ok(()) | Err(Errno::OPNOTSUPP) => self.reserved = length + 2 * ROOM,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// Whether the file has been removed or emptied, or changed by something other than a write, as by a rename.
    pub fn may_have_moved(&self) -> io::Result<bool> {
        let file = self.file.metadata()?;
        let changed = (file.ctime(), file.ctime_nsec());
        Ok(file.nlink() == 0
            || file.len() < self.last.0
            || ![(file.mtime(), file.mtime_nsec()), self.checked].contains(&changed))
    }

    /// `file` has the log's name. If it lacks the records so far, says how many they were.
    pub fn continue_in(&mut self, file: File) -> io::Result<Option<u64>> {
        let (old, new) = (self.file.metadata()?, file.metadata()?);
        if (old.dev(), old.ino()) == (new.dev(), new.ino()) {
            self.checked = (old.ctime(), old.ctime_nsec());
            if old.len() >= self.last.0 {
                return Ok(None);
            }
        }
        let written = self.read_end(old.len()).map_or(0, |(_, end)| end.length);
        let records = written.max(self.last.1.length);
        *self = Self::new(file, &self.container);
        Ok(Some(records))
    }

    /// After a failure, such as a full disk, the log is as it was.
    pub fn record(&mut self, event: &Event) -> io::Result<()> {
        self.file.lock()?;
        let outcome = self.append(event);
        self.file.unlock().and(outcome)
    }

    fn append(&mut self, event: &Event) -> io::Result<()> {
        let length = self.file.metadata()?.len();
        if length != self.last.0 {
            self.last = self.read_end(length)?;
        }
        let (at, chain) = &self.last;
        let (line, chain) = chain.extended(&self.container, event);
        (self.file.write_all_at(line.as_bytes(), *at)).inspect_err(|_| {
            // Cutting the file gives up what was set aside.
            self.reserved = 0;
            drop(self.file.set_len(*at));
        })?;
        self.last = (at + line.len() as u64, chain);
        Ok(())
    }

    /// Cuts off half a record, as a writer that was killed may leave.
    fn read_end(&self, length: u64) -> io::Result<(u64, Chain)> {
        let damaged = || io::Error::other("its last record is damaged: move the file away");
        for window in [2 << 10, 2 * MAX_RECORD] {
            let start = length.saturating_sub(window);
            let mut tail = vec![0; (length - start).try_into().expect("the window is small")];
            self.file.read_exact_at(&mut tail, start)?;
            let mut pieces = tail.rsplit(|byte| *byte == b'\n');
            let (torn, last) = (pieces.next().unwrap_or_default(), pieces.next());
            if pieces.next().is_none() && start > 0 {
                continue;
            }
            let chain = last.map_or(Ok(Chain::default()), serde_json::from_slice);
            let (whole, chain) = (length - torn.len() as u64, chain.map_err(|_| damaged())?);
            if whole < length {
                self.file.set_len(whole)?;
            }
            return Ok((whole, chain));
        }
        Err(damaged())
    }
}
