//! A module's native code: what the runtime has cached, or else what is compiled here and now.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek};

use sha2::{Digest, Sha256};
use wasmtime::component::Component;
use wasmtime::error::Context;
use wasmtime::{Engine, Module, Precompiled, Result};

use crate::compiler;
use crate::launch::Launch;

const READ_BYTES: usize = 64 << 10;

pub enum Code {
    Module(Module),
    Component(Component),
}

pub fn load(launch: &mut Launch) -> Result<Code> {
    let engine = compiler::engine()?;
    let mut source = File::open(&launch.module).context("open it")?;
    // The host may have found another file at that path, or compiled for another processor.
    if let Some(cached) = launch.cached.take()
        && digest_of(&source).context("read it")? == cached.digest
        && let Ok(code) = from_file(&engine, cached.code)
    {
        return Ok(code);
    }
    source.rewind().context("read it")?;
    from_bytes(&engine, &compiler::in_child(&source)?)
}

fn digest_of(source: &File) -> io::Result<String> {
    let mut digest = Sha256::new();
    io::copy(
        &mut BufReader::with_capacity(READ_BYTES, source),
        &mut digest,
    )?;
    Ok(format!("{:x}", digest.finalize()))
}

/// A module is mapped, so that its instances share their pages. wasmtime maps a component only by name.
fn from_file(engine: &Engine, mut file: File) -> Result<Code> {
    // SAFETY: the runtime passes only our compiler's output, which can no longer be written.
    if let Ok(module) = unsafe { Module::deserialize_open_file(engine, file.try_clone()?) } {
        return Ok(Code::Module(module));
    }
    let mut bytes = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut bytes))?;
    from_bytes(engine, &bytes)
}

fn from_bytes(engine: &Engine, compiled: &[u8]) -> Result<Code> {
    // SAFETY: both callers pass our compiler's output.
    unsafe {
        match Engine::detect_precompiled(compiled) {
            Some(Precompiled::Component) => {
                Component::deserialize(engine, compiled).map(Code::Component)
            }
            _ => Module::deserialize(engine, compiled).map(Code::Module),
        }
    }
}
