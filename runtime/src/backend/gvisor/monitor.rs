//! runsc as the supervisor sees it: a child that is not to be believed.

use std::fs::File;
use std::io::PipeReader;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use runtier_container::channel::Channel;
use runtier_container::{Child, Context, Exit};

use super::init::{self, Ending, Ends, Image};
use super::programs::{Programs, how_to_install};
use super::trace::{Relay, Sink};
use crate::backend::guest::supervisor::{Console, Death, Monitor};
use crate::backend::proxy::FAILURE;
use crate::model::guest_error::{Error, Result};

/// How long runsc may take to say why, once the agent has gone.
const LAST_WORDS_LIMIT: Duration = Duration::from_secs(5);
const KILLED: i32 = 128 + libc::SIGKILL;

/// Its namespaces are being made.
pub struct Waiting {
    child: Child,
    network: File,
    orders: Channel,
    ending: Channel,
    console: PipeReader,
    sink: Option<Sink>,
    program: PathBuf,
}

pub struct Runsc {
    child: Child,
    ending: Channel,
    console: Console,
    /// After the child, whose end it waits for.
    _trace: Option<Relay>,
    program: PathBuf,
}

impl Waiting {
    /// The caller must have one thread, and the host's root.
    pub fn fork(
        programs: &Programs,
        dir: &Path,
        image: Option<&Image>,
        sink: Option<Sink>,
    ) -> Result<Self> {
        let (orders, ending) = (Channel::pair()?, Channel::pair()?);
        let console = std::io::pipe().action("create the console's pipe")?;
        let ends = Ends {
            orders: orders.1,
            ending: ending.1,
            console: console.1,
            trace: sink.as_ref().map(Sink::path),
        };
        let child = init::fork(programs, dir, image, ends)?;
        let network = File::open(format!("/proc/{}/ns/net", child.pid()));
        Ok(Self {
            child,
            network: network.action("open runsc's network namespace")?,
            orders: orders.0,
            ending: ending.0,
            console: console.0,
            sink,
            program: programs.runsc.clone(),
        })
    }

    /// Takes the share as a detached mount, the agent's end of its connection, and that of the
    /// offers. Also returns the channel for orders to save.
    pub fn start(self, given: [OwnedFd; 3]) -> Result<(Runsc, Channel)> {
        runtier_network::access_port::connect(self.network.as_fd())?;
        // After a failure the connection closes, and the post-mortem has the cause.
        let _ = (given.iter()).try_for_each(|fd| self.orders.send_with(&(), fd.as_fd()));
        let trace = self.sink.map(|it| it.relay(self.child.handle()));
        let runsc = Runsc {
            _trace: trace.transpose()?,
            child: self.child,
            ending: self.ending,
            console: Console::read(self.console)?,
            program: self.program,
        };
        Ok((runsc, self.orders))
    }
}

impl Monitor for Runsc {
    fn has_ended(&self) -> bool {
        matches!(self.child.handle().has_exited(), Ok(true))
    }

    fn post_mortem(self: Box<Self>, symptom: Error) -> Death {
        let closed = matches!(symptom, Error::Agent(runtier_protocol::Error::Closed));
        let patience = LAST_WORDS_LIMIT * u32::from(closed);
        let exit = match self.child.handle().exits_within(patience) {
            Ok(true) => self.child.wait().ok(),
            _ => {
                drop(self.child);
                None
            }
        };
        let said = self.console.finish();
        let ending = self.ending.receive::<Ending>().ok().flatten();
        let program = self.program.display();
        let (cause, status) = match (ending.map(|(it, _)| it), exit, &symptom) {
            (Some(Ending::Exited(KILLED)), ..)
            | (None, Some(Exit::Signal(_)), _)
            | (.., Error::OutOfMemory) => (
                "gVisor's kernel was killed, as it is when the sandbox runs out of memory".into(),
                KILLED,
            ),
            (Some(Ending::Exited(status)), ..) => (
                format!(
                    "gVisor's kernel ended with status {status}{}",
                    reason_in(&said)
                ),
                FAILURE,
            ),
            (Some(Ending::Failed(what)), ..) => (format!("{what}{}", reason_in(&said)), FAILURE),
            (None, _, Error::Silent(seconds)) => (
                format!("the sandbox of {program} did not answer within {seconds} seconds"),
                FAILURE,
            ),
            (None, ..) => (symptom.to_string(), FAILURE),
        };
        let cause = Error::Reported(cause);
        Death { cause, status }
    }
}

/// Not every engine keeps a log. Go prints the cause first, and then its usage or its stacks.
fn reason_in(console: &[String]) -> String {
    let is_unknown_flag = |line: &&String| {
        line.starts_with("flag provided but not defined") || line.starts_with("invalid value")
    };
    let is_panic = |line: &&String| line.starts_with("panic: ") || line.starts_with("fatal error");
    let mut lines = console.iter().filter(|line| !line.trim().is_empty());
    match lines.clone().find(is_unknown_flag) {
        Some(line) => format!(": {line}. It is too old. {}", how_to_install()),
        None => (lines.clone().find(is_panic).or_else(|| lines.next()))
            .map_or(String::new(), |line| format!(": {line}")),
    }
}
