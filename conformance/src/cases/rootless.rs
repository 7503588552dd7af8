//! Containers of a user who has no privilege, no account and no cgroup.

use std::fs;
use std::path::Path;

use crate::harness::{Case, IDLE, USER_ID, User, json, lines};

cases![
    generated_spec_runs,
    lifecycle_uses_the_default_state_root,
    limit_without_a_cgroup_is_an_error,
    cgroup_that_is_not_the_users_is_an_error,
];

fn generated_spec_runs(case: &Case) {
    let user = User::new(case);
    let bundle = user.shell("id -u; echo $$; cat /proc/self/uid_map; exit 7");
    let seen = user.run(&bundle).exits(7);
    assert_eq!(lines(&seen), ["0", "1", &format!("0 {USER_ID} 1")]);
}

fn lifecycle_uses_the_default_state_root(case: &Case) {
    let user = User::new(case);
    let bundle = user.shell(IDLE).set("/hostname", "mine");
    let _stdio = user.start(&bundle, &[]);
    let program = case.subject.program();
    let name = Path::new(&program).file_name().unwrap();
    let state_root = Path::new(&user.runtime_dir).join(name);
    assert!(state_root.join(&bundle.id).is_dir());

    let exec = user.runtime(&["exec", &bundle.id, "sh", "-c", "id -u; hostname"]);
    assert_eq!(exec.succeeds(), "0\nmine\n");
    user.kill_and_delete(&bundle);
    assert_eq!(fs::read_dir(state_root).unwrap().count(), 0);
}

fn limit_without_a_cgroup_is_an_error(case: &Case) {
    let user = User::new(case);
    let limits = json!({"pids": {"limit": 20}});
    let bundle = user.shell("echo ran").set("/linux/resources", limits);
    let outcome = user.run(&bundle);
    let cause = "cannot set pids limit";
    assert!(outcome.stderr.contains(cause), "{outcome:?}");
    assert_eq!(outcome.exits(1), "");
}

fn cgroup_that_is_not_the_users_is_an_error(case: &Case) {
    let user = User::new(case);
    let bundle = user.shell("echo ran");
    let path = format!("/{}", bundle.id);
    user.run(&bundle.set("/linux/cgroupsPath", path))
        .fails_naming(&["permission denied"]);
}
