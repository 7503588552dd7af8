//! Receiving an order, with the descriptors that come before it.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use runtier_container::channel::Channel;
use runtier_network::firewall::Doors;
use rustix::net::RecvFlags;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::orders::{Order, Part, VERSION};

pub type Failure = Box<dyn std::error::Error>;

/// The parts of one order.
#[derive(Default)]
pub struct Delivery(Vec<(Part, Option<OwnedFd>)>);

impl Delivery {
    pub async fn receive(channel: &Channel) -> Result<(Order, Self), Failure> {
        let ready = watched(channel.as_fd().try_clone_to_owned()?)?;
        let mut delivery = Self::default();
        loop {
            let peek = |fd: &_| Ok(rustix::net::recv(fd, &mut [0; 1], PEEK)?);
            ready.async_io(Interest::READABLE, peek).await?;
            match channel.receive()?.ok_or("the runtime has gone away")? {
                (Part::Order(order), _) => return Ok((order, delivery)),
                (Part::Version(other), _) if other != VERSION => {
                    Err(format!("the gateway speaks version {VERSION}, not {other}"))?
                }
                part => delivery.0.push(part),
            }
        }
    }

    /// The container and the doors, which only the first order has.
    pub fn beginning(&self) -> Option<(String, Doors)> {
        self.0.iter().find_map(|(part, _)| match part {
            Part::Begin { container, doors } => Some((container.clone(), doors.clone())),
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

    pub fn one(&mut self, wanted: &Part) -> Result<OwnedFd, Failure> {
        (self.all(wanted).next()).ok_or_else(|| format!("the order lacks {wanted:?}").into())
    }
}

pub fn watched(fd: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: it owns the descriptor, which so stays open and the same.
    Ok(unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) }?)
}

const PEEK: RecvFlags = RecvFlags::PEEK.union(RecvFlags::DONTWAIT);
