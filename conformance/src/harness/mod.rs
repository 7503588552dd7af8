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
mod lab;
mod leftovers;
mod mounts;
mod network;
mod process;
mod reaper;
mod shim;
mod stream;
mod subject;
mod text;
mod user;
mod wait;

pub use lab::lab;
pub use serde_json::{Value, json};
pub use text::{lines, names_in, parse, read};

pub use bundle::Bundle;
pub use case::Case;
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
