//! Holding a request to its host's rules, and its body on the way to the server.

use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http_body_util::{BodyExt, Either, Full};
use hyper::Request;
use hyper::body::{Body, Bytes, Frame, Incoming, SizeHint};
use hyper::header::{CONTENT_LENGTH, EXPECT, TRAILER, TRANSFER_ENCODING};
use hyper::http::request::Parts;
use runtier_policy::{Head, MAX_MCP_BODY, Name, Verdict, Watch};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;

use super::record::Record;
use crate::shared::Gateway;

const READING: Duration = Duration::from_secs(60);
const TOO_LARGE: &str = "an MCP message may have at most 1 MiB";
const UNFINISHED: &str = "the body did not arrive whole";

pub struct Upload {
    source: Either<Incoming, Full<Bytes>>,
    /// For a host with request rules.
    watch: Option<Watch>,
    record: Rc<Record>,
}

/// Bytes that count against the gateway's allowance until they have been sent.
struct Held {
    bytes: Vec<u8>,
    _room: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// The request as it may be sent on, or why it may not.
pub async fn judge(
    gateway: &Gateway,
    host: &Name,
    request: Request<Incoming>,
    record: &Rc<Record>,
) -> Result<Request<Upload>, &'static str> {
    let (mut head, body) = request.into_parts();
    let (mut source, mut whole) = (Either::Left(body), None);
    let has_body = !source.is_end_stream();
    // Twice at most. The policy may change while the body is read.
    let watch = loop {
        match (
            verdict(gateway, host, &head, has_body, whole.as_deref(), record),
            &mut source,
        ) {
            (None, _) => break None,
            (Some(Verdict::Allow(watch)), _) => break Some(watch),
            (Some(Verdict::Deny(reason)), _) => return Err(reason),
            (Some(Verdict::NeedsBody), Either::Left(body)) => {
                let bytes = read(gateway, body).await?;
                (source, whole) = (Either::Right(bytes.clone().into()), Some(bytes));
                head.headers.remove(EXPECT);
            }
            (Some(Verdict::NeedsBody), Either::Right(_)) => return Err(UNFINISHED),
        }
    };
    if watch.is_some() {
        // The server gets one statement of the length, and that is ours.
        let had_length = head.headers.remove(CONTENT_LENGTH).is_some();
        head.headers.remove(TRANSFER_ENCODING);
        head.headers.remove(TRAILER);
        let length = source.size_hint().exact();
        if let Some(length) = length.filter(|it| had_length || *it > 0) {
            head.headers.insert(CONTENT_LENGTH, length.into());
        }
    }
    let record = record.clone();
    Ok(Request::from_parts(
        head,
        Upload {
            source,
            watch,
            record,
        },
    ))
}

/// `None` for a host without rules.
fn verdict(
    gateway: &Gateway,
    host: &Name,
    head: &Parts,
    has_body: bool,
    body: Option<&[u8]>,
    record: &Record,
) -> Option<Verdict> {
    let policy = &gateway.rules().policy;
    policy.has_request_rules(host).then(|| {
        let headers = head.headers.iter();
        let headers: Vec<_> = (headers.map(|(name, it)| (name.as_str(), it.as_bytes()))).collect();
        let head = Head {
            method: head.method.as_str(),
            path: head.uri.path(),
            query: head.uri.query(),
            headers: &headers,
            has_body,
        };
        let (verdict, tools) = policy.judge(host, &head, body);
        record.note_tools(&tools);
        verdict
    })
}

async fn read(gateway: &Gateway, body: &mut Incoming) -> Result<Bytes, &'static str> {
    let most = (body.size_hint().exact()).map_or(Ok(MAX_MCP_BODY), usize::try_from);
    let most = most
        .ok()
        .filter(|it| *it <= MAX_MCP_BODY)
        .ok_or(TOO_LARGE)?;
    let reading = async {
        let room = gateway.held_bytes.clone();
        let room = room.acquire_many_owned(most.try_into().map_err(|_| TOO_LARGE)?);
        let _room = room.await.map_err(|_| UNFINISHED)?;
        let mut bytes = Vec::with_capacity(most);
        while let Some(frame) = body.frame().await {
            let data = frame
                .map_err(|_| UNFINISHED)?
                .into_data()
                .unwrap_or_default();
            if bytes.len() + data.len() > most {
                return Err(TOO_LARGE);
            }
            bytes.extend(data);
        }
        Ok(Bytes::from_owner(Held { bytes, _room }))
    };
    timeout(READING, reading).await.unwrap_or(Err(UNFINISHED))
}

impl Body for Upload {
    type Data = Bytes;
    type Error = Box<dyn std::error::Error + Send + Sync>;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let Some(frame) = ready!(Pin::new(&mut self.source).poll_frame(context)?) else {
            return Poll::Ready(None);
        };
        let Some(data) = frame.data_ref() else {
            // Some servers add trailers to the headers, which have been judged.
            return Poll::Ready(self.watch.is_none().then_some(Ok(frame)));
        };
        if let Some(Err(reason)) = self.watch.as_mut().map(|watch| watch.check(data)) {
            self.record.deny(reason);
            return Poll::Ready(Some(Err(io::Error::other(reason).into())));
        }
        self.record.sent.update(|sum| sum + data.len() as u64);
        // A short piece would keep the whole buffer that it was read into.
        let detach = |it: Bytes| {
            if it.len() < 4096 {
                Bytes::copy_from_slice(&it)
            } else {
                it
            }
        };
        Poll::Ready(Some(Ok(frame.map_data(detach))))
    }

    fn is_end_stream(&self) -> bool {
        self.source.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.source.size_hint()
    }
}
