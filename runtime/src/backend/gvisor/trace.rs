//! Turns gVisor's trace points into reports of the programs that it executes.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use protobuf::CodedInputStream;
use runtier_audit::execution::Execution;
use runtier_container::channel::at_socket;
use runtier_container::{Context, ProcessHandle};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Mode, OFlags, fcntl_setfl, open};
use rustix::io::retry_on_intr;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use serde_json::{Value, json};

use crate::backend::footprint::spawn_thread;
use crate::model::guest_error::Result;

const SOCKET: &str = "trace.sock";
/// Field 1 is the version of the protocol.
const HANDSHAKE: [u8; 2] = [1 << 3, 1];
/// The path and the arguments come before the environment, which is not wanted.
const MESSAGE_BYTES: usize = 16 << 10;
/// As many as gVisor has pids.
const MAX_PROCESSES: usize = 1 << 16;
/// For the last reports, once gVisor's kernel has ended.
const FAREWELL: Duration = Duration::from_secs(5);

// The kinds of message.
const CLONE: u8 = 2;
const EXECVE: u8 = 3;
const SYSTEM_CALL: u8 = 6;

/// A socket that runsc has yet to connect to.
pub struct Sink {
    listener: OwnedFd,
    /// It has no name, so runsc finds it through this.
    path: OwnedFd,
    reports: File,
}

/// Dropping it waits for the last reports.
pub struct Relay {
    finished: Receiver<()>,
    reports: File,
}

/// For `--pod-init-config`. With a full socket gVisor would drop a message, so it retries without end.
pub fn configuration(endpoint: &str) -> Value {
    let calls = [libc::SYS_execve, libc::SYS_execveat];
    let calls = calls.map(|it| ["enter", "exit"].map(|end| format!("syscall/sysno/{it}/{end}")));
    let names = ["sentry/clone", "sentry/execve"].map(String::from);
    let point =
        |name| json!({ "name": name, "context_fields": ["thread_id", "group_id", "credentials"] });
    // The fields of a call's exit are those of its entry.
    let points: Vec<_> = (names.into_iter().chain(calls.concat()))
        .map(point)
        .collect();
    let sink =
        json!({ "name": "remote", "config": { "endpoint": endpoint, "retries": 1_u64 << 50 } });
    json!({ "trace_session": { "name": "Default", "points": points, "sinks": [sink] } })
}

impl Sink {
    pub fn open(dir: &Path, reports: OwnedFd) -> Result<Self> {
        let listen = |name: String| {
            let (family, kind) = (AddressFamily::UNIX, SocketType::SEQPACKET);
            let listener = net::socket_with(family, kind, SocketFlags::CLOEXEC, None)?;
            net::bind(&listener, &SocketAddrUnix::new(&name)?)?;
            net::listen(&listener, 1)?;
            let path = open(&name, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
            std::fs::remove_file(name)?;
            fcntl_setfl(&reports, OFlags::empty())?;
            Ok(Self {
                listener,
                path,
                reports: reports.into(),
            })
        };
        Ok(at_socket(dir, SOCKET, listen).action("create a socket for gVisor's trace")?)
    }

    pub fn path(&self) -> BorrowedFd<'_> {
        self.path.as_fd()
    }

    /// `runsc` may end without having connected.
    pub fn relay(mut self, runsc: &ProcessHandle) -> Result<Relay> {
        let runsc = (runsc.as_fd().try_clone_to_owned()).action("duplicate a descriptor")?;
        let reports = self.reports.try_clone().action("duplicate a descriptor")?;
        let (unfinished, finished) = mpsc::channel();
        spawn_thread(move || {
            let _unfinished = unfinished;
            self.serve(&runsc)
        })?;
        Ok(Relay { finished, reports })
    }

    fn serve(&mut self, runsc: &OwnedFd) -> io::Result<()> {
        let mut waits = [&self.listener, runsc].map(|it| PollFd::new(it, PollFlags::IN));
        retry_on_intr(|| poll(&mut waits, None))?;
        if waits[0].revents().is_empty() {
            return Ok(());
        }
        let socket = net::accept_with(&self.listener, SocketFlags::CLOEXEC)?;
        let (mut message, mut tracker) = (vec![0; MESSAGE_BYTES], Tracker::default());
        retry_on_intr(|| rustix::io::read(&socket, &mut message))?;
        net::send(&socket, &HANDSHAKE, net::SendFlags::NOSIGNAL)?;
        // It fails only while there is no gateway, which the log says.
        let mut report = |it: Execution<'_>| drop(self.reports.write_all(&it.report()));
        while let Ok(length @ 1..) = retry_on_intr(|| rustix::io::read(&socket, &mut message)) {
            tracker
                .follow(&message[..length])
                .into_iter()
                .flatten()
                .for_each(&mut report);
        }
        tracker.doubtful.into_iter().for_each(report);
        Ok(())
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        // For all that the socket may hold, in case the gateway is taking none.
        let _ = rustix::pipe::fcntl_setpipe_size(&self.reports, 1 << 20);
        let _ = self.finished.recv_timeout(FAREWELL);
    }
}

/// gVisor silently drops a description that is not UTF-8, or is too long. The messages about the
/// call itself have only numbers, so a call that returns without one shows that.
#[derive(Default)]
struct Tracker {
    parents: HashMap<u32, u32>,
    /// The threads that are in `execve`, and whether each has been described.
    calls: HashMap<u32, bool>,
    /// Later releases of gVisor return first, and before they know whether there is such a program.
    returns_first: Option<bool>,
    /// A report without a name, until the next message shows which kind this release is.
    doubtful: Option<Execution<'static>>,
}

impl Tracker {
    fn follow<'a>(&mut self, message: &'a [u8]) -> [Option<Execution<'a>>; 2] {
        let doubtful = self.doubtful.take();
        let execution = self.read(message);
        [
            doubtful.filter(|_| self.returns_first != Some(true)),
            execution,
        ]
    }

    fn read<'a>(&mut self, message: &'a [u8]) -> Option<Execution<'a>> {
        let &[header_bytes, 0, kind, 0] = message.first_chunk()? else {
            return None;
        };
        let body = Fields(message.get(header_bytes.into()..)?);
        let context = body.nested(1);
        let (thread, pid) = (context.number(2), context.number(4));
        let nameless = Execution {
            pid,
            parent: self.parents.get(&pid).copied().unwrap_or(0),
            uid: context.nested(7).number(1),
            ..Execution::default()
        };
        if self.parents.len() + self.calls.len() > 2 * MAX_PROCESSES {
            (self.parents, self.calls) = Default::default();
            self.returns_first.get_or_insert(false);
        }
        match (kind, body.all(2).next()) {
            (CLONE, _) if body.number(4) != pid => {
                let is_sibling = body.number(6) & libc::CLONE_PARENT.cast_unsigned() != 0;
                let parent = if is_sibling { nameless.parent } else { pid };
                self.parents.insert(body.number(4), parent);
            }
            (EXECVE, path) => {
                let call = self
                    .calls
                    .get_mut(&thread)
                    .map(|is_described| *is_described = true);
                self.returns_first.get_or_insert(call.is_none());
                let (path, args) = (path.unwrap_or_default(), body.all(3).collect());
                return Some(Execution {
                    path,
                    args,
                    ..nameless
                });
            }
            (SYSTEM_CALL, None) => drop(self.calls.insert(thread, false)),
            (SYSTEM_CALL, Some(exit)) => {
                let is_unseen =
                    self.calls.remove(&thread) != Some(true) && Fields(exit).number(2) == 0;
                match self.returns_first {
                    Some(false) => return is_unseen.then_some(nameless),
                    Some(true) => {}
                    None => self.doubtful = is_unseen.then_some(nameless),
                }
            }
            _ => {}
        }
        None
    }
}

/// A protocol buffer, perhaps cut short.
#[derive(Clone, Copy)]
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    /// Each with its field's number, and its value or its bytes. gVisor uses no other types here.
    fn each(self) -> impl Iterator<Item = (u32, u64, Option<&'a [u8]>)> {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            let mut input = CodedInputStream::from_bytes(rest);
            let (tag, value) = (
                input.read_raw_varint32().ok()?,
                input.read_raw_varint64().ok()?,
            );
            let after = rest.get(usize::try_from(input.pos()).ok()?..)?;
            let length = match tag & 7 {
                0 => None,
                2 => Some(usize::try_from(value).ok()?.min(after.len())),
                _ => return None,
            };
            drop(input);
            rest = &after[length.unwrap_or(0)..];
            Some((tag >> 3, value, length.map(|it| &after[..it])))
        })
    }

    fn all(self, field: u32) -> impl Iterator<Item = &'a [u8]> {
        self.each()
            .filter_map(move |it| it.2.filter(|_| it.0 == field))
    }

    fn nested(self, field: u32) -> Self {
        Self(self.all(field).next().unwrap_or_default())
    }

    /// Its low 32 bits.
    fn number(self, field: u32) -> u32 {
        let value = self.each().find(|it| it.0 == field).map_or(0, |it| it.1);
        u32::try_from(value & u64::from(u32::MAX)).expect("it has been masked")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(kind: u8, pid: u8, rest: &[u8]) -> Vec<u8> {
        let header = [8, 0, kind, 0, 0, 0, 0, 0];
        [
            &header[..],
            &[0x0a, 8, 0x10, pid, 0x20, pid, 0x3a, 2, 0x08, 9],
            rest,
        ]
        .concat()
    }

    /// Each letter is a message of process 5: it enters, is described, returns or fails.
    fn paths(steps: &str) -> Vec<String> {
        let messages = steps.chars().map(|step| match step {
            'e' => message(SYSTEM_CALL, 5, &[]),
            'd' => message(EXECVE, 5, b"\x12\x02/a"),
            'r' => message(SYSTEM_CALL, 5, &[0x12, 0]),
            _ => message(SYSTEM_CALL, 5, &[0x12, 2, 0x10, 2]),
        });
        let (mut tracker, messages) = (Tracker::default(), messages.collect::<Vec<_>>());
        let reports = messages.iter().flat_map(|it| tracker.follow(it)).flatten();
        reports
            .map(|it| String::from_utf8_lossy(it.path).into())
            .collect()
    }

    #[test]
    fn a_description_that_is_cut_short_has_its_parent_and_its_first_arguments() {
        let mut tracker = Tracker::default();
        assert_eq!(tracker.read(&message(CLONE, 4, &[0x20, 5])), None);
        let described = message(EXECVE, 5, b"\x12\x02/a\x1a\x01a\x1a\x7fcut");
        let expected = Execution {
            pid: 5,
            parent: 4,
            uid: 9,
            path: b"/a",
            args: vec![b"a", b"cut"],
        };
        assert_eq!(tracker.read(&described), Some(expected));
    }

    #[test]
    fn a_program_that_gvisor_cannot_describe_is_reported_without_a_name() {
        assert_eq!(paths("edrefer"), ["/a", ""]);
        assert_eq!(paths("ereredrer"), ["", "", "/a", ""]);
    }

    #[test]
    fn a_release_that_returns_first_gets_no_reports_of_mere_attempts() {
        assert_eq!(paths("erderererd"), ["/a", "/a"]);
    }
}
