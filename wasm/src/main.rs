//! The engine, which the runtime executes in a container in the place of a WebAssembly program.
//!
//! It gets the program's own arguments and environment, and a [`Launch`] in two more variables. As
//! `runtier-wasm compile DIGEST` it turns the module on its input into native code on its output.

mod code;
mod command;
mod compiler;
mod files;
mod http;
mod jail;
mod launch;
mod signals;
mod sockets;

use std::io::Write;

use wasmtime::{Error, Result, Trap, WasmBacktrace};
use wasmtime_wasi::I32Exit;

use compiler::Unwritten;
use launch::Launch;

/// The fault is not the module's.
const FAILED: i32 = 1;
/// What a shell reports for a program that cannot be executed, and for one that has aborted.
const UNUSABLE: i32 = 126;
const TRAPPED: i32 = 128 + libc::SIGABRT;
const MAX_LINE_CHARS: usize = 1000;

fn main() {
    std::panic::set_hook(Box::new(|panic| report(&format!("runtier-wasm: {panic}"))));
    let status = match (Launch::inherited(), &Vec::from_iter(std::env::args())[..]) {
        (Some(launch), _) => run(launch),
        (None, [_, word, digest]) if word == "compile" => status_of(compiler::serve(digest)),
        _ => {
            report("runtier starts this program for a container whose own is WebAssembly");
            FAILED
        }
    };
    std::process::exit(status)
}

fn run(mut launch: Launch) -> i32 {
    signals::act_as_by_default();
    launch.name_process();
    let outcome = code::load(&mut launch).and_then(|code| command::run(&code, &launch));
    let (error, status) = match outcome {
        Ok(Ok(())) => return 0,
        Ok(Err(error)) => match error.downcast_ref::<I32Exit>() {
            Some(exit) => return exit.0,
            None => (trap_in(&error), TRAPPED),
        },
        Err(error) => (format!("{error:#}"), UNUSABLE),
    };
    report(&format!(
        "runtier-wasm: {}: {error}",
        launch.module.display()
    ));
    status
}

fn status_of(compiled: Result<()>) -> i32 {
    let Err(error) = compiled else { return 0 };
    report(&format!("{error:#}"));
    if error.is::<Unwritten>() {
        FAILED
    } else {
        UNUSABLE
    }
}

/// The cause and the innermost function, of what may be a page of frames.
fn trap_in(error: &Error) -> String {
    let cause = match error.downcast_ref::<Trap>() {
        Some(trap) => trap.to_string(),
        None => error.root_cause().to_string(),
    };
    let trace = error.downcast_ref::<WasmBacktrace>();
    match trace.and_then(|trace| trace.frames().first()) {
        Some(frame) if let Some(name) = frame.func_name() => format!("{cause}, in {name}"),
        Some(frame) => format!("{cause}, in function {}", frame.func_index()),
        None => cause,
    }
}

/// A module chooses the names in it, which must not make further lines or steer a terminal.
fn report(text: &str) {
    let words = text.split(|c: char| c.is_control() || c == ' ');
    let line = Vec::from_iter(words.filter(|word| !word.is_empty())).join(" ");
    let _ = std::io::stderr().write_all(format!("{line:.MAX_LINE_CHARS$}\n").as_bytes());
}
