//! The gateway's own answers.

use http_body_util::Full;
use hyper::body::Bytes;
use hyper::header::{CONNECTION, CONTENT_TYPE, HeaderValue};
use hyper::{HeaderMap, Request, Response, StatusCode, Version};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

const GRPC: &str = "application/grpc";
const IN_GRPC_MESSAGE: &AsciiSet = &CONTROLS.add(b'%');
const PERMISSION_DENIED: u16 = 7;
const UNAVAILABLE: u16 = 14;

/// In what form a client can read one.
#[derive(Clone, Copy)]
pub enum Dialect {
    Http1,
    Http2,
    Grpc,
}

pub fn is_grpc(headers: &HeaderMap) -> bool {
    let rest =
        (headers.get(CONTENT_TYPE)).and_then(|it| it.as_bytes().strip_prefix(GRPC.as_bytes()));
    matches!(rest, Some([] | [b'+' | b';', ..]))
}

impl Dialect {
    pub fn of<B>(request: &Request<B>) -> Self {
        match request.version() {
            Version::HTTP_2 if is_grpc(request.headers()) => Self::Grpc,
            Version::HTTP_2 => Self::Http2,
            _ => Self::Http1,
        }
    }

    pub fn refusal(self, status: StatusCode, reason: &str) -> Response<Full<Bytes>> {
        let (text, reply) = (format!("runtier: {reason}"), Response::builder());
        let reply = match self {
            // Its clients show no body.
            Self::Grpc => {
                let is_denied = status == StatusCode::FORBIDDEN;
                let message = utf8_percent_encode(&text, IN_GRPC_MESSAGE).to_string();
                let reply = (reply.header(CONTENT_TYPE, GRPC))
                    .header(
                        "grpc-status",
                        if is_denied {
                            PERMISSION_DENIED
                        } else {
                            UNAVAILABLE
                        },
                    )
                    .header("grpc-message", message);
                return reply.body(Full::default()).expect("each piece is valid");
            }
            Self::Http1 => reply.header(CONNECTION, HeaderValue::from_static("close")),
            Self::Http2 => reply,
        };
        // git shows a body only if it has this type.
        let reply = reply
            .status(status)
            .header(CONTENT_TYPE, "text/plain; charset=utf-8");
        (reply.body(format!("{text}\n").into())).expect("each piece is valid")
    }
}
