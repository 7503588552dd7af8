//! The log, in the two formats that engines read runc's errors from.

use std::fs::File;
use std::io::{IsTerminal, Write, stderr};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::OnceLock;
use std::time::SystemTime;

use anyhow::{Context, Result};
use log::{Level, LevelFilter, Log, Metadata, Record};
use serde_json::json;

use super::globals::{Globals, LogFormat};

struct Logger {
    file: Option<File>,
    format: LogFormat,
}

static LOGGER: OnceLock<Logger> = OnceLock::new();

pub fn start(globals: &Globals) -> Result<()> {
    let open = |path: &std::path::PathBuf| {
        let file = File::options()
            .create(true)
            .append(true)
            .mode(0o644)
            .open(path);
        file.with_context(|| format!("open the log {}", path.display()))
    };
    let file = globals.log.as_ref().map(open).transpose()?;
    log::set_logger(LOGGER.get_or_init(|| Logger {
        file,
        format: globals.log_format,
    }))?;
    log::set_max_level(if globals.debug {
        LevelFilter::Debug
    } else {
        LevelFilter::Info
    });
    Ok(())
}

/// The `--log` file, if there is one.
pub fn file() -> Option<BorrowedFd<'static>> {
    LOGGER.get()?.file.as_ref().map(File::as_fd)
}

/// For a command whose stderr an engine shows as the workload's. Warnings then need a `--log`.
pub fn leave_stderr_to_workload() {
    if file().is_none() && log::max_level() < LevelFilter::Debug {
        log::set_max_level(LevelFilter::Error);
    }
}

/// Reports why the command failed: one line in the log, and one on stderr.
pub fn fatal(message: &str) {
    log::error!("{message}");
    if LOGGER.get().is_none_or(|logger| logger.file.is_some()) {
        let _ = writeln!(stderr(), "{}", one_line(message));
    }
}

/// A message may quote a bundle or a guest, whose text must not steer a terminal.
fn one_line(message: &str) -> String {
    let escaped = |c: char| {
        if c.is_control() {
            c.escape_default().to_string()
        } else {
            c.to_string()
        }
    };
    message.chars().map(escaped).collect()
}

impl Log for Logger {
    /// Our dependencies' messages are left out: some of them hold a guest's data.
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with("runtier")
    }

    fn log(&self, record: &Record<'_>) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let level = match record.level() {
            Level::Warn => "warning".to_owned(),
            other => other.as_str().to_lowercase(),
        };
        let (message, time) = (
            record.args().to_string(),
            humantime::format_rfc3339_seconds(SystemTime::now()),
        );
        let line = match self.format {
            LogFormat::Json => format!(
                "{}\n",
                json!({ "level": level, "msg": message, "time": time.to_string() })
            ),
            LogFormat::Text if self.file.is_none() && stderr().is_terminal() => {
                format!("{level}: {}\n", one_line(&message))
            }
            LogFormat::Text => format!("time=\"{time}\" level={level} msg={message:?}\n"),
        };
        let _ = match self.file.as_ref() {
            Some(mut file) => file.write_all(line.as_bytes()),
            None => stderr().write_all(line.as_bytes()),
        };
    }

    fn flush(&self) {}
}
