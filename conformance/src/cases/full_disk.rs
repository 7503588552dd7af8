//! A state root with no space left, or no inodes.

use std::fs::{self, File};

use crate::harness::{Case, IDLE, Launch, cgroups, names_in};

cases![
    running_container_is_unharmed,
    create_fails_cleanly_wherever_the_space_ends,
    guest_is_never_frozen_without_a_record_of_it,
];

const PAGE: u64 = 4096;
const NO_SPACE: &[&str] = &["no space left"];

/// Makes the state root a small file system, and returns a folder on it for what takes the space.
fn small_state_root(case: &Case) -> String {
    let disk = case.folder("disk");
    case.mount(&["-t", "tmpfs", "-o", "size=1m,nr_inodes=64", "disk", &disk]);
    case.mount(&["--bind", &case.folder("disk/state"), &case.folder("state")]);
    case.folder("disk/ballast")
}

fn take_all_space(ballast: &str) -> File {
    let path = format!("{ballast}/large");
    fs::write(&path, vec![1; 2 << 20]).unwrap_err();
    File::options().write(true).open(path).unwrap()
}

fn take_all_inodes(ballast: &str) {
    let make = |number| fs::write(format!("{ballast}/{number}"), "");
    assert!((0..64).try_for_each(make).is_err());
}

fn running_container_is_unharmed(case: &Case) {
    let ballast = small_state_root(case);
    let bundle = case.shell(&format!("trap 'exit 7' TERM; {IDLE}"));
    let container = bundle.set("/linux/resources/cpu/quota", 90_000).start();
    let quota = if cgroups::is_unified() {
        "cpu.max"
    } else {
        "cpu.cfs_quota_us"
    };
    let limit = || cgroups::setting(container.pid, quota);
    let files = || names_in(&format!("{}/{}", case.state_root(), container.id));
    let before = (limit(), files());
    let update = ["update", "--cpu-quota", "80000"];

    take_all_space(&ballast);
    container.apply(&update).fails_naming(NO_SPACE);
    assert_eq!((limit(), files()), before);
    take_all_inodes(&ballast);
    container.apply(&update).fails_naming(NO_SPACE);
    assert_eq!((limit(), files()), before);

    case.shell("true").run().fails_naming(NO_SPACE);
    container.apply(&["pause"]).succeeds();
    container.assert_status("paused");
    container.apply(&["resume"]).succeeds();
    assert_eq!(container.exec("echo alive").succeeds(), "alive\n");
    container.kill("TERM").succeeds();
    assert_eq!(container.exit_code(), 7);
    container.apply(&["delete"]).succeeds();
}

/// Saving a paused guest has the guest freeze its container, which only a file can tell `resume`.
fn guest_is_never_frozen_without_a_record_of_it(case: &Case) {
    let ballast = small_state_root(case);
    let mut container = case.shell("echo ready; exec cat").start();
    container.apply(&["pause"]).succeeds();
    take_all_inodes(&ballast);
    let save = ["checkpoint", "--image-path", &case.path("image")];
    container.apply(&save).fails_naming(NO_SPACE);
    container.apply(&["resume"]).succeeds();
    container.stdio.send("alive\n");
    container.stdio.wait_for("alive\n");
}

fn create_fails_cleanly_wherever_the_space_ends(case: &Case) {
    let ballast = small_state_root(case);
    let bundle = case.shell("true");
    let free_until_it_runs = |free_one: &dyn Fn(u64)| {
        for freed in 0.. {
            let outcome = bundle.command(&["run"]).finish();
            if outcome.code == 0 {
                assert!(freed > 2, "it ran with hardly any space");
                break;
            }
            assert!(outcome.stderr.contains(&case.state_root()), "{outcome:?}");
            outcome.fails_naming(NO_SPACE);
            case.assert_nothing_is_left();
            free_one(freed);
        }
    };
    let large = take_all_space(&ballast);
    free_until_it_runs(&|freed| large.set_len((1 << 20) - (freed + 1) * PAGE).unwrap());
    large.set_len(0).unwrap();
    take_all_inodes(&ballast);
    free_until_it_runs(&|freed| fs::remove_file(format!("{ballast}/{freed}")).unwrap());
}
