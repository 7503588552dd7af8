//! The `process` section of the configuration, as the workload sees it.

use crate::differences::{assert_expected_kernel, status_has};
use crate::harness::{Case, Launch, PRINT_BOOT_ID, json, lines};

cases![
    workload_is_pid_1_on_the_kernel_of_its_tier,
    user_groups_and_umask_are_the_bundles,
    arguments_environment_folder_and_hostname_are_the_bundles,
    rlimits_and_capabilities_are_the_bundles,
];

fn workload_is_pid_1_on_the_kernel_of_its_tier(case: &Case) {
    let script = format!("{PRINT_BOOT_ID}; echo $$; echo /proc/[0-9]*; ls /proc/1/fd; true");
    let output = lines(&case.shell(&script).run().succeeds());
    assert_expected_kernel(case.subject, &output[0]);
    assert_eq!(output[1..3], ["1", "/proc/1"]);
    assert_eq!(output[3..], ["0", "1", "2"], "a descriptor leaked");
}

fn user_groups_and_umask_are_the_bundles(case: &Case) {
    let user = json!({"uid": 65534, "gid": 2000, "additionalGids": [30, 40], "umask": 0o027});
    let script = "grep -E '^(Uid|Gid|Groups|CapEff):' /proc/self/status; umask; echo $HOME
        touch /etc/file 2>/dev/null || echo denied";
    let output = case
        .shell(script)
        .set("/process/user", user)
        .run()
        .succeeds();
    let expected = [
        "Uid: 65534 65534 65534 65534",
        "Gid: 2000 2000 2000 2000",
        "Groups: 30 40",
        "CapEff: 0000000000000000",
        "0027",
        "/home",
        "denied",
    ];
    assert_eq!(lines(&output), expected);
}

fn arguments_environment_folder_and_hostname_are_the_bundles(case: &Case) {
    let script = r#"printf '[%s]' "$@"; echo; pwd; hostname; tr '\0' '\n' </proc/1/environ | sort"#;
    let bundle = case
        .shell("")
        .set(
            "/process/args",
            json!(["sh", "-c", script, "sh", "two words", "", "é"]),
        )
        .set("/process/env", json!(["PATH=/bin", "EMPTY=", "PAIR=a=b c"]))
        .set("/process/cwd", "/usr/bin")
        .set("/hostname", "chosen-name");
    let outcome = bundle.command(&["run"]).env("HOST_ONLY", "secret").finish();
    let expected = [
        "[two words][][é]",
        "/usr/bin",
        "chosen-name",
        "EMPTY=",
        "HOME=/root",
        "PAIR=a=b c",
        "PATH=/bin",
    ];
    assert_eq!(lines(&outcome.succeeds()), expected);
}

fn rlimits_and_capabilities_are_the_bundles(case: &Case) {
    let kept = ["CAP_KILL", "CAP_NET_BIND_SERVICE"];
    let script = "ulimit -Sn; ulimit -Hn; grep -E '^(Cap|NoNewPrivs)' /proc/self/status
        touch /tmp/file; chown 1 /tmp/file 2>/dev/null || echo denied";
    let bundle = case
        .shell(script)
        .push(
            "/process/rlimits",
            json!({"type": "RLIMIT_NOFILE", "soft": 123, "hard": 456}),
        )
        .set(
            "/process/capabilities",
            json!({"bounding": kept, "effective": kept, "permitted": kept}),
        );
    let expected = [
        "123",
        "456",
        "CapInh: 0000000000000000",
        "CapPrm: 0000000000000420",
        "CapEff: 0000000000000420",
        "CapBnd: 0000000000000420",
        "CapAmb: 0000000000000000",
        "NoNewPrivs: 1",
        "denied",
    ];
    let expected = Vec::from_iter(
        expected
            .into_iter()
            .filter(|it| status_has(case.subject, it)),
    );
    assert_eq!(lines(&bundle.run().succeeds()), expected);
}
