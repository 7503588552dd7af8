//! Holds `state` and `list` to their word.

use std::path::Path;

use crate::harness::{Bundle, Case, Value, Watched, parse, wait_until};

/// The workload makes this file first of all.
pub const STARTED: &str = "/started";

pub struct Examiner<'a> {
    pub case: &'a Case,
    pub bundle: &'a Bundle<'a>,
    /// The container's process, if it was known before the crash.
    pub first: Option<Watched>,
}

impl Examiner<'_> {
    /// What a killed process had set in motion may still be going on, so a claim that cannot be
    /// proved must be withdrawn. Returns the one that was proved.
    pub fn proved_status(&self) -> String {
        loop {
            let claim = self.claim();
            eprintln!("# state says {claim:?}");
            if self.listed() == claim && self.holds(&claim) {
                return claim.0;
            }
            let doubt = format!("state no longer says {claim:?}");
            wait_until(&doubt, || self.claim() != claim);
        }
    }

    /// The status and the pid.
    pub fn claim(&self) -> (String, i32) {
        let outcome = self.case.runtime(&["state", &self.bundle.id]);
        if outcome.code != 0 {
            outcome.fails_naming(&["does not exist"]);
            return summary(&Value::Null);
        }
        summary(&parse(&outcome.stdout))
    }

    fn listed(&self) -> (String, i32) {
        let outcome = self.case.runtime(&["list", "--format", "json"]);
        assert_eq!(outcome.stderr, "");
        summary(&parse(&outcome.succeeds())[0])
    }

    fn holds(&self, (status, pid): &(String, i32)) -> bool {
        let id = self.bundle.id.as_str();
        let works = |arguments: &[&str]| self.case.runtime(arguments).code == 0;
        let is_alive = Watched::open(*pid).is_some_and(|process| !process.has_exited());
        let has_started = || Path::new(&self.bundle.in_root(STARTED)).exists();
        let runs = || {
            let answers = works(&["exec", id, "true"]);
            let has_ended = || self.claim().0 != "running";
            wait_until("the workload starts", || has_started() || has_ended());
            answers
        };
        match status.as_str() {
            "absent" | "stopped" => {
                let is_gone = self.first.as_ref().is_none_or(Watched::has_exited);
                is_gone && *pid == 0 && !works(&["start", id]) && !works(&["exec", id, "true"])
            }
            "created" => is_alive && !has_started() && works(&["start", id]) && runs(),
            "paused" => is_alive && works(&["resume", id]) && runs(),
            "running" => is_alive && runs(),
            _ => false,
        }
    }
}

fn summary(state: &Value) -> (String, i32) {
    let (status, pid) = (state["status"].as_str(), state["pid"].as_i64());
    let pid = pid.unwrap_or(0).try_into().unwrap();
    (status.unwrap_or("absent").to_owned(), pid)
}
