//! The log, which the engine copies from standard error into its own.

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::OnceLock;
use std::time::SystemTime;

use anyhow::{Context, Result};
use log::{LevelFilter, Log, Metadata, Record};

struct Logger {
    /// A copy, because a guest's supervisor replaces its standard descriptors.
    file: File,
    id: String,
}

static LOGGER: OnceLock<Logger> = OnceLock::new();

pub fn start(id: &str, debug: bool) -> Result<()> {
    let copy = std::io::stderr().as_fd().try_clone_to_owned();
    let (file, id) = (copy.context("open the log")?.into(), id.to_owned());
    log::set_logger(LOGGER.get_or_init(|| Logger { file, id }))?;
    log::set_max_level(if debug {
        LevelFilter::Debug
    } else {
        LevelFilter::Info
    });
    Ok(())
}

pub fn file() -> Option<BorrowedFd<'static>> {
    LOGGER.get().map(|logger| logger.file.as_fd())
}

impl Log for Logger {
    /// Dependencies print whole requests, and some a guest's data.
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().contains("runtier")
    }

    fn log(&self, record: &Record<'_>) {
        if self.enabled(record.metadata()) {
            let line = format!(
                "time=\"{}\" level={} msg={:?} runtime=runtier id={}\n",
                humantime::format_rfc3339_millis(SystemTime::now()),
                record.level().as_str().to_lowercase(),
                record.args().to_string(),
                self.id,
            );
            let _ = (&self.file).write_all(line.as_bytes());
        }
    }

    fn flush(&self) {}
}
