//! Each case runs in a process of its own, with its own mount and network namespaces.
//!
//! That process adopts every orphan, so whatever a runtime leaks is traced to one case even while
//! others run, and a case can rearrange /dev or /etc without touching the machine's.

use std::fs::{DirBuilder, File, Permissions};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::mount::{MountFlags, MountPropagationFlags as Propagation, mount, mount_change};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use super::{Case, Subject, lab, leftovers, read, reaper};

const CHILD_FLAG: &str = "--run-one-case";
/// A long case runs thousands of commands.
const TRANSCRIPT_LINES: usize = 200;

/// Runs one case. A failure is the commands that it ran and what went wrong.
pub fn run_in_child(subject: Subject, name: &str) -> Result<(), String> {
    let folder = tempfile::Builder::new()
        .prefix("case-")
        .permissions(Permissions::from_mode(0o755))
        .tempdir_in(lab(""))
        .expect("make the case's folder");
    let path = folder.path().to_str().expect("the folder's name is UTF-8");
    let transcript = format!("{path}/transcript");
    let mut appending = File::options();
    appending.create(true).append(true);
    let status = Command::new(std::env::current_exe().expect("find this program"))
        .args([CHILD_FLAG, subject.name(), name, path])
        .env("RUST_BACKTRACE", "0")
        .stdin(Stdio::piped())
        .stderr(appending.open(&transcript).expect("make the transcript"))
        .status()
        .expect("start the case");
    if status.success() {
        return Ok(());
    }
    let transcript = read(&transcript);
    let lines: Vec<_> = transcript.lines().collect();
    Err(lines[lines.len().saturating_sub(TRANSCRIPT_LINES)..]
        .join("\n")
        .replace(path, "$CASE")
        .replace(&lab(""), ""))
}

/// Runs the case and returns true, if `run_in_child` started this process.
pub fn run_if_child(cases: &[Definition]) -> bool {
    let arguments: Vec<String> = std::env::args().collect();
    let [_, flag, subject, name, folder] = &arguments[..] else {
        return false;
    };
    if flag != CHILD_FLAG {
        return false;
    }
    let definition = cases.iter().find(|case| case.name == *name);

    enter_namespaces();
    use_the_labs("identities");
    use_the_labs("wasm");
    if Subject::named(subject) == Subject::Vm {
        use_the_labs("templates");
    }
    reaper::start();
    let case = Case::new(Subject::named(subject), folder);
    let result = catch_unwind(AssertUnwindSafe(|| {
        (definition.expect("the case exists").body)(&case);
        leftovers::assert_none(&case);
    }));
    if let Err(failure) = result {
        leftovers::remove(&case);
        resume_unwind(failure);
    }
    true
}

fn enter_namespaces() {
    // SAFETY: the descriptor table stays shared, and this process has no other thread yet.
    unsafe { unshare_unsafe(UnshareFlags::NEWNS | UnshareFlags::NEWNET) }
        .expect("make namespaces, which takes root");
    // Cut off from the machine, then shared again as under systemd, so that a mount which
    // propagates out of a container shows up here.
    for propagation in [Propagation::PRIVATE, Propagation::SHARED] {
        mount_change("/", propagation | Propagation::REC).expect("change the propagation");
    }
    // The machine's own floor or guest must not change the results.
    let configuration = Path::new("/etc/runtier");
    if configuration.exists() {
        mount("tmpfs", configuration, "tmpfs", MountFlags::empty(), None)
            .expect("hide the machine's configuration");
    }
}

/// The cases share this folder of /var/lib/runtier, and leave the machine's alone.
fn use_the_labs(name: &str) {
    let (ours, machines) = (lab(name), format!("/var/lib/runtier/{name}"));
    for folder in [&ours, &machines] {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
        made.expect("make a folder");
    }
    rustix::mount::mount_bind(ours, machines).expect("hide the machine's folder");
}

pub struct Definition {
    /// `topic::case`
    pub name: String,
    pub body: fn(&Case),
}
