//! Collects exit statuses as an engine's shim does: promptly, and for orphans too.

use std::collections::BTreeMap;
use std::process::{Child, Command};
use std::sync::Mutex;
use std::time::Duration;

use rustix::process::{WaitOptions, getpid, set_child_subreaper, wait};

use super::wait::poll;

static EXIT_CODES: Mutex<BTreeMap<i32, i32>> = Mutex::new(BTreeMap::new());

/// From here on, nothing else in this process may wait for a child.
pub fn start() {
    set_child_subreaper(Some(getpid())).expect("become a subreaper");
    std::thread::spawn(|| {
        loop {
            let Ok(Some((pid, status))) = wait(WaitOptions::empty()) else {
                std::thread::sleep(Duration::from_millis(10));
                continue;
            };
            let signalled = status.terminating_signal().map(|signal| 128 + signal);
            if let Some(code) = status.exit_status().or(signalled) {
                EXIT_CODES.lock().unwrap().insert(pid.as_raw_pid(), code);
            }
        }
    });
}

/// Starts a child. Pids wrap in a long case, so an earlier orphan's status must not pass for its own.
pub fn spawn(command: &mut Command) -> std::io::Result<Child> {
    let mut exit_codes = EXIT_CODES.lock().unwrap();
    let child = command.spawn()?;
    exit_codes.remove(&child.id().cast_signed());
    Ok(child)
}

pub fn try_exit_code_of(pid: i32) -> Option<i32> {
    poll(|| EXIT_CODES.lock().unwrap().remove(&pid))
}

/// Waits for a child or an orphan to end. Death by a signal is 128 plus its number, as engines say.
#[track_caller]
pub fn exit_code_of(pid: i32) -> i32 {
    try_exit_code_of(pid).expect("gave up waiting for a process to end")
}
