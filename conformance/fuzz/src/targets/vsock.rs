//! Any vsock packets, against real host sockets. No stream may deliver what was not written to it,
//! and a connection that the guest leaves alone must work to the end.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use runtier_vmm::rig::vsock::{Guest, Header, MAX_PAYLOAD, op};

use crate::Input;

/// The host's ports are the indexes of the streams, and then these.
const STREAMS: u32 = 3;
/// For packets that may have anything in any field.
const WILD: u32 = STREAMS;
const BYSTANDER: u32 = STREAMS + 1;
/// So that one input takes a moment.
const MOST_BYTES: usize = 1 << 20;
const MOST_BUFFERS: usize = 32;
const PERIOD: usize = 251;

/// Each stream's bytes count round from a start of its own.
static PATTERN: std::sync::LazyLock<Vec<u8>> =
    std::sync::LazyLock::new(|| (0..=250).cycle().take(2 * MAX_PAYLOAD).collect());

fn pattern(port: u32, position: usize, length: usize) -> &'static [u8] {
    &PATTERN[(port as usize * 50 + position) % PERIOD..][..length]
}

struct Stream {
    host: Option<UnixStream>,
    is_requested: bool,
    /// What has been written, and what has arrived, in each direction.
    to_host: [usize; 2],
    to_guest: [usize; 2],
}

struct Session {
    guest: Guest,
    streams: Vec<Stream>,
    bystander: UnixStream,
    buffers: usize,
}

pub fn run(input: &mut Input<'_>) -> bool {
    let mut session = Session::new();
    while input.has_more() && session.bytes_written() < MOST_BYTES {
        let port = u32::from(input.byte()) % STREAMS;
        match input.below(16) {
            0..7 => session.guest_sends(port, input),
            7 => session.guest_sends_anything(input),
            8 if session.buffers < MOST_BUFFERS => {
                session.buffers += 1;
                session.guest.lend(45 + input.word() % 0x1_0000);
            }
            8..11 => session.guest_reads(),
            11 | 12 => session.host_writes(port, input.word() as usize % MAX_PAYLOAD),
            13 => session.host_reads(port),
            14 => session.host_ends(port, input),
            _ => session.move_house(),
        }
    }
    session.finish()
}

impl Session {
    fn new() -> Self {
        let mut guest = Guest::without_buffers();
        guest.lend(4096);
        let bystander = guest.connect(BYSTANDER);
        let stream = |port| Stream {
            host: Some(impatient(guest.offer(port))),
            is_requested: false,
            to_host: [0; 2],
            to_guest: [0; 2],
        };
        Self {
            streams: (0..STREAMS).map(stream).collect(),
            guest,
            bystander,
            buffers: 1,
        }
    }

    fn bytes_written(&self) -> usize {
        let written = |stream: &Stream| stream.to_host[0] + stream.to_guest[0];
        self.streams.iter().map(written).sum()
    }

    fn guest_sends(&mut self, port: u32, input: &mut Input<'_>) {
        let stream = &mut self.streams[port as usize];
        let op = match input.below(16) {
            _ if !std::mem::replace(&mut stream.is_requested, true) => op::REQUEST,
            ..8 => op::DATA,
            8..12 => op::CREDIT_UPDATE,
            12 | 13 => op::SHUTDOWN,
            14 => op::CREDIT_REQUEST,
            // The first stream is offered again, and a second connection would not carry on from the first.
            _ => input
                .half_word()
                .max(if port == 0 { op::RESPONSE } else { 0 }),
        };
        let mut header = self.guest.header(port, op);
        (header.flags, header.fwd_cnt) = (input.word(), stream.to_guest[1].try_into().unwrap());
        match input.below(8) {
            6 => header.buf_alloc = input.word(),
            7 => header.fwd_cnt = input.word(),
            _ => {}
        }
        let mut payload = &[][..];
        if op == op::DATA {
            header.len = if input.one_in(4) {
                0x1_0000
            } else {
                input.word()
            };
            // One that is cut short ends the stream, so nothing follows the gap.
            let length = (header.len as usize).min(input.pick(&[MAX_PAYLOAD, MAX_PAYLOAD + 1, 99]));
            payload = pattern(port, stream.to_host[0], length);
            stream.to_host[0] += length;
        }
        self.guest.send(header, payload);
    }

    fn guest_sends_anything(&mut self, input: &mut Input<'_>) {
        let _offered = input.one_in(4).then(|| self.guest.offer(WILD));
        let mut header = Header {
            src_port: input.word(),
            len: input.word(),
            flags: input.word(),
            buf_alloc: input.word(),
            fwd_cnt: input.word(),
            ..self.guest.header(WILD, input.half_word())
        };
        match input.below(8) {
            4 => header.src_cid = input.number(),
            5 => header.dst_cid = input.number(),
            6 => header.socket_type = input.half_word(),
            7 => header.dst_port = input.word().max(BYSTANDER + 1),
            _ => {}
        }
        self.guest.send(header, input.bytes(15));
    }

    /// Returns what came from the bystander.
    fn take_packets(&mut self) -> Vec<u8> {
        let mut aside = Vec::new();
        for packet in self.guest.receive() {
            let (port, length) = (packet.header.src_port, packet.payload.len());
            if let Some(stream) = self.streams.get_mut(port as usize) {
                assert_eq!(packet.payload, pattern(port, stream.to_guest[1], length));
                stream.to_guest[1] += length;
                assert!(stream.to_guest[1] <= stream.to_guest[0]);
            } else {
                aside.extend(packet.payload);
            }
        }
        aside
    }

    fn guest_reads(&mut self) {
        assert_eq!(self.take_packets(), b"");
    }

    fn host_writes(&mut self, port: u32, length: usize) {
        let Stream { host, to_guest, .. } = &mut self.streams[port as usize];
        if let Some(host) = host {
            to_guest[0] += host.write(pattern(port, to_guest[0], length)).unwrap_or(0);
        }
    }

    fn host_reads(&mut self, port: u32) {
        let Stream { host, to_host, .. } = &mut self.streams[port as usize];
        let mut bytes = [0; 16 << 10];
        while let Some(Ok(length @ 1..)) = host.as_mut().map(|host| host.read(&mut bytes)) {
            assert_eq!(&bytes[..length], pattern(port, to_host[1], length));
            to_host[1] += length;
            assert!(to_host[1] <= to_host[0]);
        }
    }

    fn host_ends(&mut self, port: u32, input: &mut Input<'_>) {
        let host = &mut self.streams[port as usize].host;
        match (
            input.pick(&[Shutdown::Write, Shutdown::Read, Shutdown::Both]),
            &host,
        ) {
            (Shutdown::Both, _) | (_, None) => *host = None,
            (how, Some(host)) => host.shutdown(how).unwrap(),
        }
    }

    /// Saves and restores the device. Only the first stream is offered again.
    fn move_house(&mut self) {
        self.host_reads(0);
        let [first, bystander] = self.guest.move_house([0, BYSTANDER]);
        self.bystander = bystander;
        let stream = &mut self.streams[0];
        if !stream.is_requested {
            // What was written to an offer went with it.
            stream.to_guest = [0; 2];
        }
        stream.host = stream.host.take().map(|_| impatient(first));
    }

    fn finish(mut self) -> bool {
        self.bystander.write_all(b"ping").unwrap();
        assert_eq!(self.take_packets(), b"ping");
        self.guest.write(BYSTANDER, b"pong");
        let mut answer = [0; 4];
        self.bystander.read_exact(&mut answer).unwrap();
        assert_eq!(&answer, b"pong");
        (0..STREAMS).for_each(|port| self.host_reads(port));
        (self.streams.iter()).any(|stream| stream.to_host[1] + stream.to_guest[1] > 0)
    }
}

fn impatient(stream: UnixStream) -> UnixStream {
    stream.set_nonblocking(true).unwrap();
    stream
}

pub fn samples() -> Vec<Vec<u8>> {
    Vec::new()
}
