//! An order on its way, with the descriptors that come before it.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use runtier_container::channel::Channel;
use runtier_network::firewall::Endpoints;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::net::RecvFlags;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use runtier_gateway_protocol::MAX_FILE;
use runtier_gateway_protocol::{Order, Part, VERSION, Watch};

pub type Failure = Box<dyn std::error::Error>;

/// The parts of one order.
#[derive(Default)]
pub struct Delivery(Vec<(Part, Option<OwnedFd>)>);

impl Delivery {
    /// Without an order, it has only the watch on a container that has joined.
    pub fn receive(channel: &Channel) -> Result<(Option<Order>, Self), Failure> {
        let mut delivery = Self::default();
        loop {
            match channel.receive()?.ok_or("the runtime has gone away")? {
                (Part::Order(order), _) => return Ok((Some(order), delivery)),
                (Part::Joined, _) => return Ok((None, delivery)),
                (Part::Version(other), _) if other != VERSION => {
                    Err(format!("the gateway speaks version {VERSION}, not {other}"))?
                }
                part => delivery.0.push(part),
            }
        }
    }

    pub fn send(&self, last: &Part, channel: &Channel) -> Result<(), Failure> {
        for (part, fd) in &self.0 {
            (fd.iter()).try_for_each(|fd| channel.send_with(part, fd.as_fd()))?;
        }
        Ok(channel.send(last)?)
    }

    /// Takes out the files, as they are now: a later worker must enforce what this one does.
    pub fn copy_files(&mut self) -> io::Result<Self> {
        let mut copies = Self::default();
        for (part, file) in self.take(|it| {
            matches!(
                it,
                Part::Policy
                    | Part::Included
                    | Part::Secret
                    | Part::ProxyCredentials
                    | Part::Roots(_)
            )
        }) {
            let mut copy = File::from(memfd_create("order", MemfdFlags::CLOEXEC)?);
            io::copy(&mut File::from(file).take(MAX_FILE as u64), &mut copy)?;
            copies.0.push((part, Some(copy.into())));
        }
        // They are large, and no part of the policy.
        (copies.0).extend(
            self.all(&Part::HostRoots)
                .map(|it| (Part::HostRoots, Some(it))),
        );
        Ok(copies)
    }

    pub fn and(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    pub fn replace(&mut self, part: Part, fd: OwnedFd) {
        self.0.retain(|(old, _)| *old != part);
        self.0.push((part, Some(fd)));
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.0
            .iter()
            .filter_map(|(_, fd)| Some(fd.as_ref()?.as_fd()))
    }

    pub fn borrow(&self, wanted: &Part) -> Option<BorrowedFd<'_>> {
        let (_, fd) = self.0.iter().find(|(part, _)| part == wanted)?;
        fd.as_ref().map(AsFd::as_fd)
    }

    pub fn audit_path(&self) -> Option<PathBuf> {
        self.0.iter().find_map(|(part, _)| match part {
            Part::AuditPath(path) => Some(path.clone()),
            _ => None,
        })
    }

    /// The container and the endpoints, which only the first order has.
    pub fn beginning(&self) -> Option<(String, Endpoints)> {
        self.0.iter().find_map(|(part, _)| match part {
            Part::Begin {
                container,
                endpoints,
            } => Some((container.clone(), endpoints.clone())),
            _ => None,
        })
    }

    pub fn take(&mut self, is_wanted: impl Fn(&Part) -> bool) -> Vec<(Part, OwnedFd)> {
        let wanted = self.0.extract_if(.., |(part, _)| is_wanted(part));
        wanted.filter_map(|(part, fd)| Some((part, fd?))).collect()
    }

    pub fn all(&mut self, wanted: &Part) -> impl Iterator<Item = OwnedFd> + use<> {
        (self.take(|part| part == wanted).into_iter()).map(|(_, fd)| fd)
    }

    pub fn watches(&mut self) -> impl Iterator<Item = Watch> + use<> {
        let mut descriptors = self.all(&Part::Watch);
        std::iter::from_fn(move || Watch::next_in(&mut descriptors))
    }

    pub fn retain_watches(&mut self, is_kept: impl Fn(&Watch) -> bool) {
        let kept = self
            .watches()
            .filter(is_kept)
            .flat_map(Watch::into_descriptors);
        self.0.extend(kept.map(|fd| (Part::Watch, Some(fd))));
    }

    pub fn one(&mut self, wanted: &Part) -> Result<OwnedFd, Failure> {
        (self.all(wanted).next()).ok_or_else(|| format!("the order lacks {wanted:?}").into())
    }
}

pub fn watched(fd: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: it owns the descriptor, which so stays open and the same.
    Ok(unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) }?)
}

pub async fn has_message(socket: &AsyncFd<OwnedFd>) -> io::Result<()> {
    let flags = RecvFlags::PEEK | RecvFlags::DONTWAIT;
    let peek = |fd: &_| Ok(rustix::net::recv(fd, &mut [0; 1], flags)?);
    socket.async_io(Interest::READABLE, peek).await.map(drop)
}

/// From the start, since every worker shares the file's offset.
pub fn read(file: &File) -> io::Result<Vec<u8>> {
    let length = usize::try_from(file.metadata()?.len()).map_or(MAX_FILE, |it| it.min(MAX_FILE));
    let mut bytes = vec![0; length];
    file.read_exact_at(&mut bytes, 0).map(|()| bytes)
}
