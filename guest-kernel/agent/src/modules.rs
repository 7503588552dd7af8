//! The WebAssembly engine and a module's code, on their way from the host to a new process.
//!
//! They are copies in the guest's memory, so a saved guest needs nothing of the host that it came from.

use std::fs::File;
use std::io::Write;

use anyhow::{Context, Result};
use runtier_container::{Code, Module};
use runtier_protocol::{Answer, NewModule, ProcessKey, Upload};
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};

#[derive(Default)]
pub struct Modules {
    /// The last that has come whole, with its stamp.
    engine: Option<(String, File)>,
    next: Option<Next>,
}

struct Next {
    key: ProcessKey,
    module: NewModule,
    engine: Option<File>,
    code: Option<File>,
}

impl Modules {
    pub fn expect(&mut self, key: ProcessKey, module: NewModule) -> Result<Answer> {
        self.engine.take_if(|(stamp, _)| *stamp != module.engine);
        let new = |name| memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING);
        let engine = self.engine.is_none().then(|| new("runtier-wasm"));
        let code = module.digest.as_ref().map(|_| new("module"));
        self.next = Some(Next {
            key,
            module,
            engine: engine.transpose()?.map(File::from),
            code: code.transpose()?.map(File::from),
        });
        Ok((self.engine.as_ref()).map_or(Answer::LacksEngine, |_| Answer::Done))
    }

    pub fn append(&mut self, upload: Upload, bytes: &[u8]) -> Result<()> {
        let file = self.next.as_mut().and_then(|next| match upload {
            Upload::Engine => next.engine.as_mut(),
            Upload::Code => next.code.as_mut(),
        });
        let written = file.context("no such file is expected")?.write_all(bytes);
        (written.inspect_err(|_| self.next = None)).context("copy WebAssembly into the guest")
    }

    /// If this process's program is a module.
    pub fn take(&mut self, key: ProcessKey) -> Result<Option<Module>> {
        let Some(next) = self.next.take().filter(|next| next.key == key) else {
            return Ok(None);
        };
        if let Some(file) = next.engine {
            self.engine = Some((next.module.engine, sealed(file)?));
        }
        let (_, engine) = self.engine.as_ref().context("the engine has not come")?;
        let code = next.code.map(sealed).transpose()?.map(Into::into);
        Ok(Some(Module {
            path: next.module.path.into(),
            engine: engine.try_clone()?.into(),
            code: (code.zip(next.module.digest)).map(|(file, digest)| Code { file, digest }),
        }))
    }
}

/// A container could otherwise write to the engine of the pod's others.
fn sealed(file: File) -> Result<File> {
    let seals = SealFlags::SEAL | SealFlags::SHRINK | SealFlags::GROW | SealFlags::WRITE;
    fcntl_add_seals(&file, seals).context("seal a file")?;
    Ok(file)
}
