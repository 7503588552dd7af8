//! The sandbox's network namespace, which its first container makes and the others join.

use std::fs::{self, File};
use std::os::fd::AsFd;

use anyhow::{Context, Result};
use oci_spec::runtime::LinuxNamespaceType;
use runtier_container::namespaces::Namespace;
use runtier_container::{Child, sys};
use runtier_network::{Loopback, Mirror, Topology};
use runtier_protocol::LOOPBACK_PORT;
use rustix::process::Pid;

use super::vsock;

pub enum Network {
    /// There is no namespace yet.
    Planned(Topology),
    Attached(Box<Attached>),
}

pub struct Attached {
    mirror: Mirror,
    loopback: Loopback,
    carrier: Option<Child>,
}

impl Default for Network {
    fn default() -> Self {
        Self::Planned(Topology::default())
    }
}

impl Network {
    pub fn follow(&mut self, topology: Topology) -> Result<()> {
        match self {
            Self::Planned(planned) => *planned = topology,
            Self::Attached(attached) => {
                if attached.carrier.is_none() {
                    let host = vsock::connect(LOOPBACK_PORT)?.into();
                    attached.carrier = Some(carry(&attached.loopback, &host)?);
                }
                attached.mirror.follow(topology)?;
            }
        }
        Ok(())
    }

    /// A restored guest's stream may have been cut within a packet. The next topology brings a new one.
    pub fn disconnect(&mut self) {
        if let Self::Attached(attached) = self {
            attached.carrier = None;
        }
    }

    /// Takes the namespace of process `pid`, unless there is one already.
    pub fn attach(&mut self, pid: Pid) -> Result<()> {
        let Self::Planned(topology) = self else {
            return Ok(());
        };
        let topology = std::mem::take(topology);
        let (mirror, loopback) = Mirror::open(Namespace::of(pid, LinuxNamespaceType::Network)?)?;
        *self = Self::Attached(Box::new(Attached {
            mirror,
            loopback,
            carrier: None,
        }));
        self.follow(topology)
    }
}

/// In a process of its own, since the agent may be waiting for a hook that is waiting for a packet.
fn carry(loopback: &Loopback, host: &File) -> Result<Child> {
    if let Some(pid) = sys::fork(0).context("fork")? {
        return Ok(Child::adopt(pid)?);
    }
    let keep = loopback.descriptors().map(AsFd::as_fd);
    let keep: Vec<_> = keep.chain([host.as_fd()]).collect();
    // SAFETY: this forked child never returns to the owners of the others.
    let _ = unsafe { sys::close_from(3, &keep) };
    let _ = fs::write("/proc/self/oom_score_adj", "-1000");
    std::thread::scope(|scope| {
        scope.spawn(|| loopback.send(host));
        let _ = loopback.receive(host);
        sys::exit(1)
    })
}
