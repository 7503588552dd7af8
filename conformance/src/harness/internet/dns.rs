//! A resolver that knows every name.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, TcpListener, UdpSocket};
use std::thread;

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, ResourceRecord, TYPE};

use super::Journal;

/// By first label. These have no IPv6 address.
const ELSEWHERE: [(&str, &str); 3] = [
    ("private", "10.9.0.10"),
    ("loopback", "127.0.0.1"),
    ("other", "192.0.2.11"),
];

/// By UDP and TCP, in the caller's namespace.
pub fn serve(address: &'static str, queries: &Journal) {
    let (socket, journal) = (UdpSocket::bind(address).unwrap(), queries.clone());
    thread::spawn(move || {
        let mut query = [0; 512];
        while let Ok((length, client)) = socket.recv_from(&mut query) {
            let reply = answer(address, &query[..length], &journal, 512);
            // The servers of this zone never answer.
            if !query[13..].starts_with(b"dead") {
                let _ = socket.send_to(&reply, client);
            }
        }
    });
    let (listener, journal) = (TcpListener::bind(address).unwrap(), queries.clone());
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let mut query = [0; 512];
            if let Ok(length @ 2..) = client.read(&mut query) {
                let reply = answer(address, &query[2..length], &journal, usize::MAX);
                let length = u16::try_from(reply.len()).unwrap().to_be_bytes();
                let _ = client.write_all(&[&length[..], &reply].concat());
            }
        }
    });
}

fn answer(resolver: &str, query: &[u8], queries: &Journal, room: usize) -> Vec<u8> {
    let mut reply = Packet::parse(query).expect("a query").into_reply();
    reply.set_flags(PacketFlag::RECURSION_AVAILABLE);
    let question = reply.questions[0].clone();
    let name = question.qname.to_string();
    queries.note(format!("{resolver} {name}"));
    let elsewhere = ELSEWHERE.iter().find(|(label, _)| name.starts_with(label));
    let v4 = |text: &str| RData::A(text.parse::<Ipv4Addr>().unwrap().into());
    let v6 = |text: &str| RData::AAAA(text.parse::<Ipv6Addr>().unwrap().into());
    let data = match (question.qtype == TYPE::A.into(), elsewhere) {
        // More than fits in a datagram.
        (true, None) if name.starts_with("many") => {
            (10..90).map(|n| v4(&format!("192.0.2.{n}"))).collect()
        }
        (true, _) => vec![v4(elsewhere.map_or(SERVER, |entry| entry.1))],
        (false, None) if name.starts_with("unreachable") => vec![v6("2001:db8:1::1")],
        (false, None) if name.starts_with("swallowed") => vec![v6("2001:db8:2::1")],
        (false, None) => vec![v6(SERVER_V6)],
        (false, Some(_)) => Vec::new(),
    };
    let record = |data| ResourceRecord::new(question.qname.clone(), CLASS::IN, 60, data);
    reply.answers = data.into_iter().map(record).collect();
    if reply.build_bytes_vec().unwrap().len() > room {
        reply.answers.clear();
        reply.set_flags(PacketFlag::TRUNCATION);
    }
    reply.build_bytes_vec().unwrap()
}

/// Every name under .test is at these, unless its first label is in `dns::ELSEWHERE`.
pub const SERVER: &str = "192.0.2.10";

pub const SERVER_V6: &str = "2001:db8::10";
