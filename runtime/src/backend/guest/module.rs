//! A WebAssembly program's files, from a proxy process to the supervisor, and from there into the guest.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;

use runtier_container::{Code, Context, Module};
use runtier_protocol::{Answer, NewModule, ProcessKey, Request, Upload};
use rustix::fs::fstat;

use super::control::{Client, Order, Report, receive_descriptor, reply};
use crate::host::executable;
use crate::model::Size;
use crate::model::guest_error::Result;

/// Of each call. The supervisor holds a few copies of it.
const CHUNK_BYTES: usize = 256 << 10;
/// The copy in the guest counts towards no container's limit. With more code than this, and than
/// that share of the guest's memory, the engine compiles the module under the limit instead.
const MAX_CODE_MIB: u64 = 16;
const MAX_CODE_SHARE: u64 = 16;

/// Gives an order that starts a process.
pub fn give(client: &Client, order: Order, module: Option<Module>) -> Result<Report> {
    let Some(module) = module else {
        return client.give(&order);
    };
    client.give(&Order::Module(describe(&module)?, order.into()))?;
    client.send_descriptors(module.descriptors())?;
    client.report()
}

/// The supervisor's side of that.
pub fn receive(client: &UnixStream, new: NewModule) -> Result<Module> {
    reply(client, &Report::Done)?;
    let engine = receive_descriptor(client)?;
    let code = |digest| receive_descriptor(client).map(|file| Code { file, digest });
    Ok(Module {
        path: new.path.into(),
        engine,
        code: new.digest.map(code).transpose()?,
    })
}

/// No other process may be launched between this and that of `key`.
pub fn upload(
    key: ProcessKey,
    mut module: Module,
    size: Option<Size>,
    call: impl Fn(Request) -> Result<Answer>,
) -> Result<()> {
    // A guest without a size has one limit, on the host, which counts the copy too.
    let bound = |size: Size| MAX_CODE_MIB.max(size.memory_mib / MAX_CODE_SHARE) << 20;
    let max_bytes = size.map_or(u64::MAX, bound);
    let size_of = |code: &Code| fstat(&code.file).map_or(0, |it| it.st_size.cast_unsigned());
    module.code = (module.code).filter(|code| (1..=max_bytes).contains(&size_of(code)));
    let send = |upload, file: OwnedFd| -> Result<()> {
        let (file, mut offset) = (File::from(file), 0);
        loop {
            let mut bytes = vec![0; CHUNK_BYTES];
            let length = (file.read_at(&mut bytes, offset)).action("read WebAssembly's files")?;
            if length == 0 {
                return Ok(());
            }
            bytes.truncate(length);
            offset += length as u64;
            call(Request::Upload(upload, bytes))?;
        }
    };
    if call(Request::Module(key, describe(&module)?))? == Answer::LacksEngine {
        send(Upload::Engine, module.engine)?;
    }
    (module.code).map_or(Ok(()), |code| send(Upload::Code, code.file))
}

fn describe(module: &Module) -> Result<NewModule> {
    Ok(NewModule {
        path: module.path.to_string_lossy().into_owned(),
        engine: executable::stamp(&module.engine).action("inspect the WebAssembly engine")?,
        digest: module.code.as_ref().map(|code| code.digest.clone()),
    })
}
