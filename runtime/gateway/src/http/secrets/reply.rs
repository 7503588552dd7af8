//! Masking a reply from a secret's host, as it streams.

use std::io::{self, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use flate2::write::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use hyper::body::{Body, Buf, Bytes, Frame, Incoming, SizeHint};
use hyper::ext::ReasonPhrase;
use hyper::header::{self, HeaderValue};
use hyper::{HeaderMap, Response};
use tokio::time::{Sleep, sleep};

use super::grpc::Messages;
use super::{Mask, Masker};
use crate::http::refusal::is_grpc;

/// How long an unfinished word waits for the server. It is longer than a round trip, which a
/// workload could otherwise pass off as a pause.
const PAUSE: Duration = Duration::from_millis(500);
const UNREADABLE: &str = "the reply is compressed in a way that the gateway cannot check";

/// Asks for a reply that we can read.
pub fn prepare_request(headers: &mut HeaderMap) {
    // Without the header, servers do not compress.
    if headers.contains_key(header::ACCEPT_ENCODING) {
        let identity = HeaderValue::from_static("identity");
        headers.insert(header::ACCEPT_ENCODING, identity);
    }
    if is_grpc(headers) {
        headers.insert("grpc-accept-encoding", HeaderValue::from_static("identity"));
    }
    // gRPC needs this one, which asks for no coding.
    if headers
        .get_all(header::TE)
        .iter()
        .any(|it| it != "trailers")
    {
        headers.remove(header::TE);
    }
    headers.remove(header::SEC_WEBSOCKET_EXTENSIONS);
}

pub fn mask_reply(
    mut reply: Response<Incoming>,
    mask: &Mask,
) -> Result<Response<Masked>, &'static str> {
    reply.extensions_mut().remove::<ReasonPhrase>();
    let has_body = !reply.body().is_end_stream();
    let headers = reply.headers_mut();
    let mut codings = listed(headers, &header::CONTENT_ENCODING, "identity");
    let decoder = match (codings.pop().as_deref(), codings.is_empty()) {
        (None, _) => None,
        _ if !has_body => None,
        (Some("gzip" | "x-gzip"), true) => Some(Decoder::Gzip(MultiGzDecoder::new(Vec::new()))),
        (Some("deflate"), true) => Some(Decoder::Undecided),
        // What uploaders store in that header by mistake, and clients ignore.
        (Some("utf-8" | "utf8" | "none" | "binary" | "aws-chunked"), true) => None,
        _ => return Err(UNREADABLE),
    };
    if !listed(headers, &header::TRANSFER_ENCODING, "chunked").is_empty()
        || headers.contains_key(header::SEC_WEBSOCKET_EXTENSIONS)
    {
        return Err(UNREADABLE);
    }
    if decoder.is_some() {
        headers.remove(header::CONTENT_ENCODING);
        headers.remove(header::CONTENT_LENGTH);
    }
    mask_headers(headers, mask);
    let messages = is_grpc(headers).then(Messages::default);
    Ok(reply.map(|source| Masked {
        source,
        decoder,
        messages,
        compressed: Bytes::new(),
        masker: Masker::new(mask.clone()),
        mask: mask.clone(),
        patience: None,
        is_hurried: false,
        trailers: None,
        has_ended: false,
    }))
}

fn listed(headers: &HeaderMap, name: &header::HeaderName, except: &str) -> Vec<String> {
    let values = headers.get_all(name).iter();
    (values.flat_map(|value| value.as_bytes().split(|byte| *byte == b',')))
        .map(|item| String::from_utf8_lossy(item.trim_ascii()).to_lowercase())
        .filter(|item| !item.is_empty() && item != except)
        .collect()
}

fn mask_headers(headers: &mut HeaderMap, mask: &Mask) {
    for value in headers.values_mut() {
        let masked = mask.apply(value.as_bytes());
        if masked != value.as_bytes() {
            *value = HeaderValue::from_bytes(&masked).expect("the filler is valid");
        }
    }
}

pub struct Masked {
    source: Incoming,
    decoder: Option<Decoder>,
    messages: Option<Messages>,
    /// What the decoder has yet to take.
    compressed: Bytes,
    masker: Masker,
    mask: Mask,
    /// Since the oldest byte that is held began to wait for the server.
    patience: Option<Pin<Box<Sleep>>>,
    is_hurried: bool,
    trailers: Option<HeaderMap>,
    has_ended: bool,
}

impl Masked {
    /// The next bytes that may pass, which may be none.
    fn poll_step(&mut self, context: &mut Context<'_>) -> Poll<io::Result<Vec<u8>>> {
        if let Some(decoder) = self
            .decoder
            .as_mut()
            .filter(|_| !self.compressed.is_empty())
        {
            let plain = decoder.step(&mut self.compressed)?;
            return Poll::Ready(Ok(self.push(&plain)));
        }
        let Poll::Ready(frame) = Pin::new(&mut self.source).poll_frame(context) else {
            if self.masker.held() == 0 || self.is_hurried {
                return Poll::Pending;
            }
            let patience = self.patience.get_or_insert_with(|| Box::pin(sleep(PAUSE)));
            ready!(patience.as_mut().poll(context));
            (self.patience, self.is_hurried) = (None, true);
            return Poll::Ready(Ok(self.masker.hurry()));
        };
        let frame = frame.transpose().map_err(io::Error::other)?;
        let ends_message = match (&mut self.messages, frame.as_ref().and_then(Frame::data_ref)) {
            (Some(messages), Some(data)) => messages.end_with(data)?,
            _ => false,
        };
        Poll::Ready(Ok(match frame.map(Frame::into_data) {
            Some(Ok(data)) if self.decoder.is_some() => {
                self.compressed = data;
                Vec::new()
            }
            Some(Ok(data)) if self.source.is_end_stream() => {
                self.has_ended = true;
                [self.push(&data), self.masker.finish()].concat()
            }
            Some(Ok(data)) if ends_message => {
                self.patience = None;
                [self.masker.push(&data), self.masker.finish()].concat()
            }
            Some(Ok(data)) => self.push(&data),
            last => {
                self.has_ended = true;
                self.trailers = last.and_then(|frame| frame.err()?.into_trailers().ok());
                (self.trailers.iter_mut()).for_each(|it| mask_headers(it, &self.mask));
                if let Some(Decoder::Gzip(decoder)) = &mut self.decoder {
                    decoder.try_finish()?;
                }
                self.masker.finish()
            }
        }))
    }

    fn push(&mut self, bytes: &[u8]) -> Vec<u8> {
        let (waiting, released) = (self.masker.held(), self.masker.push(bytes));
        self.is_hurried = false;
        if released.len() >= waiting {
            self.patience = None;
        }
        released
    }
}

impl Body for Masked {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        while !self.has_ended {
            let bytes = ready!(self.poll_step(context))?;
            if !bytes.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(bytes.into()))));
            }
        }
        Poll::Ready(self.trailers.take().map(|it| Ok(Frame::trailers(it))))
    }

    fn is_end_stream(&self) -> bool {
        let is_spent = self.decoder.is_none() && self.masker.held() == 0;
        self.trailers.is_none() && (self.has_ended || is_spent && self.source.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        match self.source.size_hint().exact() {
            Some(left) if self.decoder.is_none() => {
                SizeHint::with_exact(left + self.masker.held() as u64)
            }
            _ => SizeHint::default(),
        }
    }
}

/// For a server that compresses though it was asked not to.
enum Decoder {
    Gzip(MultiGzDecoder<Vec<u8>>),
    /// Servers mean either of the next two by "deflate".
    Undecided,
    Zlib(ZlibDecoder<Vec<u8>>),
    Deflate(DeflateDecoder<Vec<u8>>),
}

impl Decoder {
    /// Takes as much of `input` as gives a few tens of kilobytes.
    fn step(&mut self, input: &mut Bytes) -> io::Result<Vec<u8>> {
        let feed = |decoder: &mut dyn Write, input: &mut Bytes| {
            // It takes nothing only of what follows its end.
            let taken = decoder.write(input)?;
            input.advance(if taken == 0 { input.len() } else { taken });
            decoder.flush()
        };
        let output = match self {
            Self::Gzip(decoder) => feed(decoder, input).map(|()| decoder.get_mut()),
            Self::Zlib(decoder) => feed(decoder, input).map(|()| decoder.get_mut()),
            Self::Deflate(decoder) => feed(decoder, input).map(|()| decoder.get_mut()),
            Self::Undecided => {
                *self = if input[0] & 0x8f == 8 {
                    Self::Zlib(ZlibDecoder::new(Vec::new()))
                } else {
                    Self::Deflate(DeflateDecoder::new(Vec::new()))
                };
                return Ok(Vec::new());
            }
        };
        output.map(std::mem::take)
    }
}
