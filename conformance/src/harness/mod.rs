//! What the cases are written with. A failed expectation is a panic.

mod bundle;
mod case;
mod census;
pub mod cgroups;
mod console;
mod container;
mod conversation;
mod dice;
mod frames;
mod internet;
pub mod isolation;
mod leftovers;
mod network;
mod process;
mod reaper;
mod shim;
mod stream;
mod subject;
mod user;
mod wait;

pub use serde_json::{Value, json};

pub use bundle::Bundle;
pub use case::{Case, lab};
pub use census::{Census, Descendant, Watched, is_readable_within};
pub use console::{ConsoleSocket, receive_descriptor};
pub use container::Container;
pub use conversation::{Conversation, PYTHON};
pub use dice::Dice;
pub use frames::Frames;
pub use internet::{Internet, Journal, pem, serve_dns};
pub use network::{Network, http_get, ip};
pub use process::{Launch, Outcome, Process};
pub use reaper::exit_code_of;
pub use shim::{Call, Message, Shim};
pub use subject::Subject;
pub use user::{USER_ID, User, give_to_user};
pub use wait::wait_until;

/// Keeps a container running. It prints `ready` once the traps before it are set.
pub const IDLE: &str = "echo ready; while :; do sleep 1000 & wait; done";

pub const PRINT_BOOT_ID: &str = "cat /proc/sys/kernel/random/boot_id";

#[track_caller]
pub fn read(path: &str) -> String {
    match std::fs::read(path) {
        Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
        Err(error) => panic!("cannot read {path}: {error}"),
    }
}

/// In order. A folder that does not exist has none.
pub fn names_in(folder: &str) -> Vec<String> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries
        .map(|entry| entry.file_name().to_string_lossy().into_owned())
        .collect();
    names.sort();
    names
}

#[track_caller]
pub fn parse(text: &str) -> Value {
    match serde_json::from_str(text) {
        Ok(value) => value,
        Err(error) => panic!("not JSON ({error}): {text:?}"),
    }
}

/// The lines of `text` with each run of blanks made one space, for comparing columns.
pub fn lines(text: &str) -> Vec<String> {
    text.lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect()
}

/// Checks that the `boot_id` which a workload saw belongs to the kernel that its subject promises.
#[track_caller]
pub fn assert_expected_kernel(subject: Subject, boot_id: &str) {
    let host = read("/proc/sys/kernel/random/boot_id");
    let (host, seen) = (host.trim(), boot_id.trim());
    assert_eq!(seen.len(), host.len(), "not a boot_id: {seen:?}");
    if crate::differences::has_own_kernel(subject) {
        assert_ne!(seen, host, "the workload ran on the host's kernel");
    } else {
        assert_eq!(seen, host, "the workload ran on another kernel");
    }
}
