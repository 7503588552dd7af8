//! runtier's containerd shim: the Task API, translated onto the runtime library.

mod commands;
mod error;
mod events;
mod flags;
mod floor;
mod helper;
mod leftovers;
mod logging;
mod metrics;
mod options;
mod reaper;
mod record;
mod rootfs;
mod service;
mod socket;
mod stdio;
mod task;
mod thread;
mod wire;

use std::io::Write;
use std::process::ExitCode;

fn main() -> ExitCode {
    let outcome = flags::Flags::parse(std::env::args_os().skip(1)).and_then(commands::run);
    let Err(error) = outcome else {
        return ExitCode::SUCCESS;
    };
    let _ = writeln!(std::io::stderr(), "{}: {error:#}", floor::PROGRAM);
    ExitCode::FAILURE
}
