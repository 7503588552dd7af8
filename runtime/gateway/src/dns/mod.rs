//! Answers every query of the sandbox, whichever server it was meant for.

mod framing;
mod query;
pub mod upstream;

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;

use runtier_audit::{Decision, Event};
use runtier_policy::{Name, stand_in};
use rustix::net::{SendFlags, sockopt};
use simple_dns::rdata::RData;
use simple_dns::{CLASS, QTYPE, Question, RCODE, ResourceRecord, TYPE};
use tokio::net::UdpSocket;
use tokio::task::spawn_local;
use tokio::time::timeout;

pub use query::Query;

use crate::journal::{DENIED, NO_RULE};
use crate::shared::Gateway;
use crate::stream::Stream;
use framing::{read_message, write_message};
use query::MAX_QUERY;

/// Past it, the one that has waited longest fails.
pub const MAX_WAITING: usize = 1024;
/// For a burst of about that many. The kernel doubles it.
const BACKLOG_BYTES: usize = 512 << 10;
const PLAIN_DATAGRAM: usize = 512;
const IDLE: Duration = Duration::from_secs(30);
/// Others get an empty answer. That of HTTPS could have a client hide the server's name.
const FORWARDED: [TYPE; 6] = [
    TYPE::A,
    TYPE::AAAA,
    TYPE::CNAME,
    TYPE::MX,
    TYPE::SRV,
    TYPE::TXT,
];

pub fn listen(gateway: &Rc<Gateway>, sockets: impl Iterator<Item = OwnedFd>) -> io::Result<()> {
    for socket in sockets {
        sockopt::set_socket_recv_buffer_size_force(&socket, BACKLOG_BYTES)?;
        let socket = Rc::new(UdpSocket::from_std(socket.into())?);
        spawn_local(serve_datagrams(gateway.clone(), socket));
    }
    Ok(())
}

async fn serve_datagrams(gateway: Rc<Gateway>, socket: Rc<UdpSocket>) {
    loop {
        let mut query = Vec::with_capacity(MAX_QUERY);
        let Ok((_, client)) = socket.recv_buf_from(&mut query).await else {
            continue;
        };
        let (gateway, socket) = (gateway.clone(), socket.clone());
        spawn_local(async move {
            if let Some(reply) = answer(gateway, query, client, PLAIN_DATAGRAM).await {
                // Waiting for room would let replies pile up.
                let _ = rustix::net::sendto(&*socket, &reply, SendFlags::DONTWAIT, &client);
            }
        });
    }
}

pub async fn serve_stream(gateway: &Rc<Gateway>, mut stream: Stream) -> io::Result<()> {
    let client = stream.tcp().peer_addr()?;
    while let Ok(Ok(query)) = timeout(IDLE, read_message(&mut stream)).await {
        // By itself, so that it is recorded even if the client leaves.
        let reply = spawn_local(answer(gateway.clone(), query, client, u16::MAX.into())).await?;
        write_message(&mut stream, &reply.ok_or(io::ErrorKind::InvalidData)?).await?;
    }
    Ok(())
}

async fn answer(
    gateway: Rc<Gateway>,
    query: Vec<u8>,
    client: SocketAddr,
    room: usize,
) -> Option<Vec<u8>> {
    let query = Query::parse(&query)?;
    let question = query.question();
    let event = |decision, answers: &[ResourceRecord<'_>]| Event::Dns {
        decision,
        name: query.spelling(),
        kind: match question.qtype {
            QTYPE::TYPE(kind) => format!("{kind:?}"),
            other => format!("{other:?}"),
        },
        addresses: answers.iter().filter_map(address_in).take(16).collect(),
    };
    // The name itself leaves the sandbox, so there must be room for its record first.
    let slot = gateway.lookups.take()?;
    if gateway
        .journal
        .admit(&event(Decision::Allowed, &[]))
        .is_err()
    {
        return query.reply(RCODE::ServerFailure, Vec::new(), room);
    }
    slot.make_evictable();
    let (decision, code, answers) = tokio::select! {
        biased;
        outcome = decide(&gateway, question, client) => outcome,
        () = slot.evicted() => (Decision::Allowed, RCODE::ServerFailure, Vec::new()),
    };
    gateway.journal.report(event(decision, &answers));
    query.reply(code, answers, room)
}

type Outcome = (Decision, RCODE, Vec<ResourceRecord<'static>>);

async fn decide(gateway: &Gateway, question: &Question<'_>, client: SocketAddr) -> Outcome {
    // "No such name" lets a client go on to its next search domain, where a refusal would stop it.
    let denied = |reason| (Decision::Denied(reason), RCODE::NameError, Vec::new());
    let empty = |code| (Decision::Allowed, code, Vec::new());
    let Some(name) = Name::from_labels(question.qname.as_bytes()) else {
        return denied("not a host name");
    };
    let rules = gateway.rules();
    if !rules.policy.may_resolve(&name) || question.qclass != CLASS::IN.into() {
        let is_denied =
            rules.policy.ports_of(&name).next().is_some() && !rules.policy.may_resolve(&name);
        return denied(if is_denied { DENIED } else { NO_RULE });
    }
    let Some(kind) = FORWARDED
        .into_iter()
        .find(|it| question.qtype == (*it).into())
    else {
        return empty(RCODE::NoError);
    };
    let resolvers = upstream::choose(&rules, client.ip().is_loopback());
    let is_wanted = || gateway.rules().policy.may_resolve(&name);
    let found = upstream::ask(&gateway.sockets, resolvers, &name, kind, is_wanted);
    let is_left_to_proxy = rules.policy.leaves_to_proxy(&name);
    let found = if is_left_to_proxy {
        let found = timeout(upstream::BEHIND_PROXY, found).await.ok().flatten();
        found.or(Some((RCODE::NameError, Vec::new())))
    } else {
        found.await
    };
    if !is_wanted() {
        return denied("the new policy does not allow it");
    }
    let Some((mut code, mut answers)) = found else {
        return empty(RCODE::ServerFailure);
    };

    let policy = &gateway.rules().policy;
    let had_addresses = answers.iter().any(|record| address_in(record).is_some());
    answers.retain(|record| address_in(record).is_none_or(|it| policy.may_answer_with(&name, it)));
    let mut addresses: Vec<_> = answers.iter().filter_map(address_in).collect();
    if had_addresses && addresses.is_empty() {
        // The name exists, and may have an address of the other family.
        let decision = Decision::Denied("it leads to a private address that no range lists");
        return (decision, RCODE::NoError, Vec::new());
    }
    if is_left_to_proxy && addresses.is_empty() {
        code = RCODE::NoError;
        if kind == TYPE::A {
            let (owner, address) = (question.qname.clone().into_owned(), stand_in(&name));
            answers = vec![ResourceRecord::new(
                owner,
                CLASS::IN,
                60,
                RData::A(address.into()),
            )];
            addresses.push(address.into());
        }
    }
    match gateway.known.borrow_mut().learn(&name, &addresses, policy) {
        Ok(()) => (Decision::Allowed, code, answers),
        Err(_) => empty(RCODE::ServerFailure),
    }
}

pub fn address_in(record: &ResourceRecord<'_>) -> Option<IpAddr> {
    match &record.rdata {
        RData::A(it) => Some(Ipv4Addr::from(it.address).into()),
        RData::AAAA(it) => Some(Ipv6Addr::from(it.address).into()),
        _ => None,
    }
}
