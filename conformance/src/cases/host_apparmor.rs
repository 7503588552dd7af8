//! AppArmor profiles, loaded into the test bed's kernel.

use std::process::Command;

use crate::harness::{Bundle, Case, IDLE, Launch, json};

cases![
    profile_binds_the_first_process_and_exec,
    unknown_profile_for_exec_is_an_error,
    unknown_profile_is_an_error,
];

/// Prints the profile in force, and which of two files can be written.
const PROBE: &str = "cat /proc/self/attr/current
    for name in free guarded; do if touch /dev/$name 2>/dev/null; then echo $name; fi; done";

/// Loads a profile that denies only writing to /dev/guarded, and has the bundle ask for it.
fn confined<'a>(case: &Case, bundle: Bundle<'a>) -> Bundle<'a> {
    let name = bundle.id.clone();
    let rules = "file, capability, signal, unix, deny /dev/guarded w,";
    let profile = format!("profile {name} flags=(attach_disconnected) {{ {rules} }}\n");
    Command::new("apparmor_parser")
        .args(["--replace", "--skip-cache", &case.file("profile", &profile)])
        .finish()
        .succeeds();
    bundle.set("/process/apparmorProfile", name)
}

fn profile_binds_the_first_process_and_exec(case: &Case) {
    let unconfined = case.shell(PROBE).run().succeeds();
    assert_eq!(unconfined, "unconfined\nfree\nguarded\n");

    let container = confined(case, case.shell(&format!("{PROBE}; {IDLE}"))).start();
    let expected = format!("{} (enforce)\nfree\n", container.id);
    assert_eq!(
        container.stdio.stdout.so_far(),
        format!("{expected}ready\n")
    );
    assert_eq!(container.exec(PROBE).succeeds(), expected);

    // A process file that names no profile must not be a way out of the container's.
    let process = json!({"args": ["sh", "-c", PROBE], "cwd": "/", "env": ["PATH=/bin"], "user": {"uid": 0, "gid": 0}});
    let file = case.file("process.json", &process.to_string());
    assert_eq!(
        container.apply(&["exec", "--process", &file]).succeeds(),
        expected
    );
}

fn unknown_profile_for_exec_is_an_error(case: &Case) {
    let container = case.shell(IDLE).start();
    let outcome = case.runtime(&["exec", "--apparmor", "absent", &container.id, "echo", "ran"]);
    assert_eq!(outcome.stdout, "");
    outcome.fails_naming(&["apparmor"]);
}

fn unknown_profile_is_an_error(case: &Case) {
    let outcome = case
        .shell("echo ran")
        .set("/process/apparmorProfile", "absent")
        .run();
    assert_eq!(outcome.stdout, "");
    outcome.fails_naming(&["apparmor"]);
}
