//! The server that `start` leaves running. Its standard input is the listening socket.

use std::fs;
use std::os::fd::IntoRawFd;
use std::sync::Arc;

use anyhow::{Context, Result};
use containerd_shim_protos::{create_task, ttrpc};

use crate::events::Publisher;
use crate::flags::Flags;
use crate::service::Service;
use crate::socket::Socket;
use crate::task::Shim;
use crate::{helper, logging, reaper};

/// Names containerd's socket for events.
pub const EVENTS_VARIABLE: &str = "TTRPC_ADDRESS";
const OOM_SCORE: &str = "/proc/self/oom_score_adj";

pub fn run(flags: Flags) -> Result<()> {
    // SAFETY: this only tunes the allocator, before there is a second thread. An arena for each
    // thread would be most of the shim's memory.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
    logging::start(&flags.id, flags.debug)?;
    let listener = helper::take_standard_input()?;
    yield_to_engine();
    reaper::start()?;

    let containerd = std::env::var(EVENTS_VARIABLE).ok();
    let containerd = containerd.filter(|address| !address.is_empty());
    let shim = Shim {
        events: Publisher::start(&flags.namespace, containerd.as_deref().map(Socket::at))?,
        namespace: flags.namespace,
        floor: flags.min_tier.context("serve needs -min-tier")?,
        socket: Socket::at(&flags.socket),
    };
    let service = Arc::new(Service::new(shim));
    // The two versions differ only in name.
    let version_2 = create_task(service.clone())
        .into_iter()
        .map(|(path, method)| (path.replace(".v3.", ".v2."), method));
    let mut server = ttrpc::Server::new()
        .add_listener(listener.into_raw_fd())?
        .register_service(create_task(service))
        .register_service(version_2.collect())
        .set_thread_count_default(2)
        .set_thread_count_max(3);
    server.start()?;
    // The Shutdown call ends the process.
    loop {
        std::thread::park();
    }
}

/// When memory runs out, the kernel should take a shim before the engine.
fn yield_to_engine() {
    let score = fs::read_to_string(OOM_SCORE).unwrap_or_default();
    if let Ok(score @ ..1000) = score.trim().parse::<i32>() {
        let _ = fs::write(OOM_SCORE, (score + 1).to_string());
    }
}
