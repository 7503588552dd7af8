//! The VMM as the supervisor sees it: a child that is not to be believed.

use std::collections::VecDeque;
use std::io::{PipeReader, Read};
use std::thread::JoinHandle;
use std::time::Duration;

use runtier_container::channel::Channel;
use runtier_container::{Child, Context, Exit};

use crate::vm::error::{Error, Result, tamed};
use crate::vm::footprint::{release_free_heap, spawn_thread};
use crate::vm::host::Equipment;
use crate::vm::jail::{Beginning, Ends, Inmate};
use crate::vm::proxy::FAILURE;

const CONSOLE_BYTES: usize = 16 << 10;
const CONSOLE_LINES: usize = 60;
const PANIC: &str = "Kernel panic - not syncing: ";
const LINE_CHARS: usize = 512;
/// How long a VMM whose guest has gone may take to say why.
const LAST_WORDS_LIMIT: Duration = Duration::from_secs(10);

/// Dropping it ends the guest.
pub struct Vmm {
    child: Child,
    channel: Channel,
    console: JoinHandle<Vec<u8>>,
}

pub struct Death {
    pub cause: Error,
    /// What the supervisor exits with.
    pub status: i32,
}

impl Vmm {
    /// The caller must have one thread.
    pub fn start(equipment: Equipment, ends: Ends, beginning: Beginning) -> Result<Self> {
        let (channel, supervisor) = Channel::pair()?;
        let (reader, console) = std::io::pipe().action("create the console's pipe")?;
        let inmate = Inmate {
            equipment,
            ends,
            console: console.into(),
            beginning,
        };
        release_free_heap();
        Ok(Self {
            child: inmate.fork(supervisor)?,
            channel,
            console: spawn_thread(move || tail(reader))?,
        })
    }

    /// Ends the guest after a failure to set it up, and says what really went wrong.
    pub fn explain(self, error: Error) -> Error {
        let has_ended = matches!(self.child.handle().has_exited(), Ok(true));
        match error {
            Error::Agent(_) | Error::Silent(_) => self.post_mortem(error).cause,
            _ if has_ended => self.post_mortem(error).cause,
            _ => error,
        }
    }

    /// Ends the guest after `symptom` has shown, logs its console, and finds the real cause.
    pub fn post_mortem(self, symptom: Error) -> Death {
        let handle = self.child.handle();
        // A guest that stops closes its connections just before the VMM exits.
        let closed = matches!(symptom, Error::Agent(runtier_protocol::Error::Closed));
        let patience = LAST_WORDS_LIMIT * u32::from(closed);
        let exit = match handle.exits_within(patience) {
            Ok(true) => self.child.wait().ok(),
            _ => {
                drop(self.child);
                None
            }
        };
        let console = self.console.join().unwrap_or_default();
        let console = String::from_utf8_lossy(&console);
        let lines: Vec<&str> = console.lines().collect();
        for line in &lines[lines.len().saturating_sub(CONSOLE_LINES)..] {
            log::warn!("guest console: {}", tamed(line, LINE_CHARS));
        }

        let message = || Some(self.channel.receive::<Option<String>>().ok()??.0);
        let said = std::iter::from_fn(message).take(2).flatten().next();
        let (cause, status) = match (exit, said) {
            (Some(Exit::Signal(signal)), _) => (
                Error::Reported(format!("the VMM was killed by signal {signal}")),
                Exit::Signal(signal).status(),
            ),
            (_, Some(mut reason)) => {
                // Not every engine keeps a log.
                reason.extend(cause_of_panic(&lines).map(|cause| format!(": {cause}")));
                (Error::Reported(tamed(&reason, LINE_CHARS)), FAILURE)
            }
            (_, None) => (symptom, FAILURE),
        };
        Death { cause, status }
    }
}

/// After an oops the panic says only "Fatal exception", so the oops and its place are added.
fn cause_of_panic(console: &[&str]) -> Option<String> {
    let after = |mark| (console.iter()).find_map(|line| Some(line.split_once(mark)?.1));
    let cause = after(PANIC)?;
    Some(match after("Oops: ").zip(after("RIP: ")) {
        Some((oops, place)) => format!("{cause} ({oops}, at {place})"),
        None => cause.to_owned(),
    })
}

/// Reads to the end, and keeps only the last of it.
fn tail(mut console: PipeReader) -> Vec<u8> {
    let (mut kept, mut chunk) = (VecDeque::new(), [0; 4096]);
    while let Ok(length @ 1..) = console.read(&mut chunk) {
        kept.extend(&chunk[..length]);
        kept.drain(..kept.len().saturating_sub(CONSOLE_BYTES));
    }
    kept.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_oops_is_named_with_its_place() {
        let console = [
            "[ 1.0] Oops: int3: 0000 [#1] SMP",
            "[ 1.0] RIP: 0010:schedule+0x5/0x90",
            "[ 1.1] Kernel panic - not syncing: Fatal exception",
        ];
        let whole = "Fatal exception (int3: 0000 [#1] SMP, at 0010:schedule+0x5/0x90)";
        assert_eq!(cause_of_panic(&console).unwrap(), whole);
        assert_eq!(cause_of_panic(&console[1..]).unwrap(), "Fatal exception");
        assert_eq!(cause_of_panic(&console[..2]), None);
    }
}
