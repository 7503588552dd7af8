//! What a service manager passes to a container, and hears back from it.

use std::os::unix::net::UnixDatagram;

use crate::harness::{Bundle, Case, Launch, Outcome, lab, lines, wait_until};

cases![
    preserved_and_activated_descriptors_arrive_and_no_others,
    readiness_reaches_the_hosts_notify_socket,
];

/// Runs the bundle from a shell that has done `setup` first.
fn run_after(case: &Case, bundle: &Bundle, setup: &str, flags: &[&str]) -> Outcome {
    let run = bundle.command(&[&["run"], flags].concat());
    let mut shell = std::process::Command::new(lab("busybox/bin/sh"));
    shell.args(["-c", &format!("{setup}; exec \"$@\""), "sh"]);
    shell.arg(run.get_program()).args(run.get_args());
    shell.current_dir(case.path("")).finish()
}

fn preserved_and_activated_descriptors_arrive_and_no_others(case: &Case) {
    for name in ["activated", "preserved", "stray"] {
        case.file(name, &format!("{name}\n"));
    }
    let bundle = case.shell("echo $LISTEN_FDS $LISTEN_PID; cat <&3; cat <&4; ls /proc/1/fd; true");
    let setup = "exec 3<activated 4<preserved 5<stray; export LISTEN_FDS=1 LISTEN_PID=$$";
    let output = run_after(case, &bundle, setup, &["--preserve-fds", "1"]).succeeds();
    assert_eq!(
        lines(&output),
        ["1 1", "activated", "preserved", "0", "1", "2", "3", "4"]
    );

    let gap = run_after(case, &bundle, "exec 4<preserved", &["--preserve-fds", "9"]);
    assert_ne!(gap.code, 0, "{gap:?}");
}

fn readiness_reaches_the_hosts_notify_socket(case: &Case) {
    let path = case.path("notify.sock");
    let manager = UnixDatagram::bind(&path).unwrap();
    manager.set_nonblocking(true).unwrap();
    // logger sends one datagram to /dev/log.
    let bundle =
        case.shell("ln -s $NOTIFY_SOCKET /dev/log; logger '\nSTOPPING=1\nREADY=1\n.'; read go");
    let mut run = bundle
        .command(&["run"])
        .env("NOTIFY_SOCKET", &path)
        .launch();

    let mut heard = String::new();
    wait_until("the manager hears the main pid", || {
        let mut message = [0; 4096];
        let length = manager.recv(&mut message).unwrap_or(0);
        heard += &String::from_utf8_lossy(&message[..length]);
        heard.contains("MAINPID=")
    });
    assert!(
        heard.contains("READY=1") && !heard.contains("STOPPING"),
        "{heard}"
    );
    run.send("go\n");
    run.finish().succeeds();
}
