//! Rootless containers of a user who has subordinate ids, and a cgroup or a systemd.

use std::fs;
use std::os::unix::fs::MetadataExt;

use super::host_systemd::{assert_no_unit, reload, systemctl};
use crate::harness::{
    Bundle, Case, IDLE, Launch, USER_ID, User, cgroups, give_to_user, json, lines,
};

cases![
    subordinate_ids_are_mapped_through_newuidmap,
    ids_of_others_are_refused,
    v2_delegated_cgroup_takes_limits,
    v2_users_systemd_takes_limits,
    v2_users_systemd_serves_an_engine_in_a_user_namespace,
    v1_users_systemd_is_refused,
];

/// As the test bed's /etc/subuid and /etc/subgid say.
const FIRST_SUBORDINATE: u32 = 200_000;

fn with_range(bundle: Bundle<'_>, host_id: u32) -> Bundle<'_> {
    let range = json!({"containerID": 1, "hostID": host_id, "size": 1000});
    bundle
        .push("/linux/uidMappings", range.clone())
        .push("/linux/gidMappings", range)
}

fn subordinate_ids_are_mapped_through_newuidmap(case: &Case) {
    let (user, shared) = (User::new(case), case.folder("shared"));
    case.busybox(&["chmod", "777", &shared]);
    let bundle = with_range(
        user.shell(&format!("touch /tmp/first; {IDLE}")),
        FIRST_SUBORDINATE,
    )
    .set(
        "/process/user",
        json!({"uid": 5, "gid": 6, "additionalGids": [7]}),
    )
    .bind(&shared, "/tmp", "rw");
    let _stdio = user.start(&bundle, &[]);
    let script = "touch /tmp/exec; id -G; cat /proc/self/uid_map";
    let seen = user.runtime(&["exec", &bundle.id, "sh", "-c", script]);
    let maps = [
        format!("0 {USER_ID} 1"),
        format!("1 {FIRST_SUBORDINATE} 1000"),
    ];
    assert_eq!(lines(&seen.succeeds()), ["6 7", &maps[0], &maps[1]]);
    for name in ["first", "exec"] {
        let file = fs::metadata(format!("{shared}/{name}")).unwrap();
        assert_eq!(
            (file.uid(), file.gid()),
            (FIRST_SUBORDINATE + 4, FIRST_SUBORDINATE + 5)
        );
    }
    user.kill_and_delete(&bundle);
}

fn ids_of_others_are_refused(case: &Case) {
    let user = User::new(case);
    user.run(&with_range(user.shell("echo ran"), 1))
        .fails_naming(&["newuidmap"]);
}

fn limited<'a>(user: &User<'a>) -> Bundle<'a> {
    let limits = json!({"pids": {"limit": 20}, "memory": {"limit": 64 << 20}});
    user.shell(IDLE).set("/linux/resources", limits)
}

/// Checks the limits, and that `exec`, `update` and `pause` reach the same cgroup.
#[track_caller]
fn assert_managed(user: &User, bundle: &Bundle, path: &str) {
    let (id, pid) = (&bundle.id, user.pid(bundle));
    assert_eq!(cgroups::path_of(pid, "pids"), path);
    assert_eq!(cgroups::setting(pid, "pids.max"), "20");
    assert_eq!(cgroups::setting(pid, "memory.max"), (64 << 20).to_string());
    let same = "cmp /proc/1/cgroup /proc/self/cgroup";
    user.runtime(&["exec", id, "sh", "-c", same]).succeeds();
    user.runtime(&["update", "--pids-limit", "30", id])
        .succeeds();
    assert_eq!(cgroups::setting(pid, "pids.max"), "30");
    user.runtime(&["pause", id]).succeeds();
    assert_eq!(cgroups::setting(pid, "cgroup.freeze"), "1");
    user.runtime(&["resume", id]).succeeds();
}

fn v2_delegated_cgroup_takes_limits(case: &Case) {
    let user = User::new(case);
    let bundle = limited(&user);
    let path = format!("/{}/container", bundle.id);
    let top = cgroups::folder(&format!("/{}", bundle.id), "");
    let bundle = bundle.set("/linux/cgroupsPath", path.clone());
    // A user can move a process only within the subtree, so the caller must start inside it.
    let (home, session) = (
        cgroups::path_of(std::process::id().cast_signed(), ""),
        format!("{top}/session"),
    );
    fs::create_dir_all(&session).unwrap();
    for file in ["", "cgroup.procs", "cgroup.subtree_control"] {
        give_to_user(&format!("{top}/{file}"));
    }
    let enter = |folder: &str| fs::write(format!("{folder}/cgroup.procs"), "0").unwrap();
    enter(&session);

    let _stdio = user.start(&bundle, &[]);
    assert_managed(&user, &bundle, &path);
    user.kill_and_delete(&bundle);
    enter(&cgroups::folder(&home, ""));
    fs::remove_dir(session).unwrap();
    fs::remove_dir(top).expect("the container's cgroup is gone");
}

/// The case itself stays outside that systemd's cgroup, as a login session does.
fn with_own_systemd(case: &Case) -> User<'_> {
    systemctl(&["start", &format!("user@{USER_ID}.service")]);
    let mut user = User::new(case);
    user.runtime_dir = format!("/run/user/{USER_ID}");
    user
}

fn default_scope(bundle: &Bundle) -> String {
    let manager = format!("/user.slice/user-{USER_ID}.slice/user@{USER_ID}.service");
    format!("{manager}/user.slice/runc-{}.scope", bundle.id)
}

fn v2_users_systemd_takes_limits(case: &Case) {
    let user = with_own_systemd(case);
    let own_systemctl = |arguments: &[&str]| {
        let mut command = user.command_of("systemctl", &[&["--user"], arguments].concat());
        command.finish().succeeds()
    };
    let bundle = limited(&user);
    let _stdio = user.start(&bundle, &["--systemd-cgroup"]);
    assert_managed(&user, &bundle, &default_scope(&bundle));
    reload(own_systemctl);
    assert_eq!(cgroups::setting(user.pid(&bundle), "pids.max"), "30");
    user.kill_and_delete(&bundle);
    assert_no_unit(own_systemctl, &bundle.id);
}

/// As rootless Podman calls a runtime: as root of a user namespace, with the session's bus.
fn v2_users_systemd_serves_an_engine_in_a_user_namespace(case: &Case) {
    let user = with_own_systemd(case);
    let bundle = limited(&user).script("cat /sys/fs/cgroup/pids.max");
    let own_root = json!([{"containerID": 0, "hostID": 0, "size": 1}]);
    let bundle = bundle
        .set("/linux/uidMappings", own_root.clone())
        .set("/linux/gidMappings", own_root);
    bundle.save();
    let program = case.subject.program();
    let run = [
        "--map-root-user",
        &program,
        "--systemd-cgroup",
        "run",
        "--bundle",
        &bundle.folder,
        &bundle.id,
    ];
    let bus = format!("unix:path={}/bus", user.runtime_dir);
    let mut command = user.command_of("unshare", &run);
    assert_eq!(
        command
            .env("DBUS_SESSION_BUS_ADDRESS", bus)
            .finish()
            .succeeds(),
        "20\n"
    );
}

fn v1_users_systemd_is_refused(case: &Case) {
    let user = User::new(case);
    user.command_for(&user.shell("echo ran"), &["--systemd-cgroup", "run"])
        .finish()
        .fails_naming(&["rootless systemd cgroups manager on cgroup v1"]);
}
