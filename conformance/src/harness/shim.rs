//! The least of containerd: the shim's two commands, and ttrpc calls with a connection each.

use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::Duration;

use super::{Bundle, Case, Census, Launch, Watched, is_readable_within, lab, wait_until};

/// A protobuf message, built field by field.
#[derive(Default)]
pub struct Message(Vec<u8>);

impl Message {
    pub fn bytes(self, field: usize, value: impl AsRef<[u8]>) -> Self {
        let value = value.as_ref();
        let mut message = self.varint(field << 3 | 2).varint(value.len());
        message.0.extend(value);
        message
    }

    pub fn number(self, field: usize, value: usize) -> Self {
        self.varint(field << 3).varint(value)
    }

    /// A `google.protobuf.Any`, whose type the shim knows from the call.
    pub fn any(self, field: usize, value: impl AsRef<[u8]>) -> Self {
        self.bytes(field, Self::default().bytes(2, value))
    }

    fn varint(mut self, value: usize) -> Self {
        let (low, rest) = (u8::try_from(value & 0x7f).unwrap(), value >> 7);
        self.0.push(if rest == 0 { low } else { low | 0x80 });
        if rest == 0 { self } else { self.varint(rest) }
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

pub struct Shim<'a> {
    bundle: &'a Bundle<'a>,
    socket: String,
    pub server: Watched,
}

impl<'a> Shim<'a> {
    pub const SOCKETS: &'static str = "/run/containerd/s";

    /// Gives the case a /run of its own, in which the shim's state root is the case's.
    pub fn prepare(case: &Case) {
        let state_root = "/run/containerd/runtier/default";
        case.mount(&["-t", "tmpfs", "run", "/run"]);
        case.busybox(&["mkdir", "-p", Self::SOCKETS, state_root, &case.state_root()]);
        case.mount(&["--bind", &case.state_root(), state_root]);
    }

    pub fn start(bundle: &'a Bundle<'a>) -> Self {
        Self::start_from(&lab("prefix"), bundle)
    }

    pub fn start_from(prefix: &str, bundle: &'a Bundle<'a>) -> Self {
        bundle.save();
        let address = run(prefix, bundle, "start");
        let serves = format!("{address}\0");
        let mut server = None;
        wait_until("the shim's server runs", || {
            let all = Census::default().descendants();
            let found = all.iter().find(|each| each.shows("cmdline", &serves));
            server = found.and_then(|found| Watched::open(found.pid));
            server.is_some()
        });
        Self {
            bundle,
            socket: address.trim_start_matches("unix://").to_owned(),
            server: server.unwrap(),
        }
    }

    /// The start of every request: the container's ID.
    pub fn request(&self) -> Message {
        Message::default().bytes(1, &self.bundle.id)
    }

    /// A `Create` whose root the shim has to mount, as it would a snapshot.
    pub fn creation(&self) -> Message {
        let root = Message::default()
            .bytes(1, "bind")
            .bytes(2, self.bundle.in_root(""))
            .bytes(4, "rbind");
        self.request().bytes(2, &self.bundle.folder).bytes(3, root)
    }

    /// Adds an exec of `true`, and returns the request that is about it.
    pub fn add_exec(&self, exec_id: &str) -> Message {
        let process = r#"{"cwd": "/", "args": ["/bin/true"]}"#;
        let request = || self.request().bytes(2, exec_id);
        self.call("Exec", request().any(7, process)).unwrap();
        request()
    }

    pub fn send(&self, method: &str, request: Message) -> Call {
        eprintln!("$ shim: {method}");
        let body = Message::default()
            .bytes(1, "containerd.task.v2.Task")
            .bytes(2, method)
            .bytes(3, request);
        let length = u32::try_from(body.0.len()).unwrap().to_be_bytes();
        // Stream 1, a request, no flags.
        let frame = [&length[..], &[0, 0, 0, 1, 1, 0], &body.0].concat();
        let mut stream = UnixStream::connect(&self.socket).expect("connect to the shim");
        stream.write_all(&frame).expect("call the shim");
        Call(stream)
    }

    #[track_caller]
    pub fn call(&self, method: &str, request: Message) -> Result<(), String> {
        self.send(method, request).answer()
    }

    /// Kills the container's processes, if there are any, and waits for the first one's status.
    #[track_caller]
    pub fn stop(&self) {
        let everyone = self.request().number(3, 9).number(4, 1);
        let _ = self.call("Kill", everyone);
        let _ = self.call("Wait", self.request());
    }

    /// Does what containerd does with a task that it has no more use for.
    #[track_caller]
    pub fn dismiss(self) {
        if !self.server.has_exited() {
            self.stop();
            if let Err(reason) = self.call("Delete", self.request()) {
                assert!(reason.contains("container not created"), "{reason}");
            }
            let _ = self.call("Shutdown", self.request());
            wait_until("the shim exits", || self.server.has_exited());
        }
        run(&lab("prefix"), self.bundle, "delete");
    }
}

#[track_caller]
fn run(prefix: &str, bundle: &Bundle, action: &str) -> String {
    Command::new(format!("{prefix}/bin/containerd-shim-runtier-v2"))
        .args([
            "-namespace",
            "default",
            "-address",
            "/run/containerd/engine",
        ])
        .args(["-id", &bundle.id, action])
        .env_remove("TTRPC_ADDRESS")
        .current_dir(&bundle.folder)
        .finish()
        .succeeds()
}

/// It is readable once the answer is there, or the shim has died.
pub struct Call(UnixStream);

impl Call {
    #[track_caller]
    pub fn answer(mut self) -> Result<(), String> {
        wait_until("the shim answers", || {
            is_readable_within(&self, Duration::from_millis(100))
        });
        let mut header = [0; 10];
        let mut read = |bytes: &mut [u8]| self.0.read_exact(bytes).map_err(|e| e.to_string());
        read(&mut header)?;
        let mut body = vec![0; u32::from_be_bytes(header[..4].try_into().unwrap()) as usize];
        read(&mut body)?;
        // The status is the first field, and is empty for a success.
        match body[..] {
            [0x0a, 1..=u8::MAX, ..] => Err(String::from_utf8_lossy(&body).into_owned()),
            _ => Ok(()),
        }
    }
}

impl AsFd for Call {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
