//! A SIGKILL or a full disk in the middle of a command. `slow_crashes_snapshots` has the long run.

use std::fs;
use std::os::fd::AsFd;
use std::process::Command;
use std::time::{Duration, Instant};

use super::{SNAPSHOT, ask, configure, counter, fork, listed, names, on_overlay, snapshot};
use crate::harness::{
    Case, Container, Dice, Launch, Watched, is_readable_within, names_in, read, wait_until,
};

cases![
    a_few_seeded_kills_leave_the_old_state_or_the_new,
    full_disk_leaves_the_old_state,
    sandbox_that_is_killed_in_a_rollback_leaves_a_whole_root,
];

/// Memory, the root and the disk each get the word.
const SET: &str =
    "echo $word >/scratch/note; mkdir -p /many; for i in $(seq 20); do echo $word >/many/$i; done";
const GET: &str = "(echo $word; cat /scratch/note /many/*) | uniq -c | xargs";

fn set(container: &mut Container, word: &str) {
    ask(container, &format!("word={word}; {SET}"));
}

/// The word that all three have.
#[track_caller]
fn word(container: &mut Container) -> String {
    let said = ask(container, GET);
    let line = said.lines().next().unwrap();
    let word = line.strip_prefix("22 ").filter(|it| !it.contains(' '));
    word.unwrap_or_else(|| panic!("a mixture: {said}")).into()
}

fn a_few_seeded_kills_leave_the_old_state_or_the_new(case: &Case) {
    kill_commands(case, 1);
}

/// Each command is killed this many times while it runs, at moments spread over its usual time.
pub(super) fn kill_commands(case: &Case, kills: u32) {
    configure(case, "");
    let bundle = || on_overlay(case, counter(case)).set("/annotations/io.runtier.vm.disk", "8");
    let (mut container, mut dice) = (bundle().start(), Dice::new(0));
    let (id, forked) = (container.id.clone(), bundle().set(SNAPSHOT, "base"));
    set(&mut container, "saved");
    snapshot(case, "create", &container, "base").succeeds();
    case.runtime(&["snapshot", "export", "base", "base.tar"])
        .succeeds();
    let import = ["snapshot", "import", "base.tar", "new"];
    forked.save();
    let commands: [&[&str]; 8] = [
        &["suspend", &id],
        &["wake", &id],
        &["snapshot", "create", &id, "new"],
        &["snapshot", "rollback", &id, "base"],
        &["snapshot", "delete", "new"],
        &["snapshot", "export", "base", "out/new.tar"],
        &import,
        &["create", "--bundle", &forked.folder, &forked.id],
    ];
    for command in commands {
        let verb = command[usize::from(command[0] == "snapshot")];
        let (mut usual, mut hits, mut rounds) = (None, 0, 0);
        while hits < kills {
            rounds += 1;
            assert!(
                rounds < 4 * kills + 10,
                "only {hits} signals came in time for {verb}"
            );
            set(&mut container, "present");
            case.folder("out");
            match verb {
                "wake" => drop(container.apply(&["suspend"]).succeeds()),
                "delete" => drop(case.runtime(&import).succeeds()),
                _ => {}
            }
            let moment = (hits * 1000 + dice.below(1000)) / kills;
            eprintln!("# seed {}: {verb} at {moment} thousandths", Dice::seed());
            let delay = usual.map(|usual: Duration| usual * moment / 1000);
            let took = run_for(case.command(command), delay);
            hits += u32::from(took.is_none());
            usual = took.or(usual);
            // The supervisor may still be at it, and would stop the guest in the middle of an answer.
            if verb == "suspend" {
                container.apply(&["suspend"]).succeeds();
            }

            match (verb, word(&mut container).as_str()) {
                ("rollback", "saved") => {}
                ("rollback", "present") if took.is_none() => {}
                (_, word) => assert!(verb != "rollback" && word == "present", "{word}"),
            }
            if verb == "create" && command[0] == verb {
                case.runtime(&["delete", "--force", &forked.id]).succeeds();
                // As an engine does, which makes a new root for the next attempt.
                let _ = rustix::fs::removexattr(
                    forked.spec["root"]["path"].as_str().unwrap(),
                    "trusted.runtier.fork",
                );
            }
            let written = names_in(&case.path("out"));
            if !written.is_empty() {
                assert_eq!(written, ["new.tar"]);
                case.runtime(&["snapshot", "import", "out/new.tar", "new"])
                    .succeeds();
                fs::remove_dir_all(case.path("out")).unwrap();
            }
            assert!(listed(case).iter().all(|it| it["problem"].is_null()));
            if names(case) != ["base"] {
                snapshot(case, "rollback", &container, "new").succeeds();
                let expected = if verb == "create" { "present" } else { "saved" };
                assert_eq!(word(&mut container), expected);
                case.runtime(&["snapshot", "delete", "new"]).succeeds();
            }
        }
        println!(
            "{}: {hits} kills in {rounds} rounds",
            command[..2].join(" ").replace(&id, "")
        );
    }
    assert_eq!(word(&mut fork(forked, "base")), "saved");
    // That removes what the killed commands have left.
    case.runtime(&["snapshot", "delete", "base"]).succeeds();
    assert_eq!(names_in(&case.path("snapshots")), [""; 0]);
}

fn sandbox_that_is_killed_in_a_rollback_leaves_a_whole_root(case: &Case) {
    configure(case, "");
    let bundle = on_overlay(case, counter(case));
    let root = bundle.spec["root"]["path"].as_str().unwrap().to_owned();
    let container = bundle.start();
    let files: Vec<_> = (0..300).map(|it| format!("{root}/etc/{it}")).collect();
    let write = |word| files.iter().for_each(|it| fs::write(it, word).unwrap());
    write("saved");
    snapshot(case, "create", &container, "base").succeeds();
    write("present");
    let top = names_in(&root);

    let rollback = ["snapshot", "rollback", &container.id, "base"];
    let rollback = case.command(&rollback).launch();
    // The first of them to be restored. The new guest takes far longer to answer than this to notice.
    wait_until("the root changes", || {
        fs::read(&files[0]).is_ok_and(|it| it == b"saved")
    });
    Watched::open(container.pid).unwrap().kill();
    rollback.finish().fails_naming(&["supervisor"]);
    drop(container);
    assert_eq!(names_in(&root), top);
    assert!(files.iter().all(|it| read(it) == "present"));
}

/// How long it took, or `None` if it was killed.
fn run_for(mut command: Command, limit: Option<Duration>) -> Option<Duration> {
    let (process, begun) = (command.launch(), Instant::now());
    if let Some((watched, limit)) = process.watch().zip(limit)
        && !is_readable_within(watched.as_fd(), limit)
    {
        watched.kill();
    }
    match process.exit_code() {
        137 => None,
        0 => Some(begun.elapsed()),
        _ => panic!("{}", process.stderr.so_far()),
    }
}

/// Mounts an ext4 file system of `mib` on the folder.
fn small_disk(case: &Case, folder: &str, mib: u64) {
    let image = case.file(&format!("{}.img", folder.replace('/', "-")), "");
    let file = fs::File::options().write(true).open(&image).unwrap();
    file.set_len(mib << 20).unwrap();
    Command::new("mkfs.ext4")
        .args(["-qm0", &image])
        .finish()
        .succeeds();
    case.mount(&["-o", "loop", &image, &case.folder(folder)]);
}

/// Leaves `kib` free.
fn fill(case: &Case, folder: &str, kib: u64) {
    let path = case.path(&format!("{folder}/ballast"));
    let _ = fs::remove_file(&path);
    let free = rustix::fs::statvfs(case.path(folder)).unwrap();
    let size = (free.f_bavail * free.f_frsize).saturating_sub(kib << 10);
    let file = fs::File::create(path).unwrap();
    let _ = rustix::fs::fallocate(file, rustix::fs::FallocateFlags::empty(), 0, size.max(1));
}

fn full_disk_leaves_the_old_state(case: &Case) {
    configure(case, "max_snapshot_mib = 1000");
    small_disk(case, "disks", 200);
    small_disk(case, "snapshots", 200);
    small_disk(case, "own", 16);
    let bundle = counter(case).set("/annotations/io.runtier.vm.disk", "8");
    case.busybox(&["cp", "-a", &bundle.in_root(""), "own/root"]);
    let mut container = bundle.set("/root/path", case.path("own/root")).start();
    set(&mut container, "saved");
    ask(&mut container, "yes | head -c 2000000 >/large");
    snapshot(case, "create", &container, "base").succeeds();
    ask(&mut container, "rm /large");
    set(&mut container, "present");
    case.runtime(&["snapshot", "export", "base", "base.tar"])
        .succeeds();

    for kib in [0, 512, 4096] {
        ["disks", "snapshots"]
            .iter()
            .for_each(|it| fill(case, it, kib));
        let outcomes = [
            container.apply(&["suspend"]),
            snapshot(case, "create", &container, "new"),
            case.runtime(&["snapshot", "import", "base.tar", "new"]),
            case.runtime(&["snapshot", "export", "base", "disks/new.tar"]),
        ];
        outcomes
            .into_iter()
            .for_each(|it| it.fails_naming(&["no space", "free space"]));
        assert_eq!(
            names_in(&case.path("snapshots")),
            ["ballast", "base@local", "lost+found"]
        );
        assert_eq!(names_in(&case.path("disks")), ["ballast", "lost+found"]);
        assert_eq!(word(&mut container), "present");
    }
    for (folder, kib) in [("disks", 0), ("own", 0), ("own", 1024)] {
        fill(case, folder, kib);
        snapshot(case, "rollback", &container, "base").fails_naming(&["no space"]);
        fs::remove_file(case.path(&format!("{folder}/ballast"))).unwrap();
        assert_eq!(word(&mut container), "present");
        assert_eq!(
            ask(
                &mut container,
                "ls -A / | grep -v '^[a-z]*$'; ls /large 2>&-"
            )
            .lines()
            .count(),
            1
        );
    }
    snapshot(case, "rollback", &container, "base").succeeds();
    assert_eq!(word(&mut container), "saved");
}
