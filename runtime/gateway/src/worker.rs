//! The process that talks to the sandbox: its start, its later orders, and its end.

use std::cell::RefCell;
use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;

use runtier_audit::{Event, Log};
use runtier_container::channel::Channel;
use runtier_container::sys;
use runtier_gateway_protocol::{Answer, Authority, Order, Part};
use runtier_network::firewall::{Firewall, Refusals};
use tokio::sync::{Semaphore, watch};
use tokio::task::LocalSet;

use crate::authority::Signer;
use crate::delivery::{Delivery, Failure, has_message, watched};
use crate::executions::Readers;
use crate::shared::Gateway;
use crate::slots::Slots;
use crate::{Journal, Known, Rules, Sockets, dns, http, jail, tcp};

pub struct Start<'a> {
    pub order: Order,
    pub parts: Delivery,
    pub signer: Option<Signer>,
    pub addresses: BorrowedFd<'a>,
    pub orders: Channel,
    pub logs: Channel,
    /// That of the worker before.
    pub death: Option<Event>,
    /// Whether the worker before had another order.
    pub is_switch: bool,
    pub is_first: bool,
}

/// In a fork of the supervisor. Only when its work is over does it say `Ok` unasked, and exit with 0.
pub fn run(start: Start<'_>) -> ! {
    let own = [start.addresses, start.orders.as_fd(), start.logs.as_fd()];
    let kept: Vec<_> = start.parts.descriptors().chain(own).collect();
    // SAFETY: the rest belong to the supervisor's frames, to which this process never returns.
    if unsafe { sys::close_from(0, &kept) }.is_err() {
        sys::exit(1);
    }
    // A panic's message must not land in a socket that has taken the number.
    for _ in 0..3 {
        std::mem::forget(std::fs::File::open("/dev/null"));
    }
    let _ = rustix::thread::set_name(c"runtier-gateway");
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let Ok(tasks) = builder.enable_all().build() else {
        sys::exit(1)
    };
    let Ok(supervisor) = start.orders.as_fd().try_clone_to_owned() else {
        sys::exit(1)
    };
    let local = LocalSet::new();
    let outcome = local.block_on(&tasks, serve(start));
    let last: Answer = outcome.map(|()| None).map_err(|it| it.to_string());
    let supervisor = Channel::from(supervisor);
    let _ = supervisor.send(&last);
    sys::exit(last.is_err().into())
}

async fn serve(start: Start<'_>) -> Result<(), Failure> {
    let Start { mut parts, .. } = start;
    let (container, endpoints) = parts.beginning().ok_or("the first order does not begin")?;
    let sockets = Sockets::enter(parts.one(&Part::Network)?)?;
    jail::confine()?;

    let rules = Rules::of(start.order, &mut parts, start.signer)?;
    let (authority, title) = (rules.authority(), rules.title.clone());
    let firewall = Firewall::from(parts.one(&Part::Firewall)?);
    let mut known = Known::new(
        firewall,
        endpoints,
        start.addresses.try_clone_to_owned()?.into(),
    );
    let mut refusals = Refusals::default();
    if !start.is_first {
        known.recall(&rules.policy)?;
        refusals = Refusals::resumed();
    }
    let log = Log::new(parts.one(&Part::Audit)?.into(), &container);
    let gateway = Rc::new(Gateway {
        rules: watch::Sender::new(Rc::new(rules)),
        known: RefCell::new(known),
        journal: Journal::new(log, start.logs),
        sockets,
        connections: Slots::new(tcp::MAX_CONNECTIONS),
        lookups: Slots::new(dns::MAX_WAITING),
        held_bytes: Semaphore::new(http::MAX_HELD).into(),
        streams: Semaphore::new(http::MAX_STREAMS).into(),
        wide_windows: Semaphore::new(http::MAX_WIDE).into(),
    });
    tcp::listen(&gateway, parts.all(&Part::Tcp))?;
    dns::listen(&gateway, parts.all(&Part::Udp))?;
    let readers = Readers::default();
    readers.add(&gateway, &mut parts)?;
    let refused = watched(parts.one(&Part::Refusals)?)?;
    let owner = watched(parts.one(&Part::Owner)?)?;
    let journal = &gateway.journal;
    let switch = start.is_switch.then_some(Event::Policy(title));
    (start.death.into_iter().chain(switch)).for_each(|event| journal.state(event));
    start.orders.send(&Answer::Ok(authority))?;

    let end = async {
        let event = tokio::select! {
            biased;
            _ = owner.readable() => Event::Stop,
            _ = take_orders(&gateway, &readers, &start.orders) => Event::GatewayDeath {
                cause: "its supervisor has gone: apply a policy to start another".into(),
            },
        };
        // Each has a record to finish.
        tokio::join!(
            readers.close(),
            gateway.connections.close(),
            gateway.lookups.close()
        );
        event
    };
    Ok(journal.keep(refusals, &refused, end).await?)
}

/// Until the supervisor is gone, after which no switch could reach us.
async fn take_orders(
    gateway: &Rc<Gateway>,
    readers: &Readers,
    supervisor: &Channel,
) -> Result<(), Failure> {
    let ready = watched(supervisor.as_fd().try_clone_to_owned()?)?;
    loop {
        has_message(&ready).await?;
        let answer = match Delivery::receive(supervisor)? {
            (Some(order), delivery) => switch(gateway, order, delivery),
            (None, mut watch) => (readers.add(gateway, &mut watch))
                .map(|()| None)
                .map_err(Failure::from),
        };
        supervisor.send(&answer.map_err(|failure| failure.to_string()))?;
    }
}

/// Each connection looks at the new rules before it passes on another byte.
fn switch(
    gateway: &Gateway,
    order: Order,
    mut delivery: Delivery,
) -> Result<Option<Authority>, Failure> {
    let rules = Rules::of(order, &mut delivery, None)?;
    gateway.known.borrow_mut().reopen(&rules.policy)?;
    gateway.journal.switch(rules.title.clone());
    let authority = rules.authority();
    gateway.rules.send_replace(Rc::new(rules));
    Ok(authority)
}
