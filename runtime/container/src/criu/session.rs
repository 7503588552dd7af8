//! One `criu swrk` process, which serves one request and reports each step on the way.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use protobuf::Message;
use rust_criu::rust_criu_protobuf::rpc::{Criu_req, Criu_req_type, Criu_resp};
use rustix::fs::{MemfdFlags, Mode, OFlags, memfd_create};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::net::{SendFlags, Shutdown, send, shutdown};
use rustix::process::Pid;

use crate::cgroup::Entrance;
use crate::channel::Channel;
use crate::{Child, Context, Error, Result, sys};

const MAX_ERRORS: usize = 4;
const MAX_ERROR_CHARS: usize = 300;

/// The program, and the PATH that it gets.
pub struct Criu {
    pub(super) program: PathBuf,
    pub(super) search_path: String,
}

#[derive(Default)]
pub struct Start<'a> {
    /// Into the cgroups that the restored processes inherit.
    pub entrance: Option<Entrance<'a>>,
    /// Runs in CRIU's process, before it is CRIU.
    pub prepare: Option<&'a dyn Fn() -> Result<()>>,
    /// CRIU gets these under the same numbers.
    pub passed: Vec<BorrowedFd<'a>>,
    pub log: Option<PathBuf>,
}

/// Dropping it makes CRIU give up at its next step, and waits for that. Killing CRIU would leave the
/// processes in whatever state it had put them.
pub struct Session {
    channel: Channel,
    process: Option<Child>,
    /// What it says before it has opened its log.
    output: File,
    log: Option<PathBuf>,
}

/// CRIU waits until [`Session::proceed`].
pub struct Step {
    pub name: String,
    pub pid: Option<Pid>,
    pub descriptor: Option<OwnedFd>,
}

impl Session {
    /// Returns once the process has been prepared.
    pub fn start(criu: &Criu, start: Start<'_>) -> Result<Self> {
        let (channel, theirs) = Channel::pair()?;
        let output = memfd_create("criu", MemfdFlags::CLOEXEC).action("create a memfd")?;
        let output = File::from(output);
        let execute = || -> io::Result<()> {
            sys::reset_signals();
            rustix::process::umask(Mode::WGRP | Mode::WOTH);
            sys::close_on_exec_from(3)?;
            for fd in start.passed.iter().chain([&theirs.as_fd()]) {
                fcntl_setfd(fd, FdFlags::empty())?;
            }
            Err(Command::new(&criu.program)
                .args(["swrk", &theirs.as_fd().as_raw_fd().to_string()])
                .env("PATH", &criu.search_path)
                .stdin(Stdio::null())
                .stdout(output.try_clone()?)
                .stderr(output.try_clone()?)
                // A Ctrl-C that is meant for us must not end it either.
                .process_group(0)
                .exec())
        };
        let child = |entered: Result<()>| {
            let outcome = entered
                .and_then(|()| start.prepare.map_or(Ok(()), |prepare| prepare()))
                .and_then(|()| theirs.send(&()))
                .and_then(|()| execute().action("execute it"));
            if let Err(error) = outcome {
                let _ = rustix::io::write(&output, error.to_string().as_bytes());
            }
            1
        };
        // An earlier run's errors are not this one's. The file stays, since Podman has labelled it.
        if let Some(log) = &start.log {
            let flags = OFlags::WRONLY | OFlags::TRUNC | OFlags::NOFOLLOW | OFlags::NONBLOCK;
            let _ = rustix::fs::open(log, flags, Mode::empty());
        }
        let process = match &start.entrance {
            Some(entrance) => entrance.fork(child)?,
            None => match sys::fork(0).action("fork")? {
                Some(pid) => Child::adopt(pid)?,
                None => sys::exit(child(Ok(()))),
            },
        };
        drop(theirs);
        let session = Self {
            channel,
            process: Some(process),
            output,
            log: start.log,
        };
        session.channel.wait().map_err(|_| session.failure(""))?;
        Ok(session)
    }

    pub fn pid(&self) -> Pid {
        let process = self.process.as_ref();
        process.expect("only `drop` takes the process").pid()
    }

    pub fn send(&self, request: &Criu_req) -> Result<()> {
        let bytes = (request.write_to_bytes())
            .map_err(|error| Error::library("encode a request for CRIU", &error))?;
        match send(&self.channel, &bytes, SendFlags::NOSIGNAL) {
            Err(rustix::io::Errno::PIPE) => Err(self.failure("")),
            other => other.map(drop).action("send a request to CRIU"),
        }
    }

    pub fn receive(&self) -> Result<(Criu_resp, Option<OwnedFd>)> {
        let (bytes, descriptor) =
            (self.channel.receive_bytes()?).ok_or_else(|| self.failure(""))?;
        let answer = Criu_resp::parse_from_bytes(&bytes)
            .map_err(|error| Error::library("decode CRIU's answer", &error))?;
        if !answer.success() {
            return Err(self.failure(answer.cr_errmsg()));
        }
        Ok((answer, descriptor))
    }

    /// Nothing once the request has succeeded.
    pub fn next_step(&self) -> Result<Option<Step>> {
        let (answer, descriptor) = self.receive()?;
        Ok((answer.type_() == Criu_req_type::NOTIFY).then(|| Step {
            name: answer.notify.script().into(),
            pid: Pid::from_raw(answer.notify.pid().max(0)),
            descriptor,
        }))
    }

    pub fn proceed(&self) -> Result<()> {
        let mut reply = Criu_req::new();
        reply.set_type(Criu_req_type::NOTIFY);
        reply.set_notify_success(true);
        self.send(&reply)
    }

    /// Quotes the log, since engines delete it.
    fn failure(&self, message: &str) -> Error {
        let log = self.log.as_ref().and_then(|path| File::open(path).ok());
        let mut errors = log.as_ref().map_or_else(Vec::new, |log| {
            first_lines(log, |line| {
                Some(line.split_once("Error (")?.1.split_once("): ")?.1)
            })
        });
        // Without CAP_SYS_RESOURCE it says this every time, and carries on.
        errors.retain(|it| !it.contains("RLIMIT_NOFILE for self"));
        if errors.is_empty() {
            errors = first_lines(&self.output, |line| Some(line));
            errors.extend((!message.is_empty()).then(|| printable(message)));
        }
        if errors.is_empty() {
            errors.push("it gave no reason".into());
        }
        let mut text = format!("criu failed: {}", errors.join("; "));
        if let Some(path) = log.and(self.log.as_ref()) {
            text += &format!(" (see {})", path.display());
        }
        Error::Reported(text)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let _ = shutdown(&self.channel, Shutdown::Both);
        let _ = self.process.take().map(Child::wait);
    }
}

fn first_lines(mut file: &File, pick: impl Fn(&str) -> Option<&str>) -> Vec<String> {
    let _ = file.rewind();
    let lines = BufReader::new(file).split(b'\n').map_while(io::Result::ok);
    let picked = lines.filter_map(|line| pick(&String::from_utf8_lossy(&line)).map(printable));
    picked.take(MAX_ERRORS).collect()
}

/// The workload chooses the names of its files, and CRIU quotes them.
fn printable(text: &str) -> String {
    let characters = text.trim().chars().filter(|it| !it.is_control());
    characters.take(MAX_ERROR_CHARS).collect()
}
