//! A container's network namespace as an engine sees it. The case's own is the world outside.

use std::fs::File;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::fd::{AsFd, AsRawFd};
use std::process::Command;

use rustix::thread::{UnshareFlags, move_into_link_name_space, unshare_unsafe};

use super::{Bundle, Launch, json};

pub struct Network(File);

impl Network {
    /// An empty one, as a network plugin starts with.
    pub fn new() -> Self {
        let network = on_a_thread(|| {
            // SAFETY: the descriptor table stays shared.
            unsafe { unshare_unsafe(UnshareFlags::NEWNET) }.expect("make a network namespace");
            Self(File::open("/proc/thread-self/ns/net").unwrap())
        });
        network.ip("link set lo up");
        network
    }

    pub fn of(pid: i32) -> Self {
        Self(File::open(format!("/proc/{pid}/ns/net")).expect("open the network namespace"))
    }

    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd())
    }

    /// Sockets that `work` makes stay in the namespace.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        on_a_thread(|| {
            move_into_link_name_space(self.0.as_fd(), None).expect("enter the namespace");
            work()
        })
    }

    /// Runs ip(8) inside, with one command on each line.
    pub fn ip(&self, commands: &str) -> String {
        self.enter(|| ip(commands))
    }

    /// The same for tc(8).
    pub fn tc(&self, commands: &str) -> String {
        self.enter(|| batch("tc", commands))
    }

    /// Adds `ethN` with 10.N.0.2/24 and fd00:N::2/64. The case has the addresses that end in 1.
    pub fn plug(&self, n: u8) {
        let end = |name: &str, last: u8| {
            format!(
                "address add 10.{n}.0.{last}/24 dev {name}{n}
                address add fd00:{n}::{last}/64 dev {name}{n} nodad
                link set {name}{n} up"
            )
        };
        let (path, outer) = (self.path(), end("peer", 1));
        ip(&format!(
            "link add peer{n} type veth peer name eth{n} netns {path}\n{outer}"
        ));
        self.ip(&end("eth", 2));
    }
}

impl Bundle<'_> {
    /// Makes the container join the namespace of this kind at `path`.
    pub fn joining(self, kind: &str, path: &str) -> Self {
        let entry = json!({"type": kind, "path": path});
        self.sharing(kind).push("/linux/namespaces", entry)
    }

    /// Leaves the container in the case's namespace of this kind.
    pub fn sharing(mut self, kind: &str) -> Self {
        let namespaces = self.spec["linux"]["namespaces"].as_array_mut().unwrap();
        namespaces.retain(|namespace| namespace["type"] != kind);
        self
    }
}

/// Runs ip(8) in the caller's namespace, with one command on each line.
#[track_caller]
pub fn ip(commands: &str) -> String {
    batch("ip", commands)
}

#[track_caller]
fn batch(program: &str, commands: &str) -> String {
    let mut process = Command::new(program).args(["-batch", "-"]).launch();
    process.send(&format!("{commands}\n"));
    process.finish().succeeds()
}

/// The body of the reply to a GET request.
#[track_caller]
pub fn http_get(address: &str, path: &str) -> Vec<u8> {
    let mut server = TcpStream::connect(address).expect("connect to the server");
    let request = format!("GET {path} HTTP/1.0\r\n\r\n");
    server.write_all(request.as_bytes()).unwrap();
    let mut reply = Vec::new();
    server.read_to_end(&mut reply).expect("read the reply");
    let head = reply.windows(4).position(|four| four == b"\r\n\r\n");
    reply.split_off(head.expect("the reply has a head") + 4)
}

fn on_a_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let outcome = std::thread::scope(|scope| scope.spawn(work).join());
    outcome.unwrap_or_else(|failure| std::panic::resume_unwind(failure))
}
