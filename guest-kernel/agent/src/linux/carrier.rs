//! The process that carries packets between the sandbox's loopback interface and the host's. It is
//! one of its own, since the agent may be waiting for a hook that is waiting for a packet.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::sync::OnceLock;

use anyhow::{Context, Result};
use runtier_container::channel::Channel;
use runtier_container::{Child, sys};
use runtier_network::Loopback;
use runtier_protocol::LOOPBACK_PORT;

use super::vsock;

/// Dropping it ends the process.
pub struct Carrier {
    _child: Child,
    /// Until it has been given its stream.
    waiting: Option<Channel>,
}

impl Carrier {
    /// It needs nothing of the host yet, so a template can have it.
    pub fn fork(loopback: &Loopback) -> Result<Self> {
        let (ours, theirs) = Channel::pair()?;
        let Some(pid) = sys::fork(0).context("fork")? else {
            carry(loopback, &theirs)
        };
        Ok(Self {
            _child: Child::adopt(pid)?,
            waiting: Some(ours),
        })
    }

    pub fn is_connected(&self) -> bool {
        self.waiting.is_none()
    }

    /// Unless it has been.
    pub fn connect(&mut self) -> Result<()> {
        if let Some(channel) = &self.waiting {
            channel.send_with(&(), vsock::connect(LOOPBACK_PORT)?.as_fd())?;
        }
        self.waiting = None;
        Ok(())
    }
}

fn carry(loopback: &Loopback, agent: &Channel) -> ! {
    let keep = loopback.descriptors().map(AsFd::as_fd);
    let keep: Vec<_> = keep.chain([agent.as_fd()]).collect();
    // SAFETY: this forked child never returns to the owners of the others.
    let _ = unsafe { sys::close_from(3, &keep) };
    let _ = fs::write("/proc/self/oom_score_adj", "-1000");
    let host = OnceLock::<File>::new();
    std::thread::scope(|scope| {
        scope.spawn(|| loopback.outgoing.send(host.wait(), None));
        if let Ok(Some(((), Some(stream)))) = agent.receive() {
            let _ = loopback
                .incoming
                .receive(host.get_or_init(|| stream.into()));
        }
        sys::exit(1)
    })
}
