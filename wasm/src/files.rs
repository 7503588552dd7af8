//! The container's files, as the folders that WASI hands to a program at its start.

use std::path::Path;

use wasmtime::Result;
use wasmtime::error::Context;
use wasmtime_wasi::{FsPerms, WasiCtxBuilder};

/// The mounts and the modes decide what may be written, as for a native program.
const ACCESS: FsPerms = FsPerms::ReadWrite;

/// Preview 1 has no working directory, and each library finds its own way:
///
/// - Go and Zig take the first folder for it.
/// - wasi-libc, under C and Rust, drops a path's leading slash and takes the last folder that fits
///   best. So `.` must come last, and each folder at the top needs an entry that fits better.
pub fn share(wasi: &mut WasiCtxBuilder) -> Result<()> {
    let path = std::env::current_dir().context("find the working directory")?;
    let name = path.to_string_lossy();
    (wasi.initial_cwd(&name).preopened_dir(".", &name, ACCESS))
        .context("open the working directory")?;
    if path == Path::new("/") {
        return Ok(());
    }
    let top = Path::new("/").read_dir().into_iter().flatten().flatten();
    for other in ["/".into()].into_iter().chain(top.map(|it| it.path())) {
        if let Some(name) = other.to_str().filter(|_| other != path) {
            // It may be no folder, or closed to this user.
            let _ = wasi.preopened_dir(name, name, ACCESS);
        }
    }
    wasi.preopened_dir(".", ".", ACCESS).map(drop)
}
