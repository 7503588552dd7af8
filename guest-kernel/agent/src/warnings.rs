//! Keeps what the container code warns of, for the host's log.

use std::sync::Mutex;

use log::{Level, LevelFilter, Log, Metadata, Record};
use runtier_protocol::Answer;

/// One for each capability, with room to spare.
const MAX_KEPT: usize = 128;

struct Collector(Mutex<Vec<String>>);

static COLLECTOR: Collector = Collector(Mutex::new(Vec::new()));

pub fn collect() {
    log::set_logger(&COLLECTOR).expect("there is no other logger");
    log::set_max_level(LevelFilter::Warn);
}

/// With the warnings since the last call.
pub fn answer() -> Answer {
    let warnings = std::mem::take(&mut *COLLECTOR.0.lock().expect("a panic ends the process"));
    Answer::Launched { warnings }
}

impl Log for Collector {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.level() <= Level::Warn
    }

    fn log(&self, record: &Record<'_>) {
        let mut kept = self.0.lock().expect("a panic ends the process");
        if kept.len() < MAX_KEPT {
            kept.push(record.args().to_string());
        }
    }

    fn flush(&self) {}
}
