//! A created container, driven as an engine would drive it.

use super::{Case, Outcome, Process, Value, exit_code_of, parse, read, wait_until};

/// Dropping it runs `delete --force`, which engines also send after a plain `delete`.
pub struct Container<'a> {
    pub id: String,
    /// From the pid file.
    pub pid: i32,
    /// The command that made the container has ended, and its pipes are now the workload's.
    pub stdio: Process,
    case: &'a Case,
}

impl<'a> Container<'a> {
    #[track_caller]
    pub(super) fn new(case: &'a Case, id: &str, stdio: Process, pid_file: &str) -> Self {
        Self {
            id: id.into(),
            pid: read(pid_file)
                .parse()
                .expect("the pid file holds a bare number"),
            stdio,
            case,
        }
    }

    /// Runs `RUNTIME ARGUMENTS ID`.
    #[track_caller]
    pub fn apply(&self, arguments: &[&str]) -> Outcome {
        self.case.runtime(&[arguments, &[&self.id]].concat())
    }

    #[track_caller]
    pub fn start(&self) {
        self.apply(&["start"]).succeeds();
    }

    #[track_caller]
    pub fn kill(&self, signal: &str) -> Outcome {
        self.case.runtime(&["kill", &self.id, signal])
    }

    #[track_caller]
    pub fn exec(&self, script: &str) -> Outcome {
        self.case.runtime(&["exec", &self.id, "sh", "-c", script])
    }

    #[track_caller]
    pub fn state(&self) -> Value {
        parse(&self.apply(&["state"]).succeeds())
    }

    #[track_caller]
    pub fn assert_status(&self, status: &str) {
        assert_eq!(self.state()["status"], status);
    }

    #[track_caller]
    pub fn wait_for_status(&self, status: &str) {
        wait_until(&format!("the container is {status}"), || {
            self.state()["status"] == status
        });
    }

    /// Waits for the process in the pid file, whose status an engine reports as the container's.
    #[track_caller]
    pub fn exit_code(&self) -> i32 {
        exit_code_of(self.pid)
    }
}

impl Drop for Container<'_> {
    fn drop(&mut self) {
        // After a failure, the clean-up of the whole case takes over.
        if !std::thread::panicking() {
            self.apply(&["delete", "--force"]).succeeds();
        }
    }
}
