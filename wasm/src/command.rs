//! Runs a module under WASI preview 1, or a component under preview 2.

use std::ffi::{c_char, c_int};

use tokio::runtime::Builder;
use wasmtime::component::{self, Component, ResourceTable};
use wasmtime::error::Context;
use wasmtime::{Linker, Module, Result, Store};
use wasmtime_wasi::p2::bindings::CommandPre;
use wasmtime_wasi::{I32Exit, WasiCtx, WasiCtxBuilder, WasiCtxView, WasiView, p1, p2};
use wasmtime_wasi_http::{WasiHttpCtx, WasiHttpCtxView, WasiHttpView};

use crate::code::Code;
use crate::http::Client;
use crate::launch::Launch;
use crate::{files, sockets};

unsafe extern "C" {
    fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
}

struct Host {
    wasi: WasiCtx,
    http: WasiHttpCtx,
    client: Client,
    table: ResourceTable,
}

/// The outer error says why it could not be started, and the inner one how it has ended.
pub fn run(code: &Code, launch: &Launch) -> Result<Result<()>> {
    let mut wasi = WasiCtxBuilder::new();
    wasi.allow_blocking_current_thread(true)
        .args(&Vec::from_iter(std::env::args()))
        .envs(&launch.environment())
        .inherit_stdio();
    files::share(&mut wasi)?;
    let mut builder = match code {
        Code::Module(_) => Builder::new_current_thread(),
        // Its connections must go on while it computes.
        Code::Component(_) => Builder::new_multi_thread(),
    };
    let runtime = builder.worker_threads(1).enable_all().build();
    let runtime = runtime.context("set up its event loop")?;
    let outcome = match code {
        Code::Module(module) => runtime.block_on(run_module(module, wasi)),
        Code::Component(component) => runtime.block_on(run_component(component, wasi)),
    };
    // It would wait for a lookup that is under way.
    std::mem::forget(runtime);
    outcome
}

async fn run_module(module: &Module, mut wasi: WasiCtxBuilder) -> Result<Result<()>> {
    let mut linker = Linker::new(module.engine());
    p1::add_to_linker_async(&mut linker, |wasi| wasi)?;
    // wasmtime's own refuses a status above 125.
    let exit = |status: i32| -> Result<()> { Err(I32Exit(status).into()) };
    (linker.allow_shadowing(true)).func_wrap(sockets::PREVIEW_1, "proc_exit", exit)?;
    sockets::add_to(&mut linker)?;
    let linked = linker.instantiate_pre(module)?;
    let mut store = Store::new(module.engine(), wasi.build_p1());
    let instance = match linked.instantiate_async(&mut store).await {
        Ok(instance) => instance,
        Err(error) => return Ok(Err(error)),
    };
    let start = instance.get_typed_func::<(), ()>(&mut store, "_start");
    let start = start.context("it is no WASI command")?;
    Ok(start.call_async(&mut store, ()).await)
}

async fn run_component(component: &Component, mut wasi: WasiCtxBuilder) -> Result<Result<()>> {
    // A static program cannot load the other services that an image may name.
    // SAFETY: both are C strings, and no lookup is under way.
    unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
    wasi.inherit_network()
        .allow_ip_name_lookup(true)
        .allow_tcp(true)
        .allow_udp(true);
    let mut linker = component::Linker::new(component.engine());
    p2::add_to_linker_async(&mut linker)?;
    wasmtime_wasi_http::p2::add_only_http_to_linker_async(&mut linker)?;
    let linked = linker.instantiate_pre(component)?;
    let linked = CommandPre::new(linked).context("it is no WASI command")?;
    let host = Host {
        wasi: wasi.build(),
        http: WasiHttpCtx::new(),
        client: Client::default(),
        table: ResourceTable::new(),
    };
    let mut store = Store::new(component.engine(), host);
    let run = async {
        let command = linked.instantiate_async(&mut store).await?;
        let verdict = command.wasi_cli_run().call_run(&mut store).await?;
        verdict.map_err(|()| I32Exit(1).into())
    };
    Ok(run.await)
}

impl WasiView for Host {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView {
            ctx: &mut self.wasi,
            table: &mut self.table,
        }
    }
}

impl WasiHttpView for Host {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        WasiHttpCtxView {
            hooks: &mut self.client,
            table: &mut self.table,
            ctx: &mut self.http,
        }
    }
}
