//! A guest that does not come up, arranged through the operator's configuration.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{Case, IDLE, Launch, Outcome, lab, read};

cases![
    panic_is_reported_with_the_console_in_the_log,
    silent_guest_runs_into_the_time_limit,
    missing_or_invalid_kernel_is_named,
    killed_supervisor_leaves_nothing_after_delete,
    test_bed_offers_no_instruction_that_corrupts_the_flags,
];

/// An initrd in which `script` takes the agent's place.
fn initrd_running(case: &Case, script: &str) -> String {
    let init = case.file("tree/init", &format!("#!/busybox sh\n{script}\n"));
    fs::set_permissions(init, Permissions::from_mode(0o755)).unwrap();
    pack_initrd(case)
}

/// An initrd of the case's folder `tree`, with busybox and a console added.
pub(super) fn pack_initrd(case: &Case) -> String {
    fs::copy(lab("busybox/bin/busybox"), case.path("tree/busybox")).unwrap();
    case.folder("tree/dev");
    case.busybox(&["mknod", "tree/dev/console", "c", "5", "1"]);
    case.busybox(&["sh", "-c", "cd tree && find . | cpio -o -H newc >../initrd"]);
    case.path("initrd")
}

#[track_caller]
fn run_with(case: &Case, vm_settings: &str) -> Outcome {
    let config = case.file("config.toml", &format!("[vm]\n{vm_settings}\n"));
    let arguments = ["--config", &config, "--log", &case.path("log"), "run"];
    case.shell("true").command(&arguments).finish()
}

fn panic_is_reported_with_the_console_in_the_log(case: &Case) {
    // The kernel panics when its first process exits.
    let initrd = initrd_running(case, "exit 1");
    run_with(case, &format!("initrd = '{initrd}'"))
        .fails_naming(&["panicked: Attempted to kill init"]);
    let log = read(&case.path("log"));
    assert!(log.contains("Attempted to kill init"), "{log}");
}

fn silent_guest_runs_into_the_time_limit(case: &Case) {
    let initrd = initrd_running(case, "exec /busybox sleep 100000");
    run_with(
        case,
        &format!("initrd = '{initrd}'\nboot_timeout_seconds = 4"),
    )
    .fails_naming(&["answer", "timed out", "within 4"]);
}

fn missing_or_invalid_kernel_is_named(case: &Case) {
    for kernel in [
        case.path("absent-image"),
        case.file("text-image", &"text\n".repeat(1000)),
    ] {
        run_with(case, &format!("kernel = '{kernel}'")).fails_naming(&[&kernel]);
    }
}

fn killed_supervisor_leaves_nothing_after_delete(case: &Case) {
    let container = case.shell(IDLE).start();
    kill_process(Pid::from_raw(container.pid).unwrap(), Signal::KILL).unwrap();
    assert_eq!(container.exit_code(), 137);
    container.assert_status("stopped");
    container.apply(&["delete"]).succeeds();
}

/// Under such an emulator guests panic at random, and every other case would take the blame.
fn test_bed_offers_no_instruction_that_corrupts_the_flags(_: &Case) {
    assert_eq!(crate::arch::reserved_flags_after_an_exchange(), Some(0));
}
