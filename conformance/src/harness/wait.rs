//! Cases wait for conditions, never for an amount of time.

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
            return None;
        }
        let (shortest, longest) = (Duration::from_millis(2), Duration::from_millis(200));
        std::thread::sleep((started.elapsed() / 8).clamp(shortest, longest));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let happened = poll(|| condition().then_some(())).is_some();
    assert!(happened, "gave up waiting until {what}");
}
