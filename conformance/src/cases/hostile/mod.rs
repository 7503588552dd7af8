//! A guest that has been taken over, arranged through the operator's configuration, and workloads
//! that take all that they can get. Each runs beside a neighbour, which must not notice.

mod bare_guest;
pub mod guest_hostile;
pub mod slow_floods;
pub mod slow_hostile_guest;

use std::fs;

use super::guest_faults::pack_initrd;
use crate::harness::{Bundle, Case, Container, lab};

const MIB: u64 = 1 << 20;

struct Neighbour<'a>(Container<'a>, u32);

impl<'a> Neighbour<'a> {
    fn start(case: &'a Case) -> Self {
        let script = "echo ready; while read line; do /bin/echo \"<$line>\"; done";
        Self(case.shell(script).start(), 0)
    }

    /// It can still read, fork and write.
    #[track_caller]
    fn assert_runs_on(&mut self) {
        self.1 += 1;
        self.0.stdio.send(&format!("{}\n", self.1));
        self.0.stdio.wait_for(&format!("<{}>\n", self.1));
    }
}

/// A configuration under which `hostile-agent` is each guest's first process.
fn with_hostile_agent(case: &Case) -> String {
    case.folder("tree");
    fs::copy(lab("hostile-agent"), case.path("tree/init")).unwrap();
    let initrd = pack_initrd(case);
    let config = format!("[vm]\ntemplates = false\ninitrd = '{initrd}'\n");
    case.file("config.toml", &config)
}

fn small(case: &Case) -> Bundle<'_> {
    let bundle = case.shell("true");
    bundle.set("/linux/resources/memory/limit", 64 * MIB)
}

#[track_caller]
fn start_under<'a>(config: &str, bundle: &Bundle<'a>) -> Container<'a> {
    let container = bundle.detach(&["--config", config, "run", "--detach"]);
    container.stdio.wait_for("ready\n");
    container
}

/// Has the hostile agent do one thing, and returns what that printed.
#[track_caller]
fn order(container: &mut Container, deed: &str) -> String {
    let (before, done) = (container.stdio.stdout.so_far(), format!("done {deed}\n"));
    container.stdio.send(&format!("{deed}\n"));
    container.stdio.wait_for(&done);
    container.stdio.stdout.so_far()[before.len()..].replace(&done, "")
}

/// The deed ends the sandbox as a failure, whose cause is named.
#[track_caller]
fn assert_fatal(mut container: Container, deed: &str, cause: &str) {
    container.stdio.send(&format!("{deed}\n"));
    assert_eq!(container.exit_code(), 255);
    let said = container.stdio.stderr.whole();
    let last = said.lines().last().unwrap_or_default();
    assert!(last.contains(cause), "{said}");
    container.assert_status("stopped");
}
