//! Asking a resolver that the operator chose. The sandbox's own could say that an allowed name is anywhere.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use runtier_policy::Name;
use simple_dns::{CLASS, Packet, PacketFlag, Question, RCODE, ResourceRecord, TYPE};
use tokio::time::timeout;

use super::framing::{read_message, write_message};
use crate::sockets::{Side, Sockets};
use crate::{Rules, random};

/// For each round through the resolvers.
const PATIENCE: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(5)];

/// For a name that the proxy can look up. Resolvers behind one may never answer for the outside.
pub const BEHIND_PROXY: Duration = Duration::from_millis(1500);

type Answers = (RCODE, Vec<ResourceRecord<'static>>);

/// Docker's resolver asks others from inside the namespace, and those queries come back here. So a
/// loopback resolver gets only the queries that were meant for one.
pub fn choose(rules: &Rules, is_for_loopback: bool) -> (Side, Vec<IpAddr>) {
    let listed = rules.policy.resolvers.iter().copied();
    let usable: Vec<_> = listed
        .filter(|it| is_for_loopback || !it.is_loopback())
        .collect();
    if usable.is_empty() {
        (Side::Host, rules.host_resolvers.clone())
    } else {
        (Side::Sandbox, usable)
    }
}

/// The query is made anew, so that only the name and the type of the sandbox's get out.
pub async fn ask(
    sockets: &Sockets,
    (side, resolvers): (Side, Vec<IpAddr>),
    name: &Name,
    kind: TYPE,
    is_wanted: impl Fn() -> bool,
) -> Option<Answers> {
    let mut query = Packet::new_query(u16::from_ne_bytes(random()));
    query.set_flags(PacketFlag::RECURSION_DESIRED);
    let name = simple_dns::Name::new_unchecked(name.as_str());
    (query.questions).push(Question::new(name, kind.into(), CLASS::IN.into(), false));
    for patience in PATIENCE {
        for resolver in resolvers.iter().take_while(|_| is_wanted()) {
            let exchange = exchange(sockets, side, SocketAddr::new(*resolver, 53), &query);
            if let Ok(Ok(found @ (RCODE::NoError | RCODE::NameError, _))) =
                timeout(patience, exchange).await
            {
                return Some(found);
            }
        }
    }
    None
}

async fn exchange(
    sockets: &Sockets,
    side: Side,
    resolver: SocketAddr,
    query: &Packet<'_>,
) -> io::Result<Answers> {
    let request = query.build_bytes_vec().map_err(io::Error::other)?;
    let socket = sockets.udp(side, resolver)?;
    socket.send(&request).await?;
    loop {
        let mut datagram = Vec::with_capacity(4096);
        socket.recv_buf(&mut datagram).await?;
        match reply_to(query, &datagram) {
            Some(reply) if reply.has_flags(PacketFlag::TRUNCATION) => break,
            Some(reply) => return Ok(answers_in(reply)),
            None => {}
        }
    }
    let mut stream = sockets.tcp(side, resolver).await?;
    write_message(&mut stream, &request).await?;
    let message = read_message(&mut stream).await?;
    Ok(answers_in(
        reply_to(query, &message).ok_or(io::ErrorKind::InvalidData)?,
    ))
}

fn reply_to<'a>(query: &Packet<'_>, bytes: &'a [u8]) -> Option<Packet<'a>> {
    let subject = |packet: &Packet<'_>| {
        let question = packet.questions.first()?;
        let name = Name::from_labels(question.qname.as_bytes());
        Some((packet.id(), name, question.qtype))
    };
    let reply = Packet::parse(bytes).ok()?;
    (reply.has_flags(PacketFlag::RESPONSE) && subject(&reply) == subject(query)).then_some(reply)
}

fn answers_in(reply: Packet<'_>) -> Answers {
    let code = reply.rcode();
    let answers = reply.answers.into_iter().map(ResourceRecord::into_owned);
    (code, answers.collect())
}
