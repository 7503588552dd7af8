//! Events on their way to containerd: in order, and kept while it is away.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use containerd_shim_protos::api::ForwardRequest;
use containerd_shim_protos::protobuf::{Message, MessageField};
use containerd_shim_protos::shim::event::Envelope;
use containerd_shim_protos::topics::TASK_OOM_EVENT_TOPIC;
use containerd_shim_protos::ttrpc::proto::{MESSAGE_HEADER_LENGTH, MESSAGE_LENGTH_MAX};
use containerd_shim_protos::ttrpc::{Code, MessageHeader, Request, Response};

use crate::socket::Socket;
use crate::wire;

const ANSWER_LIMIT: Duration = Duration::from_secs(60);
const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// containerd gives a shim three seconds to shut down.
const FLUSH_LIMIT: Duration = Duration::from_millis(2500);

pub struct Publisher {
    namespace: String,
    /// CRI-O takes no events.
    has_listener: bool,
    /// The first stays here until it has been delivered.
    queue: Mutex<VecDeque<Envelope>>,
    changed: Condvar,
}

impl Publisher {
    pub fn start(namespace: &str, containerd: Option<Socket>) -> Result<Arc<Self>> {
        let publisher = Arc::new(Self {
            namespace: namespace.to_owned(),
            has_listener: containerd.is_some(),
            queue: Mutex::default(),
            changed: Condvar::new(),
        });
        if let Some(containerd) = containerd {
            let publisher = publisher.clone();
            crate::thread::spawn_thread(move || publisher.deliver(&containerd))?;
        }
        Ok(publisher)
    }

    pub fn publish(&self, topic: &str, event: &impl Message) {
        if !self.has_listener {
            return;
        }
        let envelope = Envelope {
            timestamp: MessageField::some(SystemTime::now().into()),
            namespace: self.namespace.clone(),
            topic: topic.to_owned(),
            event: wire::pack("containerd.events", event).ok().into(),
            ..Default::default()
        };
        let mut queue = self.queue.lock().unwrap();
        // Only these can a workload cause without end while containerd is away.
        let repeats = |waiting: &Envelope| waiting.event == envelope.event;
        if topic != TASK_OOM_EVENT_TOPIC || !queue.iter().skip(1).any(repeats) {
            queue.push_back(envelope);
            self.changed.notify_all();
        }
    }

    pub fn flush(&self) {
        let (queue, waiting) = (self.queue.lock().unwrap(), |queue: &mut VecDeque<_>| {
            !queue.is_empty()
        });
        drop(self.changed.wait_timeout_while(queue, FLUSH_LIMIT, waiting));
    }

    fn deliver(&self, containerd: &Socket) {
        loop {
            let queue = self.queue.lock().unwrap();
            let next = self.changed.wait_while(queue, |queue| queue.is_empty());
            let envelope = next.unwrap()[0].clone();
            while let Err(error) = forward(containerd, &envelope) {
                log::debug!("send the event {}: {error:#}", envelope.topic);
                std::thread::sleep(RETRY_PAUSE);
            }
            self.queue.lock().unwrap().pop_front();
            self.changed.notify_all();
        }
    }
}

/// One call on a connection of its own. ttrpc's client would keep two threads, one of which wakes
/// a hundred times a second.
fn forward(containerd: &Socket, envelope: &Envelope) -> Result<()> {
    let payload = ForwardRequest {
        envelope: MessageField::some(envelope.clone()),
        ..Default::default()
    };
    let request = Request {
        service: "containerd.services.events.ttrpc.v1.Events".into(),
        method: "Forward".into(),
        payload: payload.write_to_bytes()?,
        ..Default::default()
    };
    let body = request.write_to_bytes()?;
    let header = Vec::from(MessageHeader::new_request(1, body.len().try_into()?));
    let mut stream = containerd.connect()?;
    stream.set_read_timeout(Some(ANSWER_LIMIT))?;
    stream.write_all(&[header, body].concat())?;

    let mut header = [0; MESSAGE_HEADER_LENGTH];
    stream.read_exact(&mut header)?;
    let length = MessageHeader::from(header).length as usize;
    ensure!(length <= MESSAGE_LENGTH_MAX, "an answer of {length} bytes");
    let mut body = vec![0; length];
    stream.read_exact(&mut body)?;
    let status = Response::parse_from_bytes(&body)?.status;
    // It would refuse the event again, and all the later ones would wait behind it.
    if status.code != Code::OK.into() {
        log::warn!("containerd refused {}: {}", envelope.topic, status.message);
    }
    Ok(())
}
