//! Threads that copy streams, and can be told to finish before a stream has ended.

use std::fs::File;
use std::io::{ErrorKind, PipeReader, PipeWriter, Read, Write};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;

use crate::thread::spawn_thread;

const BUFFER: usize = 32 << 10;
/// The most that a pipe holds without privilege. Whatever follows was written after the finish.
const LAST_BYTES: usize = 1 << 20;

/// Dropping it is the same as [`Self::finish`].
#[derive(Default)]
pub struct Pumps {
    /// Closing the writer tells the threads to finish.
    signal: Option<(Arc<PipeReader>, PipeWriter)>,
    pub outputs: Outputs,
}

/// How many of the threads that copy output are running.
#[derive(Clone, Default)]
pub struct Outputs(Arc<(Mutex<usize>, Condvar)>);

impl Outputs {
    pub fn await_end(&self, limit: Duration) {
        let (count, changed) = &*self.0;
        drop(changed.wait_timeout_while(count.lock().unwrap(), limit, |count| *count > 0));
    }
}

impl Pumps {
    pub fn input(&mut self, from: File, to: File) -> Result<()> {
        let finish = self.signal()?;
        spawn_thread(move || copy(from, to, &finish))
    }

    pub fn output(&mut self, from: File, to: File) -> Result<()> {
        let (finish, running) = (self.signal()?, self.outputs.0.clone());
        let mut count = self.outputs.0.0.lock().unwrap();
        spawn_thread(move || {
            copy(from, to, &finish);
            *running.0.lock().unwrap() -= 1;
            running.1.notify_all();
        })?;
        *count += 1;
        Ok(())
    }

    fn signal(&mut self) -> Result<Arc<PipeReader>> {
        let (reader, writer) = match self.signal.take() {
            Some(signal) => signal,
            None => std::io::pipe().map(|(reader, writer)| (Arc::new(reader), writer))?,
        };
        self.signal = Some((reader.clone(), writer));
        Ok(reader)
    }

    /// Each thread copies what is already there, and closes its ends.
    pub fn finish(&mut self) {
        self.signal = None;
    }
}

fn copy(mut from: File, mut to: File, finish: &PipeReader) {
    let (mut buffer, mut allowance) = (vec![0; BUFFER], LAST_BYTES);
    while allowance > 0 {
        let mut sources = [
            PollFd::new(&from, PollFlags::IN),
            PollFd::new(finish, PollFlags::IN),
        ];
        let polled = retry_on_intr(|| poll(&mut sources, None));
        let [has_data, finishing] = sources.map(|source| !source.revents().is_empty());
        if polled.is_err() || !has_data {
            return;
        }
        let length = match from.read(&mut buffer) {
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                continue;
            }
            Ok(0) | Err(_) => return,
            Ok(length) => length,
        };
        if to.write_all(&buffer[..length]).is_err() {
            return;
        }
        if finishing {
            allowance = allowance.saturating_sub(length);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::OwnedFd;

    use super::*;

    #[test]
    fn finishing_passes_on_what_was_written_though_the_writer_remains() {
        let (source, mut lingering) = std::io::pipe().unwrap();
        let (mut result, sink) = std::io::pipe().unwrap();
        let mut pumps = Pumps::default();
        lingering.write_all(b"last words").unwrap();
        pumps
            .output(OwnedFd::from(source).into(), OwnedFd::from(sink).into())
            .unwrap();
        pumps.finish();
        let mut text = String::new();
        result.read_to_string(&mut text).unwrap();
        assert_eq!(text, "last words");
    }
}
