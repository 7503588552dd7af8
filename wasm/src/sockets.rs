//! Preview 1's calls on sockets, of which a module has none.
//!
//! The folders that stand for the root and the working directory take descriptors that would be
//! free in a native program. One that asks whether it has inherited a socket must find them so.

use wasmtime::{Caller, Linker, Result};
use wasmtime_wasi::p1::WasiP1Ctx;
use wasmtime_wasi::p1::types::{self, Errno, Sdflags};
use wasmtime_wasi::p1::wasi_snapshot_preview1::WasiSnapshotPreview1;
use wiggle::GuestMemory;

pub const PREVIEW_1: &str = "wasi_snapshot_preview1";

type Call<'a> = Caller<'a, WasiP1Ctx>;

/// The linker must allow shadowing.
pub fn add_to(linker: &mut Linker<WasiP1Ctx>) -> Result<()> {
    let accept = |call: Call<'_>, fd, _: i32, _: i32| refusal(call, fd);
    let receive = |call: Call<'_>, fd, _: i32, _: i32, _: i32, _: i32, _: i32| refusal(call, fd);
    let send = |call: Call<'_>, fd, _: i32, _: i32, _: i32, _: i32| refusal(call, fd);
    let shutdown = |call: Call<'_>, fd, _: i32| refusal(call, fd);
    (linker.func_wrap(PREVIEW_1, "sock_accept", accept)?)
        .func_wrap(PREVIEW_1, "sock_recv", receive)?
        .func_wrap(PREVIEW_1, "sock_send", send)?
        .func_wrap(PREVIEW_1, "sock_shutdown", shutdown)?;
    Ok(())
}

fn refusal(mut call: Call<'_>, fd: u32) -> Result<i32> {
    let (wasi, unused) = (call.data_mut(), &mut GuestMemory::Unshared(&mut []));
    if wasi.fd_prestat_get(unused, fd.into()).is_ok() {
        return Ok(Errno::Badf as i32);
    }
    // It only looks the descriptor up, as the other three would.
    let error = wasi.sock_shutdown(unused, fd.into(), Sdflags::RD).err();
    Ok(error.map_or(Ok(Errno::Notsock), types::Error::downcast)? as i32)
}
