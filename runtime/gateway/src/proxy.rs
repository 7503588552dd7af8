//! Connections through the operator's proxy.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use crate::sockets::{Side, Sockets};
use crate::stream::Stream;

const CONNECTING: Duration = Duration::from_secs(5);
const ANSWERING: Duration = Duration::from_secs(60);
const MAX_ANSWER: usize = 16 << 10;
pub const UNREACHABLE: &str = "the proxy cannot be reached";
pub const WANTS_CREDENTIALS: &str = "the proxy wants other credentials";
const NO_ANSWER: &str = "the proxy gave no valid answer";

pub async fn dial(
    sockets: &Sockets,
    addresses: &[IpAddr],
    port: u16,
) -> Result<Stream, &'static str> {
    for address in addresses {
        // The sandbox's own loopback is the workload's, which must not get the credentials.
        let side = if address.is_loopback() {
            Side::Host
        } else {
            Side::Sandbox
        };
        let connecting = sockets.tcp(side, SocketAddr::new(*address, port));
        if let Ok(Ok(stream)) = timeout(CONNECTING, connecting).await {
            return Ok(stream);
        }
    }
    Err(UNREACHABLE)
}

/// Has the proxy connect `stream` to `target`, which is `HOST:PORT`.
pub async fn tunnel(
    mut stream: Stream,
    target: &str,
    login: Option<&str>,
) -> Result<Stream, &'static str> {
    let login = login.map_or(String::new(), |it| {
        format!("Proxy-Authorization: Basic {it}\r\n")
    });
    let request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{login}\r\n");
    let exchange = async {
        stream.write_all(request.as_bytes()).await?;
        read_head(&mut stream).await
    };
    let Ok(Ok(head)) = timeout(ANSWERING, exchange).await else {
        return Err(NO_ANSWER);
    };
    let mut headers = [httparse::EMPTY_HEADER; 100];
    let mut answer = httparse::Response::new(&mut headers);
    match answer.parse(&head).ok().and(answer.code) {
        Some(200..300) => Ok(stream),
        Some(401 | 407) => Err(WANTS_CREDENTIALS),
        Some(500..) => Err("the proxy could not reach it"),
        Some(_) => Err("the proxy refused it"),
        None => Err(NO_ANSWER),
    }
}

/// And not a byte more: what follows is the server's.
async fn read_head(stream: &mut Stream) -> io::Result<Vec<u8>> {
    let (mut head, mut waiting) = (Vec::new(), [0; 512]);
    let is_whole = |head: &[u8]| head.ends_with(b"\n\r\n") || head.ends_with(b"\n\n");
    while !is_whole(&head) {
        let (length, start) = (stream.tcp().peek(&mut waiting).await?, head.len());
        if length == 0 || start > MAX_ANSWER {
            return Err(io::ErrorKind::InvalidData.into());
        }
        head.extend(&waiting[..length]);
        let end = (start..head.len()).find(|end| is_whole(&head[..*end]));
        head.truncate(end.unwrap_or(head.len()));
        stream.read_exact(&mut head[start..]).await?;
    }
    Ok(head)
}
