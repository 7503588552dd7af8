//! What a sandbox says to its policy's gateway: a greeting, a DNS query, or headers for a secret's host.
//! Also what that host replies.

use std::sync::Arc;

use hyper::header::{AUTHORIZATION, COOKIE, HOST, HeaderValue};
use hyper::{HeaderMap, Response};
use runtier_gateway::rig::{Credential, Greeting, Mask, Masker, Progress, Query, Swaps, progress};
use runtier_policy::{Name, Policy};
use rustls::{ClientConfig, ClientConnection, RootCertStore};
use simple_dns::{CLASS, Packet, Question, RCODE, TYPE};

use crate::Input;

const SECRET: &str = "only-the-gateway-knows-this";
const PLAIN_DATAGRAM: usize = 512;

pub fn run(input: &mut Input<'_>) -> bool {
    match input.below(4) {
        0 => greeting(input.byte().into(), input.rest()),
        1 => query(input.rest()),
        2 => headers(input.rest()),
        _ => body(input.byte().into(), input.rest()),
    }
}

/// The name must not depend on how the bytes were cut up.
fn greeting(cut: usize, said: &[u8]) -> bool {
    let name_in = |said| match progress(said) {
        Progress::Known(Greeting::Tls(name) | Greeting::Http(name)) => name,
        Progress::Known(Greeting::EncryptedHello(name)) => Some(name),
        _ => None,
    };
    let Some(name) = name_in(said) else {
        return false;
    };
    assert_eq!(Name::parse(name.as_str()).as_ref(), Some(&name));
    let earlier = name_in(&said[..said.len().saturating_sub(cut)]);
    assert!(earlier.is_none_or(|earlier| earlier == name));
    true
}

/// The audit log has the name that was judged, and the reply is to the same question.
fn query(bytes: &[u8]) -> bool {
    let Some(query) = Query::parse(bytes) else {
        return false;
    };
    let spelling = query.spelling();
    assert!(spelling.bytes().all(|byte| matches!(byte, b' '..=b'~')));
    if let Some(name) = Name::from_labels(query.question().qname.as_bytes()) {
        assert!(spelling.eq_ignore_ascii_case(name.as_str()));
    }
    if let Some(reply) = query.reply(RCODE::NameError, Vec::new(), PLAIN_DATAGRAM) {
        assert!(reply.len() <= PLAIN_DATAGRAM && reply[..2] == bytes[..2]);
        let asked = &Packet::parse(&reply).unwrap().questions[0];
        assert_eq!(asked.qname, query.question().qname);
    }
    true
}

/// A server that repeats every header gives the sandbox back its own words.
fn headers(lines: &[u8]) -> bool {
    let has_secret = |text: &[u8]| text.windows(SECRET.len()).any(|it| it == SECRET.as_bytes());
    let values = lines.split(|&byte| byte == b'\n');
    let mut reply = Response::new(());
    for (name, value) in [AUTHORIZATION, HOST, COOKIE, COOKIE]
        .into_iter()
        .zip(values)
    {
        match HeaderValue::from_bytes(value) {
            Ok(valid) if !has_secret(value) => drop(reply.headers_mut().append(name, valid)),
            _ => return false,
        }
    }
    let sent: HeaderMap = reply.headers().clone();
    let mut swaps = Swaps::default();
    let is_used = credential().put_into(reply.headers_mut(), &mut swaps);
    for name in [HOST, COOKIE] {
        assert_eq!(reply.headers().get_all(&name), sent.get_all(&name));
    }
    assert_eq!(is_used, *reply.headers() != sent);
    swaps.undo_in(reply.headers_mut());
    assert!(!reply.headers().values().any(|it| has_secret(it.as_bytes())));
    is_used
}

/// A reply loses the secret and nothing else, however it is cut up. A zero stands for the secret.
fn body(size: usize, text: &[u8]) -> bool {
    let pieces: Vec<_> = text.split(|byte| *byte == 0).collect();
    let (text, mask) = (pieces.join(SECRET.as_bytes()), Mask::default());
    credential().forms.iter().for_each(|form| mask.add(form));
    let (mut masker, mut masked) = (Masker::new(mask.clone()), Vec::new());
    for piece in text.chunks(size + 1) {
        masked.extend(masker.push(piece));
        masked.extend(masker.hurry());
    }
    masked.extend(masker.finish());
    assert_eq!((masked.len(), &masked), (text.len(), &mask.apply(&text)));
    assert!(
        !masked
            .windows(SECRET.len())
            .any(|it| it == SECRET.as_bytes())
    );
    pieces.len() > 1
}

fn credential() -> Credential {
    let text = "version = 1\negress.allow = ['api.example.com:443']
        secret = [{ env = 'TOKEN', file = '/token', hosts = ['api.example.com'] }]";
    let policy = Policy::parse(text.as_bytes()).unwrap();
    Credential::new(&policy.secrets[0], "placeholder".into(), SECRET.as_bytes()).unwrap()
}

pub fn samples() -> Vec<Vec<u8>> {
    let mut query = Packet::new_query(7);
    let name = simple_dns::Name::new_unchecked("api.example.com");
    (query.questions).push(Question::new(name, TYPE::A.into(), CLASS::IN.into(), false));
    vec![
        [&[0, 9], &client_hello()[..]].concat(),
        b"\0\x04GET / HTTP/1.1\r\nHost: api.example.com:80\r\n\r\nbody".into(),
        [&[1], &query.build_bytes_vec().unwrap()[..]].concat(),
        b"\x02Bearer placeholder\nplaceholder.example.com\na=placeholder".into(),
        b"\x02Basic bWU6cGxhY2Vob2xkZXI=".into(),
        b"\x03\x05you sent \0, and only-the".into(),
    ]
}

#[expect(deprecated, reason = "any provider makes a greeting")]
fn client_hello() -> Vec<u8> {
    let config = ClientConfig::builder()
        .with_root_certificates(RootCertStore::empty())
        .with_no_client_auth();
    let name = "api.example.com".try_into().unwrap();
    let mut hello = Vec::new();
    let mut client = ClientConnection::new(Arc::new(config), name).unwrap();
    client.write_tls(&mut hello).unwrap();
    hello
}
