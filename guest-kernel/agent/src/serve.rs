//! The agent's main loop.

use std::convert::Infallible;
use std::fs::File;
use std::os::fd::AsFd;

use anyhow::{Context, Result};
use runtier_protocol::{Call, HELLO, Notice, receive, send};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;

use crate::kernel::Kernel;
use crate::sandbox::Sandbox;
use crate::warnings;

/// An error may quote the spec, and its reply has to fit in a frame.
const MAX_ERROR_CHARS: usize = 4096;

/// Greets the supervisor on `host`, and answers it until it has gone.
pub fn serve(kernel: impl Kernel, host: &File) -> Result<Infallible> {
    warnings::collect();
    HELLO.exchange(host).context("greet the supervisor")?;
    let mut sandbox = Sandbox::on(kernel);
    loop {
        let mut waits = vec![PollFd::from_borrowed_fd(host.as_fd(), PollFlags::IN)];
        waits.extend(sandbox.waits());
        retry_on_intr(|| poll(&mut waits, None)).context("wait for events")?;
        let ready: Vec<bool> = waits.iter().map(|fd| !fd.revents().is_empty()).collect();

        for notice in sandbox.advance(&ready[1..])? {
            send(host, &notice).context("notify the supervisor")?;
        }
        if ready[0] {
            let Call { number, request } = receive(host).context("read a request")?;
            let outcome = sandbox.serve(request);
            let reply = Notice::Reply {
                call: number,
                outcome: outcome.map_err(|error| shortened(&format!("{error:#}"))),
            };
            send(host, &reply).context("answer the supervisor")?;
        }
    }
}

fn shortened(text: &str) -> String {
    text.chars().take(MAX_ERROR_CHARS).collect()
}
