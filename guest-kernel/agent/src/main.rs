//! PID 1 of a runtier guest. It starts containers for the supervisor with the code that the
//! namespace tiers use on the host. That code forks, so the agent has one thread.

mod container;
mod network;
mod pump;
mod sandbox;
mod settings;
mod stdio;
mod system;
mod volumes;
mod vsock;
mod waking;
mod warnings;

use std::convert::Infallible;
use std::fs::{self, File};
use std::os::fd::AsFd;
use std::process::ExitCode;

use anyhow::{Context, Result};
use runtier_protocol::{CONTROL_PORT, Call, HELLO, Notice, receive, send};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;

use sandbox::Sandbox;

/// An error may quote the spec, and its reply has to fit in a frame.
const MAX_ERROR_CHARS: usize = 4096;

fn main() -> ExitCode {
    // Anywhere else, the first step would replace the root of a real system.
    if !rustix::process::getpid().is_init() {
        eprintln!("runtier-agent runs only as the first process of a runtier guest");
        return ExitCode::FAILURE;
    }
    std::panic::set_hook(Box::new(|panic| last_words(&panic.to_string())));
    let Err(error) = run();
    last_words(&format!("{error:#}"));
    // The kernel now panics, which is how the host learns of it.
    ExitCode::FAILURE
}

/// The console shows only emergencies, and unlike a terminal it is written before `write` returns.
fn last_words(text: &str) {
    if fs::write("/dev/kmsg", format!("<0>runtier-agent: {text}\n")).is_err() {
        eprintln!("runtier-agent: {text}");
    }
}

fn run() -> Result<Infallible> {
    system::prepare()?;
    settings::apply()?;
    warnings::collect();
    // Up to the greeting, every guest is alike: it has seen no bundle, no shared file and no boot_id.
    let host = File::from(vsock::connect(CONTROL_PORT)?);
    HELLO.exchange(&host).context("greet the supervisor")?;

    let mut sandbox = Sandbox::default();
    loop {
        let mut waits = vec![PollFd::from_borrowed_fd(host.as_fd(), PollFlags::IN)];
        waits.extend(sandbox.waits());
        retry_on_intr(|| poll(&mut waits, None)).context("wait for events")?;
        let ready: Vec<bool> = waits.iter().map(|fd| !fd.revents().is_empty()).collect();

        for notice in sandbox.advance(&ready[1..])? {
            send(&host, &notice).context("notify the supervisor")?;
        }
        if ready[0] {
            let Call { number, request } = receive(&host).context("read a request")?;
            let outcome = sandbox.serve(request);
            let reply = Notice::Reply {
                call: number,
                outcome: outcome.map_err(|error| shortened(&format!("{error:#}"))),
            };
            send(&host, &reply).context("answer the supervisor")?;
        }
    }
}

fn shortened(text: &str) -> String {
    text.chars().take(MAX_ERROR_CHARS).collect()
}
