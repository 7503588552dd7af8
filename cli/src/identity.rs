//! What this program is called, and which build it is.

use runtier_container::spec::OCI_VERSION;
use std::path::Path;

/// `make dist` records it.
pub const COMMIT: Option<&str> = option_env!("RUNTIER_COMMIT");

/// The name that the program was called by, which may set a floor, or be "runc".
pub fn program_name() -> String {
    let called = std::env::args_os().next().unwrap_or_default();
    Path::new(&called)
        .file_name()
        .map_or("runtier".into(), |name| name.to_string_lossy().into_owned())
}

/// The commit, or else the version.
pub fn build() -> &'static str {
    COMMIT.unwrap_or(concat!("v", env!("CARGO_PKG_VERSION")))
}

/// Docker reads these lines.
pub fn version() -> String {
    let version = env!("CARGO_PKG_VERSION");
    let commit = build();
    let libseccomp = runtier_container::seccomp::library_version().unwrap_or_default();
    format!(
        "{} version {version}\ncommit: {commit}\nspec: {OCI_VERSION}\nlibseccomp: {libseccomp}",
        program_name()
    )
}
