//! Running a command and judging how it ended.

use std::io::{Read, Write};
use std::process::{ChildStdin, ChildStdout, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use super::stream::Stream;
use super::{Watched, reaper};

pub trait Launch {
    /// Starts the command with a pipe for its input.
    fn launch(&mut self) -> Process {
        self.launch_with(Stdio::piped(), |stdout| stdout)
    }

    /// Starts the command with the given input, and reads its output through `reader`.
    fn launch_with<R: Read + Send + 'static>(
        &mut self,
        stdin: Stdio,
        reader: impl FnOnce(ChildStdout) -> R,
    ) -> Process;

    /// Runs the command to its end, with empty input.
    #[track_caller]
    fn finish(&mut self) -> Outcome {
        self.launch().finish()
    }
}

impl Launch for Command {
    #[expect(clippy::zombie_processes, reason = "the reaper waits for every child")]
    fn launch_with<R: Read + Send + 'static>(
        &mut self,
        stdin: Stdio,
        reader: impl FnOnce(ChildStdout) -> R,
    ) -> Process {
        // Shown only if the case fails.
        let words: Vec<_> = self.get_args().map(|word| word.to_string_lossy()).collect();
        eprintln!("$ {} {}", self.get_program().display(), words.join(" "));

        self.stdin(stdin)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = reaper::spawn(self).expect("start the command");
        Process {
            pid: child.id().cast_signed(),
            stdin: child.stdin.take(),
            stdout: Stream::collect(reader(child.stdout.take().unwrap())),
            stderr: Stream::collect(child.stderr.take().unwrap()),
        }
    }
}

pub struct Process {
    pid: i32,
    stdin: Option<ChildStdin>,
    pub stdout: Stream,
    pub stderr: Stream,
}

impl Process {
    /// Writes a little input; see `send_and_close` for more than a pipe holds.
    pub fn send(&mut self, text: &str) {
        let stdin = self.stdin.as_mut().expect("the input is open");
        stdin.write_all(text.as_bytes()).expect("write the input");
    }

    pub fn send_and_close(&mut self, bytes: Vec<u8>) {
        let mut stdin = self.stdin.take().expect("the input is open");
        std::thread::spawn(move || stdin.write_all(&bytes));
    }

    /// `None` once it has been reaped.
    pub fn watch(&self) -> Option<Watched> {
        Watched::open(self.pid)
    }

    /// Whether it is blocked in this system call.
    pub fn is_in(&self, call: i64) -> bool {
        let now = std::fs::read_to_string(format!("/proc/{}/syscall", self.pid));
        now.is_ok_and(|now| now.starts_with(&format!("{call} ")))
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.pid).unwrap(), signal).expect("send the signal");
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) {
        assert!(
            self.stdout.delivers(text),
            "{text:?} never came; {}",
            self.output_so_far()
        );
    }

    /// Waits for the process alone: a container that it made may keep the output open.
    #[track_caller]
    pub fn exit_code(&self) -> i32 {
        let Some(code) = reaper::try_exit_code_of(self.pid) else {
            panic!("the command does not end; {}", self.output_so_far());
        };
        code
    }

    /// Checks that a command which leaves a process behind has succeeded.
    #[track_caller]
    pub fn detached(self) -> Self {
        let code = self.exit_code();
        assert_eq!(code, 0, "the command failed: {}", self.stderr.whole());
        self
    }

    /// Closes the input, and waits for the process and for the end of its output.
    #[track_caller]
    pub fn finish(mut self) -> Outcome {
        self.stdin = None;
        Outcome {
            code: self.exit_code(),
            stdout: self.stdout.whole(),
            stderr: self.stderr.whole(),
        }
    }

    fn output_so_far(&self) -> String {
        let (stdout, stderr) = (self.stdout.so_far(), self.stderr.so_far());
        format!("stdout: {stdout:.2000}\nstderr: {stderr:.2000}")
    }
}

#[derive(Debug)]
#[must_use = "say how the command should have ended"]
pub struct Outcome {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// Checks the exit code and returns the output.
    #[track_caller]
    pub fn exits(self, code: i32) -> String {
        let Self { stdout, stderr, .. } = &self;
        assert_eq!(
            self.code, code,
            "stdout: {stdout:.2000}\nstderr: {stderr:.2000}"
        );
        self.stdout
    }

    #[track_caller]
    pub fn succeeds(self) -> String {
        self.exits(0)
    }

    /// Checks for a refusal: a failure with one line on stderr that has one of `causes` in it.
    #[track_caller]
    pub fn fails_naming(self, causes: &[&str]) {
        assert_ne!(self.code, 0, "{self:?}");
        assert_eq!(self.stderr.lines().count(), 1, "not one line: {self:?}");
        let line = self.stderr.to_lowercase();
        let named = causes
            .iter()
            .any(|cause| line.contains(&cause.to_lowercase()));
        assert!(named, "none of {causes:?} is named: {self:?}");
    }
}
