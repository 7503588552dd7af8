//! What the runtime tells the engine. `runtime/container/src/process/module.rs` is the other side.

use std::ffi::CString;
use std::fs::File;
use std::os::fd::FromRawFd;
use std::path::PathBuf;

const PREFIX: &str = "_RUNTIER_WASM_";
const MODULE: &str = "_RUNTIER_WASM_MODULE";
/// `DESCRIPTOR:DIGEST`.
const CODE: &str = "_RUNTIER_WASM_CODE";

pub struct Launch {
    pub module: PathBuf,
    pub cached: Option<Cached>,
}

/// What the runtime had compiled.
pub struct Cached {
    pub code: File,
    /// Of the module that it was compiled from.
    pub digest: String,
}

impl Launch {
    /// To be called once.
    pub fn inherited() -> Option<Self> {
        let cached = |text: String| {
            let (number, digest) = text.split_once(':')?;
            let number = number.parse().ok().filter(|number| *number > 2)?;
            // SAFETY: the runtime has left it open, and nothing else here knows of it.
            let code = unsafe { File::from_raw_fd(number) };
            let digest = digest.into();
            Some(Cached { code, digest })
        };
        Some(Self {
            module: std::env::var_os(MODULE)?.into(),
            cached: std::env::var(CODE).ok().and_then(cached),
        })
    }

    /// The program's own.
    pub fn environment(&self) -> Vec<(String, String)> {
        let all = std::env::vars();
        all.filter(|(name, _)| !name.starts_with(PREFIX)).collect()
    }

    /// The kernel has named it after the engine's descriptor.
    pub fn name_process(&self) {
        let name = self.module.file_name().unwrap_or_default();
        let _ = CString::new(name.as_encoded_bytes()).map(|name| rustix::thread::set_name(&name));
    }
}
