//! Cases wait for conditions, never for an amount of time.

use std::io;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

/// Only a failing case waits this long. It allows for a guest inside a busy emulated host.
const DEADLINE: Duration = Duration::from_secs(120);

/// Asks `attempt` until it has an answer, or gives `None` at the deadline.
pub fn poll<T>(mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = std::env::var("RUNTIER_DEADLINE").map_or(DEADLINE, |seconds| {
        Duration::from_secs(seconds.parse().expect("RUNTIER_DEADLINE is in seconds"))
    });
    let started = Instant::now();
    loop {
        if let Some(answer) = attempt() {
            return Some(answer);
        }
        if started.elapsed() > deadline {
            show_guests();
            return None;
        }
        let (shortest, longest) = (Duration::from_millis(2), Duration::from_millis(200));
        std::thread::sleep((started.elapsed() / 8).clamp(shortest, longest));
    }
}

/// Tells a guest that spins from one that sleeps, and from a device that waits for the host.
fn show_guests() {
    let mut ps = Command::new("ps");
    ps.args([
        "-L",
        "-C",
        "runtier-vmm",
        "-o",
        "pid=,stat=,time=,wchan:24=,comm=",
    ]);
    if let Ok(Some(mut threads)) = ps.stdout(Stdio::piped()).spawn().map(|it| it.stdout) {
        let _ = io::copy(&mut threads, &mut io::stderr());
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let happened = poll(|| condition().then_some(())).is_some();
    assert!(happened, "gave up waiting until {what}");
}
