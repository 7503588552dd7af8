//! What can go wrong, worded as runc words it: engines match on the text.

use std::fmt::Display;
use std::io;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The spec is malformed, or asks for something that cannot be.
    #[error("{0}")]
    Spec(String),
    /// The kernel refused a step.
    #[error("{action}: {}", describe(.cause))]
    System { action: String, cause: io::Error },
    /// The host or the container's files are in a state in which it is unsafe to go on.
    #[error("{0}")]
    Refused(String),
    /// No process waits at the exec FIFO: it has stopped, or was started already.
    #[error("cannot start a container that has stopped")]
    NobodyWaiting,
    #[error("error running {stage} hook #{index}: {reason}")]
    Hook {
        stage: &'static str,
        index: usize,
        reason: String,
    },
    /// A forked process failed, and this is what it said.
    #[error("{0}")]
    Reported(String),
    /// systemd answered with the D-Bus error `name`.
    #[error("{reason}")]
    Systemd { name: String, reason: String },
    /// A step that a library carries out failed.
    #[error("{action}: {cause}")]
    Library { action: String, cause: String },
}

impl Error {
    /// Wraps a library's error, whose own text often leaves the cause to its sources.
    pub fn library(action: impl Display, error: &dyn std::error::Error) -> Self {
        let mut cause = error.to_string();
        for source in std::iter::successors(error.source(), |error| error.source()) {
            let text = source.to_string();
            if !cause.contains(&text) {
                cause = format!("{cause}: {text}");
            }
        }
        let action = action.to_string();
        Self::Library { action, cause }
    }

    /// Whether systemd answered with its error of this name, such as `NoSuchUnit`.
    pub(crate) fn is_from_systemd(&self, error: &str) -> bool {
        matches!(self, Self::Systemd { name, .. } if name.rsplit('.').next() == Some(error))
    }

    /// Whether the kernel answered with `errno`.
    pub fn is(&self, errno: rustix::io::Errno) -> bool {
        matches!(self, Self::System { cause, .. } if cause.raw_os_error() == Some(errno.raw_os_error()))
    }
}

/// An I/O error as Go prints it, such as "no such file or directory".
pub fn describe(error: &io::Error) -> String {
    let text = error.to_string();
    match text.split_once(" (os error") {
        Some((reason, _)) if reason.is_char_boundary(1) => {
            reason[..1].to_lowercase() + &reason[1..]
        }
        _ => text,
    }
}

/// Names the step that a system call was part of.
pub trait Context<T>: Sized {
    fn with_action<D: Display>(self, action: impl FnOnce() -> D) -> Result<T>;

    fn action(self, action: &str) -> Result<T> {
        self.with_action(|| action)
    }
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn with_action<D: Display>(self, action: impl FnOnce() -> D) -> Result<T> {
        self.map_err(|cause| Error::System {
            action: action().to_string(),
            cause: cause.into(),
        })
    }
}
