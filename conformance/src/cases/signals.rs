//! Signals sent with `kill`, and to an attached `run`.

use rustix::process::Signal;

use crate::differences::{pid_takes_signal, spares_pid_1};
use crate::harness::{Case, IDLE, wait_until};

cases![
    kill_takes_names_and_numbers_and_defaults_to_term,
    every_signal_arrives_through_kill_and_through_the_pid,
    run_forwards_signals_and_gives_the_traps_status,
    killed_run_gives_137,
    kill_ends_a_container_that_never_started,
];

fn kill_takes_names_and_numbers_and_defaults_to_term(case: &Case) {
    let traps = "for name in HUP INT USR1 USR2; do trap \"echo $name\" $name; done";
    let container = case
        .shell(&format!("{traps}; trap 'exit 7' TERM; {IDLE}"))
        .start();
    for (spelling, name) in [
        ("HUP", "HUP"),
        ("SIGINT", "INT"),
        ("usr1", "USR1"),
        ("12", "USR2"),
    ] {
        container.kill(spelling).succeeds();
        container.stdio.wait_for(name);
    }
    container.kill("NOSUCH").fails_naming(&["NOSUCH"]);
    container.assert_status("running");

    container.apply(&["kill"]).succeeds();
    assert_eq!(container.exit_code(), 7);
    assert_eq!(
        container.stdio.stdout.whole(),
        "ready\nHUP\nINT\nUSR1\nUSR2\n"
    );
}

fn every_signal_arrives_through_kill_and_through_the_pid(case: &Case) {
    let container = case.shell("exec probe print-signals").start();
    let mut expected = String::from("ready\n");
    let mut arrives = |signal: i32| {
        expected += &format!("{signal}\n");
        container.stdio.wait_for(&expected);
    };
    for signal in (1..=64).filter(|signal| ![libc::SIGKILL, libc::SIGSTOP].contains(signal)) {
        container.kill(&signal.to_string()).succeeds();
        arrives(signal);
        if pid_takes_signal(case.subject, signal) {
            // SAFETY: the call takes two integers.
            assert_eq!(unsafe { libc::kill(container.pid, signal) }, 0);
            arrives(signal);
        }
    }

    container.kill("STOP").succeeds();
    wait_until("the workload has stopped", || {
        let state = container.exec("grep State /proc/1/status").succeeds();
        state.contains("stopped")
    });
    container.kill("CONT").succeeds();
    arrives(libc::SIGCONT);
    assert_eq!(container.stdio.stdout.so_far(), expected);
}

fn run_forwards_signals_and_gives_the_traps_status(case: &Case) {
    let traps = "trap 'echo INT' INT; trap 'echo USR1' USR1; trap 'exit 7' TERM";
    let run = case.shell(&format!("{traps}; {IDLE}")).launch();
    run.wait_for("ready\n");
    if spares_pid_1(case.subject) {
        run.signal(Signal::HUP);
    }
    for (signal, name) in [(Signal::INT, "INT"), (Signal::USR1, "USR1")] {
        run.signal(signal);
        run.wait_for(name);
    }
    run.signal(Signal::TERM);
    run.finish().exits(7);
}

fn killed_run_gives_137(case: &Case) {
    let bundle = case.shell(IDLE);
    let run = bundle.launch();
    run.wait_for("ready\n");
    case.runtime(&["kill", &bundle.id, "KILL"]).succeeds();
    run.finish().exits(137);
}

fn kill_ends_a_container_that_never_started(case: &Case) {
    let container = case.shell("echo started").create();
    container.kill("9").succeeds();
    assert_eq!(container.exit_code(), 137);
    container.assert_status("stopped");
    assert_eq!(container.stdio.stdout.whole(), "");
}
