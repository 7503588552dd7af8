//! A blocking D-Bus connection. The usual clients start threads, which a process that forks
//! containers must not have, so only the encoding comes from a library.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::{SocketAddr, UnixStream};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use zvariant::serialized::{Context as Encoding, Data};
use zvariant::{DynamicType, Endian, ObjectPath, OwnedValue, Type, Value};

use crate::{Context, Error, Result};

/// How long systemd may stay silent. It is above the 90 s that it gives a unit to stop.
const SILENCE_LIMIT: Duration = Duration::from_secs(120);
/// The protocol's own bound on a message.
const MAX_LENGTH: usize = 1 << 27;

const METHOD_CALL: u8 = 1;
const ERROR: u8 = 3;
const SIGNAL: u8 = 4;

const PATH: u8 = 1;
const INTERFACE: u8 = 2;
const MEMBER: u8 = 3;
const ERROR_NAME: u8 = 4;
const REPLY_SERIAL: u8 = 5;
const DESTINATION: u8 = 6;
const SIGNATURE: u8 = 8;

/// Byte order, kind, flags, version, the body's length, serial number, and fields.
type Header<V> = (u8, u8, u8, u8, u32, u32, Vec<(u8, V)>);

#[derive(Clone, Copy)]
pub struct Object<'a> {
    pub service: &'a str,
    pub path: &'a str,
    pub interface: &'a str,
}

pub struct Message {
    kind: u8,
    fields: Vec<(u8, OwnedValue)>,
    body: Data<'static, 'static>,
}

impl Message {
    pub fn is(&self, member: &str) -> bool {
        self.text(MEMBER) == Some(member)
    }

    /// A broadcast has passed our match on its sender. Anyone on a bus can send a signal that names us.
    fn is_broadcast(&self) -> bool {
        self.kind == SIGNAL && self.field(DESTINATION).is_none()
    }

    pub fn body<T: DeserializeOwned + Type>(&self) -> Result<T> {
        Ok(self.body.deserialize().map_err(malformed)?.0)
    }

    fn field(&self, code: u8) -> Option<&Value<'static>> {
        let (_, value) = self.fields.iter().find(|(own, _)| *own == code)?;
        Some(value)
    }

    fn text(&self, code: u8) -> Option<&str> {
        self.field(code)?.downcast_ref().ok()
    }
}

pub struct Connection {
    stream: BufReader<UnixStream>,
    serial: u32,
    /// Those that came while a reply was awaited.
    pub signals: VecDeque<Message>,
}

impl Connection {
    pub fn open(address: &SocketAddr) -> io::Result<Self> {
        let mut stream = UnixStream::connect_addr(address)?;
        stream.set_read_timeout(Some(SILENCE_LIMIT))?;
        // We claim no uid and let the peer ask the kernel: in a user namespace, ours is not the one it sees.
        stream.write_all(b"\0AUTH EXTERNAL\r\nDATA\r\nBEGIN\r\n")?;
        let mut stream = BufReader::new(stream);
        for expected in ["DATA", "OK "] {
            let mut line = String::new();
            stream.read_line(&mut line)?;
            if !line.starts_with(expected) {
                return Err(io::ErrorKind::PermissionDenied.into());
            }
        }
        Ok(Self {
            stream,
            serial: 0,
            signals: VecDeque::new(),
        })
    }

    /// Calls a method with a tuple of arguments, and waits for its reply.
    pub fn call<A: Serialize + DynamicType>(
        &mut self,
        object: Object<'_>,
        method: &str,
        arguments: &A,
    ) -> Result<Message> {
        self.serial += 1;
        let call = encode(self.serial, object, method, arguments).map_err(malformed)?;
        let sent = self.stream.get_mut().write_all(&call);
        sent.action("write to systemd")?;
        loop {
            let message = self.receive()?;
            if message.is_broadcast() {
                self.signals.push_back(message);
            } else if message.field(REPLY_SERIAL) != Some(&Value::U32(self.serial)) {
                continue;
            } else if message.kind == ERROR {
                return Err(Error::Systemd {
                    name: message.text(ERROR_NAME).unwrap_or_default().to_owned(),
                    reason: message.body().unwrap_or_default(),
                });
            } else {
                return Ok(message);
            }
        }
    }

    pub fn next_signal(&mut self) -> Result<Message> {
        if let Some(signal) = self.signals.pop_front() {
            return Ok(signal);
        }
        loop {
            let message = self.receive()?;
            if message.is_broadcast() {
                return Ok(message);
            }
        }
    }

    fn receive(&mut self) -> Result<Message> {
        let mut header = vec![0; 16];
        self.fill(&mut header)?;
        let endian = match header[0] {
            b'B' => Endian::Big,
            _ => Endian::Little,
        };
        let [body_length, fields_length] =
            [4, 12].map(|at| endian.read_u32(&header[at..]) as usize);
        if body_length + fields_length > MAX_LENGTH {
            return Err(malformed(zvariant::Error::OutOfBounds));
        }
        header.resize(16 + fields_length.next_multiple_of(8), 0);
        self.fill(&mut header[16..])?;
        let mut body = vec![0; body_length];
        self.fill(&mut body)?;
        let encoding = Encoding::new_dbus(endian, 0);
        let ((_, kind, _, _, _, _, fields), _) = Data::new(header, encoding)
            .deserialize::<Header<OwnedValue>>()
            .map_err(malformed)?;
        let body = Data::new(body, encoding);
        Ok(Message { kind, fields, body })
    }

    fn fill(&mut self, buffer: &mut [u8]) -> Result<()> {
        let filled = self.stream.read_exact(buffer);
        filled
            .map_err(|error| match error.kind() {
                io::ErrorKind::WouldBlock => io::ErrorKind::TimedOut.into(),
                _ => error,
            })
            .action("wait for systemd")
    }
}

fn encode<A: Serialize + DynamicType>(
    serial: u32,
    object: Object<'_>,
    method: &str,
    arguments: &A,
) -> zvariant::Result<Vec<u8>> {
    let encoding = Encoding::new_dbus(Endian::Little, 0);
    let body = zvariant::to_bytes(encoding, arguments)?;
    let length = u32::try_from(body.len()).map_err(|_| zvariant::Error::OutOfBounds)?;
    // On the wire the arguments are a list, not one structure.
    let signature = arguments.signature().to_string_no_parens();
    let fields = vec![
        (PATH, Value::from(ObjectPath::try_from(object.path)?)),
        (INTERFACE, object.interface.into()),
        (MEMBER, method.into()),
        (DESTINATION, object.service.into()),
    ];
    let header: Header<Value<'_>> = (b'l', METHOD_CALL, 0, 1, length, serial, fields);
    let mut message = zvariant::to_bytes(encoding, &header)?.to_vec();
    // zvariant would put the parentheses back, so this field is appended as bytes.
    message.resize(message.len().next_multiple_of(8), 0);
    let size = u8::try_from(signature.len()).map_err(|_| zvariant::Error::OutOfBounds)?;
    message.extend([SIGNATURE, 1, b'g', 0, size]);
    message.extend(signature.bytes().chain([0]));
    let fields_length = u32::try_from(message.len() - 16).expect("a header is short");
    message[12..16].copy_from_slice(&fields_length.to_le_bytes());
    message.resize(message.len().next_multiple_of(8), 0);
    message.extend_from_slice(&body);
    Ok(message)
}

fn malformed(error: zvariant::Error) -> Error {
    Error::library("malformed D-Bus message", &error)
}
