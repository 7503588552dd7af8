//! Runs the engine's compiler on the host, in a container's cgroup. It gives up all its privileges
//! before it reads the module.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use runtier_container::{Context, Exit, describe, sys};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{Resource, Rlimit, Signal, set_parent_process_death_signal, setrlimit};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};

use crate::model::guest_error::tamed;
use crate::model::{Error, Result};
use crate::state::Container;

/// Its exit statuses.
const FAILED: i32 = 1;
const UNUSABLE: i32 = 126;
const MAX_REASON_CHARS: usize = 1000;

pub struct Job<'a> {
    pub engine: &'a OwnedFd,
    pub source: &'a File,
    pub digest: &'a str,
    pub output: &'a File,
    pub max_bytes: u64,
}

pub enum Outcome {
    Compiled,
    /// The reason may quote a file that the container's user cannot read, so it is for the engine
    /// in the container to give.
    Invalid,
    /// The module may be in order.
    Unwritten(String),
    Unusable(String),
}

impl Job<'_> {
    pub fn run(&self, container: &Container, limit: Duration) -> Result<Outcome> {
        let first = container.process()?.ok_or(Error::NotRunning)?;
        let flags = PipeFlags::CLOEXEC | PipeFlags::NONBLOCK;
        let (complaints, errors) = pipe_with(flags).action("create a pipe")?;
        let child = (container.cgroup().later_entrance(&[], &first)?).fork(|entered| {
            let reason = entered.map(|()| describe(&self.execute(&errors)));
            let reason = reason.unwrap_or_else(|error| error.to_string());
            let _ = rustix::io::write(&errors, reason.as_bytes());
            FAILED
        })?;

        let mut ends = [child.handle(), &first].map(|it| PollFd::new(it, PollFlags::IN));
        let wait = limit.try_into().expect("it was given in 32 bits");
        retry_on_intr(|| poll(&mut ends, Some(&wait))).action("wait for the compiler")?;
        if !ends[1].revents().is_empty() {
            return Err(Error::NotRunning);
        } else if ends[0].revents().is_empty() {
            let seconds = limit.as_secs();
            let reason = format!("it took over {seconds} s to compile (wasm.compile_seconds)");
            return Ok(Outcome::Unusable(reason));
        }
        let mut said = vec![0; libc::PIPE_BUF];
        let length = File::from(complaints).read(&mut said).unwrap_or(0);
        let said = String::from_utf8_lossy(&said[..length]);
        let said = tamed(said.trim_end(), MAX_REASON_CHARS);
        Ok(match child.wait()? {
            Exit::Code(0) => Outcome::Compiled,
            Exit::Code(FAILED) => Outcome::Unwritten(said),
            Exit::Code(UNUSABLE) => Outcome::Invalid,
            Exit::Signal(libc::SIGXFSZ) => {
                Outcome::Unwritten("its code is larger than wasm.max_cache_mib".into())
            }
            Exit::Signal(libc::SIGKILL) => {
                Outcome::Unusable("its compiler was killed (is the memory limit too low?)".into())
            }
            _ => Outcome::Unusable("its compiler crashed".into()),
        })
    }

    /// Returns only on failure.
    fn execute(&self, errors: &OwnedFd) -> io::Error {
        let prepare = || -> io::Result<_> {
            sys::reset_signals();
            set_parent_process_death_signal(Some(Signal::KILL))?;
            // It shares the limit with a workload, or with a whole guest.
            std::fs::write("/proc/self/oom_score_adj", "1000")?;
            let (current, maximum) = (Some(self.max_bytes), Some(self.max_bytes));
            setrlimit(Resource::Fsize, Rlimit { current, maximum })?;
            dup2_stdin(self.source)?;
            dup2_stdout(self.output)?;
            dup2_stderr(errors)?;
            sys::close_on_exec_from(3)?;
            let digest = std::ffi::CString::new(self.digest)?;
            Ok([c"runtier-wasm".into(), c"compile".into(), digest])
        };
        match prepare() {
            Ok(args) => sys::execute(Some(self.engine.as_fd()), c"", &args, &[]),
            Err(error) => error,
        }
    }
}
