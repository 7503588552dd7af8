//! Appending. The runtime's commands and the gateway take turns under the file's lock.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use crate::{Chain, Event};

/// More than any record: their writers cut what they quote.
const MAX_RECORD: u64 = 256 << 10;

pub struct Log {
    file: File,
    container: String,
    /// The file's length and its end, as we left them.
    last: (u64, Chain),
}

impl Log {
    /// `file` is open for reading and writing, and nobody else writes through the same opening.
    pub fn new(file: File, container: &str) -> Self {
        Self {
            file,
            container: container.to_owned(),
            last: Default::default(),
        }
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
        (self.file.write_all_at(line.as_bytes(), *at))
            .inspect_err(|_| drop(self.file.set_len(*at)))?;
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
