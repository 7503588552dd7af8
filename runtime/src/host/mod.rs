//! Small things about the host and this program, which know nothing of containers.

mod config_file;
pub mod executable;
pub mod input;
pub mod kernel_files;
pub mod large_files;
pub mod paths;
mod privilege;
pub mod relay;
mod size;
pub mod verified;

pub use config_file::load_config;
pub use input::read_json;
pub use privilege::is_unprivileged;
pub use size::host_size;
