//! The sandbox's network namespace, which all of its containers are in.
//!
//! To build one is a third of the work of creating a container, so it is done at boot, and a
//! template has it. Only a first container with a user namespace makes its own, which that must own.

use std::os::fd::{AsFd, AsRawFd};

use anyhow::Result;
use oci_spec::runtime::{LinuxNamespaceType as Kind, Spec};
use runtier_container::namespaces::Namespace;
use runtier_container::spec::SpecExt;
use runtier_container::{Context, sys};
use runtier_network::{Loopback, Mirror, Topology};
use rustix::process::Pid;

use super::carrier::Carrier;

pub struct Network {
    /// Until the first container is there.
    planned: Option<Topology>,
    built: Option<Built>,
}

struct Built {
    mirror: Mirror,
    loopback: Loopback,
    carrier: Option<Carrier>,
}

impl Network {
    pub fn prepare() -> Result<Self> {
        let own = || Namespace::open(Kind::Network, "/proc/self/ns/net".as_ref());
        let namespace = own()?.visit(|| {
            sys::unshare(libc::CLONE_NEWNET.cast_unsigned()).action("create a namespace")?;
            own()
        })?;
        Ok(Self {
            planned: Some(Topology::default()),
            built: Some(Built::in_namespace(namespace)?),
        })
    }

    /// Does `work` in the namespace that no container has yet.
    pub fn amend(&self, work: impl FnOnce()) -> Result<()> {
        let unused = self.built.as_ref().filter(|_| self.planned.is_some());
        Ok(unused.map_or(Ok(()), |it| it.mirror.inside(work))?)
    }

    pub fn follow(&mut self, topology: Topology) -> Result<()> {
        match (&mut self.planned, &mut self.built) {
            (None, Some(built)) => return built.follow(topology),
            (planned, _) => *planned = Some(topology),
        }
        Ok(())
    }

    /// A restored guest's stream may have been cut within a packet. The next topology brings a new one.
    pub fn disconnect(&mut self) {
        if let Some(built) = &mut self.built {
            built.carrier.take_if(|it| it.is_connected());
        }
    }

    /// Has the first container join the namespace, if it can.
    pub fn offer(&mut self, spec: &mut Spec) {
        let Some(built) = self.built.as_ref().filter(|_| self.planned.is_some()) else {
            return;
        };
        if spec.namespace(Kind::User).is_some() || !spec.creates_namespace(Kind::Network) {
            self.built = None;
            return;
        }
        let number = built.mirror.namespace().as_fd().as_raw_fd();
        let namespaces = spec.linux_mut().iter_mut();
        let namespaces = namespaces.flat_map(|it| it.namespaces_mut().iter_mut().flatten());
        for namespace in namespaces.filter(|it| it.typ() == Kind::Network) {
            namespace.set_path(Some(format!("/proc/self/fd/{number}").into()));
        }
    }

    /// If process `pid` is the first container's, makes its namespace like the host's.
    pub fn attach(&mut self, pid: Pid) -> Result<()> {
        if self.built.is_none() {
            self.built = Some(Built::in_namespace(Namespace::of(pid, Kind::Network)?)?);
        }
        (self.planned.take()).map_or(Ok(()), |topology| self.follow(topology))
    }
}

impl Built {
    fn in_namespace(namespace: Namespace) -> Result<Self> {
        let (mirror, loopback) = Mirror::open(namespace)?;
        Ok(Self {
            carrier: Some(Carrier::fork(&loopback)?),
            mirror,
            loopback,
        })
    }

    fn follow(&mut self, topology: Topology) -> Result<()> {
        let carrier = self.carrier.take();
        let carrier = carrier.map_or_else(|| Carrier::fork(&self.loopback), Ok)?;
        self.carrier.insert(carrier).connect()?;
        Ok(self.mirror.follow(topology)?)
    }
}
