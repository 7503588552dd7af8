//! The gateway's life: its first order, the later ones, and its end.

use std::cell::RefCell;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;

use runtier_audit::{Event, Log};
use runtier_container::channel::Channel;
use runtier_container::sys;
use runtier_network::firewall::Firewall;
use rustix::net::{SocketFlags, accept_with};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::watch;
use tokio::task::{LocalSet, spawn_local};

use crate::delivery::{Delivery, Failure, watched};
use crate::orders::{Answer, Authority, Part};
use crate::{Gateway, Journal, Known, Rules, Sockets, dns, jail, tcp};

/// The whole program. The first order comes on standard input.
pub fn run() -> io::Result<()> {
    // SAFETY: nothing has been opened yet. These are what the engine gave to the runtime.
    unsafe { sys::close_from(3, &[]) }?;
    // A terminal's signals are for the workload.
    let _ = rustix::process::setsid();
    rustix::net::sockopt::socket_type(io::stdin())
        .map_err(|_| io::Error::other("only runtier starts this program"))?;
    let runtime = Channel::from(io::stdin().as_fd().try_clone_to_owned()?);
    let tasks = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let local = LocalSet::new();
    if let Err(failure) = local.block_on(&tasks, serve(&runtime)) {
        let _ = runtime.send(&Answer::Err(failure.to_string()));
    }
    // Nothing is buffered, and closing each connection in turn would only delay `delete`.
    sys::exit(0)
}

async fn serve(runtime: &Channel) -> Result<(), Failure> {
    let (order, mut delivery) = Delivery::receive(runtime).await?;
    let (container, doors) = delivery
        .beginning()
        .ok_or("the first order does not begin")?;
    let sockets = Sockets::enter(delivery.one(&Part::Network)?)?;
    jail::confine()?;

    let rules = Rules::of(order, &mut delivery)?;
    let authority = rules.authority();
    let firewall = Firewall::from(delivery.one(&Part::Firewall)?);
    let log = Log::new(delivery.one(&Part::Audit)?.into(), &container);
    let gateway = Rc::new(Gateway {
        rules: watch::Sender::new(Rc::new(rules)),
        known: RefCell::new(Known::new(firewall, doors)),
        journal: Journal::new(log),
        sockets,
    });
    tcp::listen(&gateway, delivery.all(&Part::Tcp))?;
    dns::listen(&gateway, delivery.all(&Part::Udp))?;
    let refusals = watched(delivery.one(&Part::Refusals)?)?;
    let orders = delivery.one(&Part::Orders)?;
    rustix::fs::fcntl_setfl(&orders, rustix::fs::OFlags::NONBLOCK)?;
    let orders = watched(orders)?;
    let owner = watched(delivery.one(&Part::Owner)?)?;
    // The runtime waits for this only if there are secrets.
    let _ = runtime.send(&Answer::Ok(authority));

    spawn_local(take_orders(gateway.clone(), orders));
    let journal = &gateway.journal;
    journal.keep(&refusals, owner.readable()).await?;
    Ok(journal.write(&Event::Stop)?)
}

async fn take_orders(gateway: Rc<Gateway>, listener: AsyncFd<OwnedFd>) {
    let accept = |listener: &OwnedFd| Ok(accept_with(listener, SocketFlags::CLOEXEC)?);
    loop {
        let Ok(runtime) = listener.async_io(Interest::READABLE, accept).await else {
            tokio::time::sleep(tcp::OUT_OF_DESCRIPTORS).await;
            continue;
        };
        let (gateway, runtime) = (gateway.clone(), Channel::from(runtime));
        spawn_local(async move {
            let answer = switch(&gateway, &runtime).await;
            let _ = runtime.send(&answer.map_err(|failure| failure.to_string()));
        });
    }
}

/// Each connection looks at the new rules before it passes on another byte.
async fn switch(gateway: &Gateway, runtime: &Channel) -> Result<Option<Authority>, Failure> {
    let (order, mut delivery) = Delivery::receive(runtime).await?;
    let rules = Rules::of(order, &mut delivery)?;
    let mut known = gateway.known.borrow_mut();
    known.reopen(&rules.policy)?;
    if let Err(error) = gateway.journal.write(&Event::Policy(rules.title.clone())) {
        let _ = known.reopen(&gateway.rules().policy);
        return Err(format!("write the audit log: {error}").into());
    }
    let authority = rules.authority();
    gateway.rules.send_replace(Rc::new(rules));
    Ok(authority)
}
