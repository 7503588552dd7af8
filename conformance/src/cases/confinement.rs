//! Where libcontainer on its own confines less than the spec says, or less than runc does.

use crate::harness::{Case, IDLE, Launch, Value, json, lines, parse};

cases![
    calls_newer_than_the_profile_get_enosys,
    capability_sets_that_are_left_out_are_empty,
    process_file_that_says_little_is_confined_like_pid_1,
    home_comes_from_the_images_passwd,
    start_returns_only_after_the_program_is_executed,
    created_container_takes_an_exec_and_ends_on_term,
];

fn docker_profile() -> Value {
    parse(include_str!("../../fixtures/docker-28.json"))["linux"]["seccomp"].take()
}

fn calls_newer_than_the_profile_get_enosys(case: &Case) {
    // Under a default of EPERM, number 500 can get ENOSYS only from the runtime's own addition.
    let script = format!("syscall 500; syscall {}", libc::SYS_nfsservctl);
    let bundle = case.shell(&script).set("/linux/seccomp", docker_profile());
    let errors = [libc::ENOSYS, libc::EPERM].map(|errno| format!("errno {errno}"));
    assert_eq!(lines(&bundle.run().succeeds()), errors);
}

fn capability_sets_that_are_left_out_are_empty(case: &Case) {
    let bundle = case
        .shell("grep -E '^Cap(Eff|Prm|Bnd)' /proc/self/status | cut -f2 | uniq")
        .set("/process/capabilities", json!({}));
    assert_eq!(bundle.run().succeeds(), "0000000000000000\n");
}

fn process_file_that_says_little_is_confined_like_pid_1(case: &Case) {
    let container = case
        .shell(IDLE)
        .set("/linux/seccomp", docker_profile())
        .push(
            "/process/rlimits",
            json!({"type": "RLIMIT_NOFILE", "soft": 77, "hard": 88}),
        )
        .start();
    let describe = |pid: &str| {
        format!("grep -E '^(Cap|Seccomp)' /proc/{pid}/status; grep files /proc/{pid}/limits")
    };
    let process = json!({"cwd": "/", "env": ["PATH=/bin"], "args": ["sh", "-c", describe("self")]});
    let file = case.file("process.json", &process.to_string());
    let own = container.apply(&["exec", "--process", &file]).succeeds();
    assert_eq!(own, container.exec(&describe("1")).succeeds());
    assert!(
        lines(&own).contains(&"Max open files 77 88 files".to_owned()),
        "{own}"
    );
}

fn home_comes_from_the_images_passwd(case: &Case) {
    let passwd = case.file(
        "passwd",
        "broken line\nagent:x:1234:1234::/home/agent:/bin/sh\n",
    );
    let bundle = case.shell("echo $HOME").bind(&passwd, "/etc/passwd", "ro");
    let bundle = bundle.set("/process/user", json!({"uid": 1234, "gid": 1234}));
    assert_eq!(bundle.run().succeeds(), "/home/agent\n");
}

fn start_returns_only_after_the_program_is_executed(case: &Case) {
    let slow = json!({"path": "/bin/sh", "args": ["sh", "-c", "sleep 1"]});
    let bundle = case
        .shell("")
        .set("/process/args", json!(["sleep", "1000"]));
    let container = bundle.push("/hooks/startContainer", slow).create();
    container.start();
    assert_eq!(container.exec("cat /proc/1/comm").succeeds(), "sleep\n");
}

fn created_container_takes_an_exec_and_ends_on_term(case: &Case) {
    let container = case.shell("echo started").create();
    let hostname = case.command(&["exec", &container.id, "hostname"]).finish();
    assert_eq!(hostname.succeeds(), "conformance\n");
    container.assert_status("created");
    container.kill("TERM").succeeds();
    assert_ne!(container.exit_code(), 0);
    assert_eq!(container.stdio.stdout.so_far(), "");
}
