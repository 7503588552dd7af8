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
            show_threads();
            return None;
        }
        let (shortest, longest) = (Duration::from_millis(2), Duration::from_millis(200));
        std::thread::sleep((started.elapsed() / 8).clamp(shortest, longest));
    }
}

/// Tells what spins from what sleeps, and where that waits.
fn show_threads() {
    let mut ps = Command::new("ps");
    let columns = "pid=,ppid=,stat=,time=,wchan:24=,comm=,args:100=";
    ps.args(["-L", "-C", "runtier,runtier-vmm", "-o", columns]);
    if let Ok(Some(mut threads)) = ps.stdout(Stdio::piped()).spawn().map(|it| it.stdout) {
        let _ = io::copy(&mut threads, &mut io::stderr());
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let happened = poll(|| condition().then_some(())).is_some();
    assert!(happened, "gave up waiting until {what}");
}
