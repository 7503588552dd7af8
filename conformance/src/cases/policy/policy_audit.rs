//! The audit log, and the gateway as a process of the host's.

use std::fs;
use std::os::unix::fs::MetadataExt;

use super::{POLICY, configure, gateway_of, policy, records};
use crate::harness::{Case, IDLE, Launch, exit_code_of, json, read};

cases![log_follows_a_life_outlives_it_and_shows_tampering];

fn log_follows_a_life_outlives_it_and_shows_tampering(case: &Case) {
    configure(case, "");
    let digest = case.busybox(&["sha256sum", &policy(case, "none", "")]);
    let bundle = case.shell(IDLE).set(POLICY, "none");
    let container = bundle.start();
    let follower = case.command(&["audit", "--follow", &container.id]).launch();
    let hostile = ": '\n\u{1b}[2J\u{202e} event=delete'";
    container.exec(hostile).succeeds();
    follower.wait_for(r#"exec       args=["sh","-c",": '\n\u001b[2J\u202e event=delete'"] uid=0"#);

    let gateway = gateway_of(&container);
    let supervisor = super::supervisor_of(&container);
    let of = |pid: i32, name: &str| format!("/proc/{pid}/{name}");
    crate::harness::wait_until("the gateway is confined", || {
        read(&of(gateway, "status")).contains("Seccomp:\t2")
    });
    assert!(read(&of(gateway, "status")).contains("Uid:\t65534\t65534\t65534"));
    assert!(!read(&of(gateway, "cgroup")).contains(&container.id));
    assert_eq!(
        fs::read_link(of(gateway, "ns/pid")).unwrap(),
        fs::read_link("/proc/self/ns/pid").unwrap()
    );

    container.apply(&["pause"]).succeeds();
    container.apply(&["resume"]).succeeds();
    container.kill("KILL").succeeds();
    drop(container);
    assert_eq!(exit_code_of(supervisor), 0);
    let mut all = records(case, &bundle.id);
    let length = all.len();
    assert_eq!(follower.finish().succeeds().lines().count(), length);
    let first_with_uid = all.iter().position(|it| it["uid"] == 0).unwrap() + 1;
    all.retain(|record| record["event"] != "process");
    let events: Vec<_> = all
        .iter()
        .map(|record| record["event"].as_str().unwrap())
        .collect();
    assert_eq!(
        events,
        [
            "create", "start", "exec", "pause", "resume", "kill", "stop", "delete"
        ]
    );
    assert_eq!(
        (&all[0]["tier"], &all[0]["digest"]),
        (&json!(case.subject.name()), &json!(digest[..64]))
    );
    assert_eq!(all[2]["args"][2], hostile);

    // Without a policy too, if the operator says so. The chain goes on.
    case.configure(&format!(
        "[audit]\nalways = true\ndir = '{}'",
        case.path("audit")
    ));
    let bundle = bundle.without(POLICY).script("true");
    bundle.run().succeeds();
    let verify = || case.runtime(&["audit", "--verify", &bundle.id]);
    assert!(
        verify()
            .succeeds()
            .starts_with(&format!("{} records are intact", length + 3))
    );
    let path = case.path(&format!("audit/{}.jsonl", bundle.id));
    assert_eq!(fs::metadata(&path).unwrap().mode() & 0o077, 0);
    fs::write(&path, read(&path).replace("\"uid\":0", "\"uid\":1")).unwrap();
    verify().fails_naming(&[&format!("line {first_with_uid}: it has been changed")]);
}
