//! A request's record in the audit log.

use std::cell::{Cell, RefCell};
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use hyper::body::{Body, Bytes, Frame, SizeHint};
use hyper::{Request, StatusCode};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use runtier_audit::{Decision, Event};
use runtier_policy::Name;
use tokio::sync::OwnedSemaphorePermit;

use super::secrets::Mask;
use super::tasks::Tasks;
use crate::route::Route;
use crate::shared::Gateway;

/// With these, a record fits in the room that the log sets aside for one.
const MAX_METHOD: usize = 16;
const MAX_PATH: usize = 512;
const MAX_TOOLS: usize = 256;
/// JSON would make these longer.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'"').add(b'\\');

/// It is written when the last of the request and its reply lets go of it.
pub struct Record {
    gateway: Rc<Gateway>,
    host: String,
    port: u16,
    pub method: String,
    pub path: String,
    tool: RefCell<Option<String>>,
    /// `None` until it has been admitted or refused. Nothing has left the sandbox by then.
    decision: Cell<Option<Decision>>,
    pub status: Cell<Option<StatusCode>>,
    pub sent: Cell<u64>,
    pub received: Cell<u64>,
    /// Its place among the requests under way.
    pub permit: Cell<Option<OwnedSemaphorePermit>>,
    mask: Mask,
}

impl Record {
    pub fn new<B>(route: &Route, host: &Name, request: &Request<B>, mask: &Mask) -> Rc<Self> {
        Rc::new(Self {
            gateway: route.gateway.clone(),
            host: host.to_string(),
            port: route.destination.port(),
            method: excerpt(request.method().as_str(), MAX_METHOD, mask),
            path: excerpt(request.uri().path(), MAX_PATH, mask),
            tool: RefCell::default(),
            decision: Cell::default(),
            status: Cell::default(),
            sent: Cell::default(),
            received: Cell::default(),
            permit: Cell::default(),
            mask: mask.clone(),
        })
    }

    pub fn note_tools(&self, tools: &[String]) {
        let text = (!tools.is_empty()).then(|| excerpt(&tools.join(","), MAX_TOOLS, &self.mask));
        self.tool.replace(text);
    }

    pub fn tool(&self) -> Option<String> {
        self.tool.borrow().clone()
    }

    /// On an error the request must not be sent.
    pub fn allow(&self) -> io::Result<()> {
        self.gateway.journal.admit(&self.event(Decision::Allowed))?;
        self.decision.set(Some(Decision::Allowed));
        Ok(())
    }

    pub fn deny(&self, reason: &'static str) {
        self.decision.set(Some(Decision::Denied(reason)));
    }

    pub fn refusal(&self) -> Option<&'static str> {
        match self.decision.get()? {
            Decision::Denied(reason) => Some(reason),
            Decision::Allowed => None,
        }
    }

    fn event(&self, decision: Decision) -> Event {
        Event::Request {
            decision,
            host: self.host.clone(),
            port: self.port,
            method: self.method.clone(),
            path: self.path.clone(),
            tool: self.tool(),
            status: self.status.get().map(|it| it.as_u16()),
            sent: self.sent.get(),
            received: self.received.get(),
        }
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        let journal = &self.gateway.journal;
        match self.decision.get() {
            Some(Decision::Allowed) => journal.report(self.event(Decision::Allowed)),
            // Refusals go on while the disk is full, so they cannot wait in memory for room.
            Some(denied) => drop(journal.record(&self.event(denied))),
            None => {}
        }
    }
}

fn excerpt(text: &str, most: usize, mask: &Mask) -> String {
    let masked = mask.apply(text.as_bytes());
    percent_encode(&masked, ESCAPED)
        .flat_map(str::chars)
        .take(most)
        .collect()
}

/// The body of a reply, which adds to `received`.
pub struct Counted<B> {
    pub body: B,
    pub record: Rc<Record>,
    /// Those of the HTTP/2 connection that it comes on, which the session may have replaced.
    pub _tasks: Option<Rc<Tasks>>,
}

impl<B: Body<Data = Bytes> + Unpin> Body for Counted<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        if let Some(data) = frame.iter().flatten().find_map(Frame::data_ref) {
            self.record.received.update(|sum| sum + data.len() as u64);
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
