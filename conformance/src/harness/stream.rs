//! Output that is collected in the background, so that a writer never blocks on the case.

use std::io::Read;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use super::wait::poll;

pub struct Stream {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
}

impl Stream {
    pub fn collect(mut source: impl Read + Send + 'static) -> Self {
        let bytes = Arc::new(Mutex::new(Vec::new()));
        let collected = Arc::clone(&bytes);
        let reader = std::thread::spawn(move || {
            let mut chunk = [0; 16384];
            // A terminal ends with EIO where a pipe ends with 0.
            while let Ok(length @ 1..) = source.read(&mut chunk) {
                collected.lock().unwrap().extend(&chunk[..length]);
            }
        });
        Self { bytes, reader }
    }

    pub fn so_far(&self) -> String {
        String::from_utf8_lossy(&self.bytes.lock().unwrap()).into_owned()
    }

    /// Whether `text` arrives before the stream ends.
    pub fn delivers(&self, text: &str) -> bool {
        poll(|| (self.reader.is_finished() || self.so_far().contains(text)).then_some(()));
        self.so_far().contains(text)
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) {
        assert!(
            self.delivers(text),
            "{text:?} is not in {:?}",
            self.so_far()
        );
    }

    /// Everything, once the last writer has closed its end.
    #[track_caller]
    pub fn whole(&self) -> String {
        let ended = poll(|| self.reader.is_finished().then_some(())).is_some();
        assert!(ended, "the output stays open after {:?}", self.so_far());
        self.so_far()
    }
}
