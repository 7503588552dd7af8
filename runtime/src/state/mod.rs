//! What is stored about containers: their folders and locks, and the formats of the files in them.

mod audit;
mod container;
mod cut_off;
pub mod earlier_image;
mod folder;
pub mod index;
pub mod manifest;
pub mod networks;
mod policy;
mod record;
mod root;
pub mod roster;
pub mod snapshots;

pub use audit::{audit_log_of, exec_event, logged_args};
pub use container::{Container, NOTIFY_DIR, NOTIFY_NAME, SUSPENDED_FILE, read_only_bind};
pub use cut_off::CutOff;
pub use folder::{CONFINEMENT_FILE, Folder, Lock, SPEC_FILE};
pub use manifest::Checkpoint;
pub use policy::{Cover, PolicyLink, SavedPolicy};
pub use record::{FORMAT_VERSION, Record};
pub use root::StateRoot;
pub use roster::Roster;
