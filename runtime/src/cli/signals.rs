//! Signals: their names, and passing them on to a foreground process.

use anyhow::{Context, Result, bail};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use runtier_container::{Exit, ProcessHandle};
use rustix::process::{WaitOptions, wait};

const LAST: i32 = 64;

/// A number, or a name with or without `SIG`, in any case.
pub fn parse(text: &str) -> Result<i32> {
    let upper = text.to_ascii_uppercase();
    let name = upper.strip_prefix("SIG").unwrap_or(&upper);
    let offset = |rest: &str| {
        if rest.is_empty() {
            Some(0)
        } else {
            rest.parse::<i8>().ok().map(i32::from)
        }
    };
    let number = match (name.strip_prefix("RTMIN"), name.strip_prefix("RTMAX")) {
        (Some(rest), _) => offset(rest).map(|offset| libc::SIGRTMIN() + offset),
        (_, Some(rest)) => offset(rest).map(|offset| LAST + offset),
        _ => text.parse().ok().or_else(|| {
            format!("SIG{name}")
                .parse::<Signal>()
                .ok()
                .map(|signal| signal as i32)
        }),
    };
    match number {
        Some(number @ 0..=LAST) => Ok(number),
        _ => bail!("unknown signal {text:?}"),
    }
}

/// Holds every signal back from its making, so that none can end the runtime half-way.
pub struct Forwarder(SignalFd);

impl Forwarder {
    pub fn new() -> Result<Self> {
        let all = SigSet::all();
        all.thread_block().context("block signals")?;
        Ok(Self(
            SignalFd::with_flags(&all, SfdFlags::SFD_CLOEXEC).context("catch signals")?,
        ))
    }

    /// Passes signals to the child `process` until it exits. `resized` takes SIGWINCH instead.
    pub fn until_exit(&self, process: &ProcessHandle, resized: impl Fn()) -> Result<Exit> {
        loop {
            // As a subreaper we inherit orphans, and reap them too.
            while let Some((pid, status)) =
                wait(WaitOptions::NOHANG).context("wait for the process")?
            {
                if pid == process.pid() {
                    return Ok(status.into());
                }
            }
            let Some(info) = self.0.read_signal().context("read a signal")? else {
                continue;
            };
            match info.ssi_signo.cast_signed() {
                // Our own write to a closed pipe raises SIGPIPE.
                libc::SIGCHLD | libc::SIGPIPE => {}
                libc::SIGWINCH => resized(),
                signal => process.signal(signal)?,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn names_and_numbers_are_the_kernels() {
        for (text, number) in [
            ("5", 5),
            ("7", 7),
            ("0", 0),
            ("term", 15),
            ("SIGKILL", 9),
            ("37", 37),
            ("SIGRTMIN+3", 37),
        ] {
            assert_eq!(parse(text).unwrap(), number, "{text}");
        }
        for text in ["65", "-1", "SIG9", "nope", ""] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
