//! More processes in a running container.

use rustix::process::Signal;

use crate::differences::{assert_expected_kernel, names_its_user_namespace};
use crate::harness::{Case, IDLE, Launch, PRINT_BOOT_ID, exit_code_of, json, lines, parse, read};

cases![
    attached_exec_has_its_own_stdio_signals_and_status,
    flags_or_a_process_file_describe_the_process,
    detached_exec_reports_through_its_pid_and_ends_with_the_container,
    output_of_a_background_process_arrives_after_its_exec_has_ended,
    exec_shares_the_kernel_and_confinement_of_pid_1,
    failed_exec_leaves_the_container_running,
];

fn attached_exec_has_its_own_stdio_signals_and_status(case: &Case) {
    let container = case.shell(IDLE).start();
    let exec = |script: &str| {
        case.command(&["exec", &container.id, "sh", "-c", script])
            .launch()
    };

    let mut copy = exec("cat; echo err >&2; exit 6");
    copy.send("input\n");
    let outcome = copy.finish();
    assert_eq!(outcome.stderr, "err\n");
    assert_eq!(outcome.exits(6), "input\n");

    let waiting = exec("echo ready; exec sleep 1000");
    waiting.wait_for("ready\n");
    waiting.signal(Signal::TERM);
    assert_eq!(waiting.exit_code(), 128 + libc::SIGTERM);

    container.assert_status("running");
    assert_eq!(container.stdio.stdout.so_far(), "ready\n");
}

fn flags_or_a_process_file_describe_the_process(case: &Case) {
    let container = case
        .shell(IDLE)
        .push("/process/env", "FIRST=bundle")
        .start();
    let script = "echo $(id -u) $(id -g) $(pwd) $FIRST $SECOND";

    let flags = [
        "exec",
        "--user",
        "12:34",
        "--cwd",
        "/tmp",
        "--env",
        "SECOND=flag",
    ];
    let outcome = case.runtime(&[&flags[..], &[&container.id, "sh", "-c", script]].concat());
    assert_eq!(outcome.succeeds(), "12 34 /tmp bundle flag\n");

    let process = json!({
        "user": {"uid": 56, "gid": 78},
        "args": ["sh", "-c", script],
        "env": ["PATH=/bin", "SECOND=file"],
        "cwd": "/etc",
    });
    let file = case.file("process.json", &process.to_string());
    assert_eq!(
        container.apply(&["exec", "--process", &file]).succeeds(),
        "56 78 /etc file\n"
    );
}

fn detached_exec_reports_through_its_pid_and_ends_with_the_container(case: &Case) {
    let container = case.shell(IDLE).start();
    let detach = |name: &str, script: &str| {
        let pid_file = case.path(name);
        let arguments = ["exec", "--detach", "--pid-file", &pid_file, &container.id];
        let stdio = case
            .command(&arguments)
            .args(["sh", "-c", script])
            .launch()
            .detached();
        (read(&pid_file).parse().expect("a bare number"), stdio)
    };

    let (pid, mut stdio) = detach("short.pid", "read word; echo got $word; exit 4");
    stdio.send("input\n");
    assert_eq!(exit_code_of(pid), 4);
    assert_eq!(stdio.stdout.whole(), "got input\n");

    let (pid, _stdio) = detach("long.pid", "exec sleep 1000");
    container.kill("KILL").succeeds();
    assert_eq!((exit_code_of(pid), container.exit_code()), (137, 137));
}

fn output_of_a_background_process_arrives_after_its_exec_has_ended(case: &Case) {
    let container = case.shell(IDLE).start();
    let script =
        "(until [ -e /go ]; do sleep 0.1; done; seq 50000; echo late >&2) & echo now; exit 3";
    let pid_file = case.path("pid");
    let flags = ["exec", "--detach", "--pid-file", &pid_file, &container.id];
    let mut exec = case.command(&[&flags[..], &["sh", "-c", script]].concat());
    let exec = exec.launch().detached();
    assert_eq!(exit_code_of(read(&pid_file).parse().unwrap()), 3);
    exec.wait_for("now\n");

    container.exec("touch /go").succeeds();
    let numbers: String = (1..=50000).map(|number| format!("{number}\n")).collect();
    assert!(exec.stdout.whole() == format!("now\n{numbers}"));
    assert_eq!(exec.stderr.whole(), "late\n");

    let attached = container.exec("(sleep 1; echo late) & echo now");
    assert_eq!(attached.succeeds(), "now\nlate\n");
}

fn exec_shares_the_kernel_and_confinement_of_pid_1(case: &Case) {
    let docker = parse(include_str!("../../fixtures/docker-28.json"));
    let user = "user".repeat(names_its_user_namespace(case.subject).into());
    let describe = format!(
        "{PRINT_BOOT_ID}; probe clone-newuser; ulimit -n; cat /proc/self/cgroup
        grep -E '^(Uid|Gid|Cap|NoNewPrivs|Seccomp)' /proc/self/status
        for name in ipc mnt net pid uts {user}; do readlink /proc/self/ns/$name; done"
    );
    let container = case
        .shell(&format!("{describe}; {IDLE}"))
        .set("/linux/seccomp", docker["linux"]["seccomp"].clone())
        .push(
            "/process/rlimits",
            json!({"type": "RLIMIT_NOFILE", "soft": 321, "hard": 321}),
        )
        .start();

    let seen = container
        .exec(&format!("{describe}; echo ready"))
        .succeeds();
    assert_eq!(seen, container.stdio.stdout.so_far());
    let seen = lines(&seen);
    assert_expected_kernel(case.subject, &seen[0]);
    assert_eq!(
        seen[1..3],
        [&format!("clone-newuser: errno {}", libc::EPERM), "321"]
    );
}

fn failed_exec_leaves_the_container_running(case: &Case) {
    let container = case.shell(IDLE).start();
    case.runtime(&["exec", &container.id, "no-program"])
        .fails_naming(&["executable file not found in $PATH"]);
    case.runtime(&["exec", "--cwd", "/no-folder", &container.id, "true"])
        .fails_naming(&["no-folder"]);
    // These two pass every check, and fail only in `execve`.
    let write = "echo text >/garbage; echo '#!/absent' >/orphan; chmod +x /garbage /orphan";
    container.exec(write).succeeds();
    case.runtime(&["exec", &container.id, "/garbage"])
        .fails_naming(&["exec format error"]);
    case.runtime(&["exec", &container.id, "/orphan"])
        .fails_naming(&["no such file"]);
    assert_eq!(container.exec("echo alive").succeeds(), "alive\n");

    container.kill("KILL").succeeds();
    container.wait_for_status("stopped");
    container.exec("true").fails_naming(&["stopped"]);
}
