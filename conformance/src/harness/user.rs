//! Running the subject as an unprivileged user.

use std::fs;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::process::Command;

use super::{Bundle, Case, Launch, Outcome, Process, Value, exit_code_of, json, parse};

/// The uid and gid. Only the test bed under systemd has an account for it.
pub const USER_ID: u32 = 4242;

pub struct User<'a> {
    case: &'a Case,
    /// `XDG_RUNTIME_DIR`, which holds the default state root.
    pub runtime_dir: String,
}

impl<'a> User<'a> {
    pub fn new(case: &'a Case) -> Self {
        let runtime_dir = case.folder("user-run");
        give_to_user(&runtime_dir);
        Self { case, runtime_dir }
    }

    pub fn command_of(&self, program: &str, arguments: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(arguments).uid(USER_ID).gid(USER_ID);
        command.env_clear().env("PATH", "/usr/bin:/bin");
        command.env("XDG_RUNTIME_DIR", &self.runtime_dir);
        command.current_dir(self.case.path(""));
        command
    }

    /// The subject's program, with no `--root`.
    pub fn command(&self, arguments: &[&str]) -> Command {
        self.command_of(&self.case.subject.program(), arguments)
    }

    #[track_caller]
    pub fn runtime(&self, arguments: &[&str]) -> Outcome {
        self.command(arguments).finish()
    }

    /// A bundle made by `spec --rootless`, changed only to run `script` without a terminal.
    #[track_caller]
    pub fn shell(&self, script: &str) -> Bundle<'a> {
        let mut bundle = self.case.shell(script);
        give_to_user(&bundle.folder);
        self.runtime(&["spec", "--rootless", "--bundle", &bundle.folder])
            .succeeds();
        bundle.spec = parse(&fs::read_to_string(bundle.config_path()).unwrap());
        bundle.set("/process/terminal", false).script(script)
    }

    /// Saves the configuration and gives `RUNTIME ARGUMENTS --bundle FOLDER ID`.
    pub fn command_for(&self, bundle: &Bundle, arguments: &[&str]) -> Command {
        bundle.save();
        self.command(&[arguments, &["--bundle", &bundle.folder, &bundle.id]].concat())
    }

    #[track_caller]
    pub fn run(&self, bundle: &Bundle) -> Outcome {
        self.command_for(bundle, &["run"]).finish()
    }

    /// Creates and starts a container whose script prints `ready`, and waits for that.
    #[track_caller]
    pub fn start(&self, bundle: &Bundle, flags: &[&str]) -> Process {
        let mut create = self.command_for(bundle, &[flags, &["create"]].concat());
        let stdio = create.launch().detached();
        assert_eq!(self.state(bundle)["status"], json!("created"));
        self.runtime(&["start", &bundle.id]).succeeds();
        stdio.wait_for("ready\n");
        stdio
    }

    #[track_caller]
    pub fn state(&self, bundle: &Bundle) -> Value {
        parse(&self.runtime(&["state", &bundle.id]).succeeds())
    }

    #[track_caller]
    pub fn pid(&self, bundle: &Bundle) -> i32 {
        serde_json::from_value(self.state(bundle)["pid"].take()).expect("the state has a pid")
    }

    #[track_caller]
    pub fn kill_and_delete(&self, bundle: &Bundle) {
        let pid = self.pid(bundle);
        self.runtime(&["kill", &bundle.id, "KILL"]).succeeds();
        assert_eq!(exit_code_of(pid), 137);
        self.runtime(&["delete", &bundle.id]).succeeds();
    }
}

pub fn give_to_user(path: &str) {
    chown(path, Some(USER_ID), Some(USER_ID)).expect("change the owner");
}
