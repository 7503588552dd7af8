//! The last words of a guest's kernel, which are not to be believed.

use std::collections::VecDeque;
use std::io::{PipeReader, Read};
use std::thread::JoinHandle;

use crate::backend::footprint::spawn_thread;
use crate::model::guest_error::{Result, tamed};

const KEPT_BYTES: usize = 16 << 10;
const LOGGED_LINES: usize = 60;
pub const LINE_CHARS: usize = 512;

pub struct Console(JoinHandle<Vec<u8>>);

impl Console {
    pub fn read(pipe: PipeReader) -> Result<Self> {
        Self::read_after(pipe, || ())
    }

    /// `first` runs on the thread that then reads, and so lasts as long as the pipe's writers.
    pub fn read_after(pipe: PipeReader, first: impl FnOnce() + Send + 'static) -> Result<Self> {
        let read = move || {
            first();
            tail(pipe)
        };
        spawn_thread(read).map(Self)
    }

    /// Waits for its end, and logs and returns the last of it.
    pub fn finish(self) -> Vec<String> {
        let text = self.0.join().unwrap_or_default();
        let text = String::from_utf8_lossy(&text);
        let lines: Vec<_> = text.lines().map(|it| tamed(it, LINE_CHARS)).collect();
        for line in &lines[lines.len().saturating_sub(LOGGED_LINES)..] {
            log::warn!("guest console: {line}");
        }
        lines
    }
}

fn tail(mut pipe: PipeReader) -> Vec<u8> {
    let (mut kept, mut chunk) = (VecDeque::new(), [0; 4096]);
    while let Ok(length @ 1..) = pipe.read(&mut chunk) {
        kept.extend(&chunk[..length]);
        kept.drain(..kept.len().saturating_sub(KEPT_BYTES));
    }
    kept.into()
}
