//! runtier's own processes, killed at bad moments. `slow_crashes` has the long run.

pub mod campaign;
mod engine;
mod plan;
mod surroundings;
mod truth;

use std::fs;

use rustix::process::Signal;

use crate::harness::{Case, IDLE, Launch, Subject, Watched, json, names_in, read, wait_until};

cases![
    a_few_seeded_kills_leave_nothing,
    start_can_be_repeated_after_it_was_killed,
    reused_pid_is_never_signalled,
    state_emptied_by_a_power_loss_can_be_deleted,
    guest_killed_checkpoint_leaves_no_files,
];

fn a_few_seeded_kills_leave_nothing(case: &Case) {
    campaign::run(case, if case.subject == Subject::Vm { 2 } else { 8 });
}

fn start_can_be_repeated_after_it_was_killed(case: &Case) {
    let script = ": >/hooked; until [ -e /go-on ]; do sleep 0.01; done";
    let hook = json!({"path": "/bin/sh", "args": ["sh", "-c", script], "env": ["PATH=/bin"]});
    let bundle = case.shell(IDLE).push("/hooks/startContainer", hook);
    let container = bundle.create();
    let start = || case.command(&["start", &container.id]).launch();
    let first = start();
    wait_until("the hook runs", || {
        fs::exists(bundle.in_root("/hooked")).unwrap()
    });
    first.signal(Signal::KILL);
    assert_eq!(first.exit_code(), 137);
    container.assert_status("created");

    let second = start();
    wait_until("the second start waits", || second.is_in(libc::SYS_ppoll));
    fs::write(bundle.in_root("/go-on"), "").unwrap();
    second.finish().succeeds();
    container.stdio.wait_for("ready\n");
}

fn state_emptied_by_a_power_loss_can_be_deleted(case: &Case) {
    for (id, record, spec) in [("one", "", "{}"), ("other", "{}", "")] {
        case.file(&format!("state/{id}/state.json"), record);
        case.file(&format!("state/{id}/spec.json"), spec);
        case.file(&format!("state/{id}/confinement.json"), "");
        case.runtime(&["delete", id]).fails_naming(&["state.json"]);
        case.runtime(&["delete", "--force", id]).succeeds();
    }
    assert_eq!(names_in(&case.state_root()), [""; 0]);

    let strangers = case.file("elsewhere/project/state.json", "");
    case.file("elsewhere/project/spec.json", "{}");
    let root = case.path("elsewhere");
    let outcome = case.runtime(&["--root", &root, "delete", "--force", "project"]);
    outcome.fails_naming(&["state.json"]);
    assert!(fs::exists(strangers).unwrap());
}

/// A process that has `pid`, and leaves every signal pending that it can.
fn impostor(pid: i32) -> Option<Watched> {
    // SAFETY: all zeroes are valid arguments, and `pid` outlives the call. Other threads may hold
    // locks, so the child makes only system calls.
    unsafe {
        let mut arguments: libc::clone_args = std::mem::zeroed();
        arguments.exit_signal = libc::SIGCHLD as u64;
        (arguments.set_tid, arguments.set_tid_size) = (&raw const pid as u64, 1);
        match libc::syscall(libc::SYS_clone3, &arguments, size_of_val(&arguments)) {
            0 => {
                libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_BLOCK, &u64::MAX, 0, 8);
                loop {
                    libc::pause();
                }
            }
            -1 => None,
            _ => Watched::open(pid),
        }
    }
}

fn reused_pid_is_never_signalled(case: &Case) {
    let container = case.shell(IDLE).start();
    // The kernel tells start times apart only by hundredths of a second.
    let born = read("/proc/uptime");
    wait_until("the clock ticks", || {
        read("/proc/uptime").split(' ').next() != born.split(' ').next()
    });
    container.kill("KILL").succeeds();
    assert_eq!(container.exit_code(), 137);
    let mut stranger = None;
    wait_until("the pid is free", || {
        stranger = impostor(container.pid);
        stranger.is_some()
    });
    let (stranger, status) = (stranger.unwrap(), format!("/proc/{}/status", container.pid));

    container.assert_status("stopped");
    for signal in ["TERM", "KILL"] {
        container.kill(signal).fails_naming(&["not running"]);
        let _ = case.runtime(&["kill", "--all", &container.id, signal]);
    }
    container.exec("true").fails_naming(&["stopped"]);
    container.apply(&["pause"]).fails_naming(&["not running"]);
    drop(container);
    let status = read(&status);
    assert!(status.contains("ShdPnd:\t0000000000000000"), "{status}");
    assert!(stranger.kill(), "the stranger has died");
}

fn guest_killed_checkpoint_leaves_no_files(case: &Case) {
    let bundle = case.shell(IDLE);
    let container = bundle
        .set("/linux/resources/memory/limit", 32 << 20)
        .start();
    let kill_a_checkpoint = |image: &str| {
        let arguments = ["checkpoint", "--image-path", image, &container.id];
        let checkpoint = case.command(&arguments).launch();
        while fs::read_dir(image).map_or(0, Iterator::count) == 0 {
            assert!(checkpoint.watch().is_some(), "the checkpoint has ended");
            std::thread::yield_now();
        }
        checkpoint.signal(Signal::KILL);
        assert_eq!(checkpoint.exit_code(), 137);
    };
    let (first, second) = (case.path("first"), case.path("second"));
    kill_a_checkpoint(&first);
    kill_a_checkpoint(&second);
    assert_eq!(names_in(&first), [""; 0]);
    assert_eq!(container.exec("echo alive").succeeds(), "alive\n");
    drop(container);
    assert_eq!(names_in(&second), [""; 0]);
}
