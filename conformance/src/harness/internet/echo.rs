//! The ways in which a server may repeat the credentials that it was sent.

use std::io::{self, Write};

use flate2::Compression;
use flate2::read::{GzEncoder, ZlibEncoder};

use super::Journal;
use crate::harness::wait_until;

pub fn reply(way: &str, seen: &str, client: &mut impl Write, requests: &Journal) -> io::Result<()> {
    let whole = |coding: &str, body: &mut dyn io::Read| {
        let mut bytes = Vec::new();
        body.read_to_end(&mut bytes).unwrap();
        let length = bytes.len();
        let head = format!(
            "HTTP/1.1 200 OK\r\nContent-Encoding: {coding}\r\nContent-Length: {length}\r\n\r\n"
        );
        [head.into_bytes(), bytes].concat()
    };
    let chunk = |text: &str| format!("{:x}\r\n{text}\r\n", text.len());
    let chunked = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";
    let (start, end) = seen.split_at(seen.len() / 2);
    let bytes = match way {
        "gzip" => whole(
            way,
            &mut GzEncoder::new(seen.as_bytes(), Compression::best()),
        ),
        "deflate" => whole(
            way,
            &mut ZlibEncoder::new(seen.as_bytes(), Compression::best()),
        ),
        "br" => whole(way, &mut seen.as_bytes()),
        "trailer" => format!("{chunked}{}0\r\nX-Seen: {seen}\r\n\r\n", chunk(seen)).into(),
        "stored" => {
            let earlier = requests.entries().concat();
            let line = earlier
                .lines()
                .find_map(|it| it.strip_prefix("Authorization: "));
            whole("identity", &mut line.unwrap().as_bytes())
        }
        "paused" => {
            client
                .write_all(format!("{chunked}{}", chunk(&format!("first {start}"))).as_bytes())?;
            wait_until("the client has the first part", || requests.has("/go-on"));
            format!("{}0\r\n\r\n", chunk(end)).into()
        }
        "socket" => {
            let frame = |kind, text: &str| {
                [&[kind, text.len().try_into().unwrap()], text.as_bytes()].concat()
            };
            let head =
                "HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n";
            [
                head.into(),
                frame(1, start),
                frame(0x80, &format!("{end} end")),
            ]
            .concat()
        }
        _ => whole("identity", &mut seen.as_bytes()),
    };
    client.write_all(&bytes)
}
