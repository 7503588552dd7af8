//! The operator's floor raises a bundle that asks for `plain`. Its sources cannot lower each other.

use std::fs;

use crate::differences::assert_expected_kernel;
use crate::harness::{Bundle, Case, Launch, Message, PRINT_BOOT_ID, Shim, lab, parse};

cases![
    flag_raises_the_tier,
    program_name_raises_the_tier,
    every_name_in_a_chain_of_links_raises_the_tier,
    named_configuration_file_cannot_drop_the_hosts_guards,
    named_configuration_file_raises_the_tier,
    default_configuration_file_raises_the_tier,
];

fn asking_for_plain(case: &Case) -> Bundle<'_> {
    case.shell(PRINT_BOOT_ID)
        .set("/annotations/io.runtier.tier", "plain")
}

/// Runs a `plain` bundle with `program` and the global `flags`, and expects the subject's tier.
#[track_caller]
fn assert_raised(case: &Case, program: &str, flags: &[&str]) {
    let bundle = asking_for_plain(case);
    bundle.save();
    let arguments = [
        flags,
        &["run", "--keep", "--bundle", &bundle.folder, &bundle.id],
    ]
    .concat();
    let boot_id = case.command_of(program, &arguments).finish().succeeds();
    assert_expected_kernel(case.subject, &boot_id);
    let state = parse(&case.runtime(&["state", &bundle.id]).succeeds());
    assert_eq!(state["tier"], case.subject.name());
    case.runtime(&["delete", &bundle.id]).succeeds();
}

fn floor_setting(case: &Case) -> String {
    format!("min_tier = \"{}\"\n", case.subject)
}

fn flag_raises_the_tier(case: &Case) {
    let lower = case.file("config.toml", "min_tier = \"plain\"\n");
    let flags = ["--config", &lower, "--min-tier", case.subject.name()];
    assert_raised(case, &case.subject.program(), &flags);
}

fn program_name_raises_the_tier(case: &Case) {
    let program = lab(&format!("prefix/bin/runtier-{}", case.subject));
    assert_raised(case, &program, &["--min-tier", "plain"]);
}

fn every_name_in_a_chain_of_links_raises_the_tier(case: &Case) {
    let named = lab(&format!("prefix/bin/runtier-{}", case.subject));
    std::os::unix::fs::symlink(named, case.path("middle")).unwrap();
    std::os::unix::fs::symlink("middle", case.path("secure-runtime")).unwrap();
    assert_raised(case, &case.path("secure-runtime"), &[]);
}

fn named_configuration_file_cannot_drop_the_hosts_guards(case: &Case) {
    case.mount(&["-t", "tmpfs", "-o", "mode=755", "tmpfs", "/etc"]);
    fs::create_dir("/etc/runtier").unwrap();
    let (engine, floor) = (case.folder("engine"), floor_setting(case));
    let hosts = format!("{floor}hardened.engine_sockets = ['{engine}/api.sock']");
    fs::write("/etc/runtier/config.toml", hosts).unwrap();
    let short = case.file("short.toml", "hardened.pids_limit = 99");
    let bundle = asking_for_plain(case).bind(&engine, "/mnt", "ro");
    (bundle.command(&["--config", &short, "run"]).finish())
        .fails_naming(&["(rule engine-sockets)"]);

    // A handler's `ConfigPath`.
    Shim::prepare(case);
    let (shim, path) = (Shim::start(&bundle), Message::default().bytes(2, &short));
    let options = Message::default().bytes(1, "runtimeoptions.v1.Options");
    let created = shim.call("Create", shim.creation().bytes(10, options.bytes(2, path)));
    shim.dismiss();
    assert!(created.unwrap_err().contains("(rule engine-sockets)"));
}

fn named_configuration_file_raises_the_tier(case: &Case) {
    let file = case.file("config.toml", &floor_setting(case));
    let flags = ["--config", &file, "--min-tier", "plain"];
    assert_raised(case, &case.subject.program(), &flags);
}

fn default_configuration_file_raises_the_tier(case: &Case) {
    // Only this case's mount namespace sees the replacement.
    case.mount(&["-t", "tmpfs", "-o", "mode=755", "tmpfs", "/etc"]);
    fs::create_dir("/etc/runtier").unwrap();
    fs::write("/etc/runtier/config.toml", floor_setting(case)).unwrap();
    assert_raised(case, &case.subject.program(), &[]);
}
