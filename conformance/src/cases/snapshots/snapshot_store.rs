//! Listing, bounding, moving and refusing snapshots.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::process::Command;

use rustix::fs::{SeekFrom, seek};

use super::{SNAPSHOT, ask, configure, counter, fork, listed, names, on_overlay, snapshot};
use crate::arch::OTHER_ARCHITECTURE;
use crate::harness::{Case, Launch, names_in, read};

cases![
    bound_refuses_a_new_one_and_drops_none,
    exported_one_forks_from_another_store,
    damaged_or_newer_one_is_refused_by_name,
];

fn bound_refuses_a_new_one_and_drops_none(case: &Case) {
    configure(case, "");
    assert_eq!(names(case), [""; 0]);
    let mut container = on_overlay(case, counter(case)).start();
    // By the start of its ID, and without the state root.
    let short = &container.id[..container.id.len() - 1];
    let mut create = Command::new(case.subject.program());
    create.args([
        "--config",
        &case.path("operator.toml"),
        "snapshot",
        "create",
        short,
        "one",
    ]);
    create.finish().succeeds();
    snapshot(case, "create", &container, "one").fails_naming(&["already"]);
    for name in ["", ".hidden", "a/b", "a b", "a@b", &"n".repeat(300)] {
        snapshot(case, "create", &container, name).fails_naming(&["snapshot"]);
    }
    let one = &listed(case)[0];
    assert_eq!(one["containers"][0], container.id);
    let table = case.runtime(&["snapshot", "list"]).succeeds();
    assert!(table.lines().nth(1).unwrap().starts_with("one "), "{table}");

    let mib = one["diskBytes"].as_u64().unwrap() >> 20;
    configure(case, &format!("max_snapshot_mib = {}", mib * 3 / 2));
    snapshot(case, "create", &container, "two").fails_naming(&["max_snapshot_mib"]);
    assert_eq!(names_in(&case.path("snapshots")), ["one@local"]);
    case.runtime(&["snapshot", "delete", "one"]).succeeds();
    case.runtime(&["snapshot", "delete", "one"])
        .fails_naming(&["none of that name"]);
    snapshot(case, "create", &container, "two").succeeds();
    assert_eq!(names(case), ["two"]);
    assert_eq!(ask(&mut container, ""), "<1>");
}

fn exported_one_forks_from_another_store(case: &Case) {
    configure(case, "");
    let bundle = || on_overlay(case, counter(case)).set("/annotations/io.runtier.vm.disk", "64");
    let mut container = bundle().start();
    ask(&mut container, "echo moved >/note");
    snapshot(case, "create", &container, "one").succeeds();
    drop(container);
    let (file, size) = (
        case.path("one.tar"),
        listed(case)[0]["diskBytes"].as_u64().unwrap(),
    );
    case.runtime(&["snapshot", "export", "one", &file])
        .succeeds();
    let exported = fs::metadata(&file).unwrap();
    assert!(exported.len() < size + (1 << 20) && exported.mode() & 0o077 == 0);

    let import = |more: &[&str]| case.runtime(&[&["snapshot", "import"], more].concat());
    import(&[&file]).fails_naming(&["already"]);
    fs::remove_dir_all(case.path("snapshots")).unwrap();
    let whole = fs::read(&file).unwrap();
    for part in [&whole[..whole.len() / 2], b"", b"not an archive\n"] {
        fs::write(case.path("bad.tar"), part).unwrap();
        import(&["bad.tar"]).fails_naming(&["bad.tar"]);
        assert_eq!(names_in(&case.path("snapshots")), [""; 0]);
    }
    case.busybox(&["sh", "-c", "head -c 100000 one.tar | gzip >bad.tar"]);
    import(&["bad.tar"]).fails_naming(&["decompress"]);
    assert_eq!(import(&[&file, "two"]).succeeds(), "two\n");
    assert!(listed(case)[0]["diskBytes"].as_u64().unwrap() < size + (1 << 20));
    assert_eq!(ask(&mut fork(bundle(), "two"), "cat /note"), "moved\n<2>");

    let again = ["-C", &case.path("snapshots"), "-Scf", &file, "./two@local"];
    Command::new("tar").args(again).finish().succeeds();
    import(&["--tenant", "kubernetes/team", &file, "two"]).succeeds();
    case.runtime(&["snapshot", "delete", "two"])
        .fails_naming(&["--tenant"]);
    (case.runtime(&["snapshot", "delete", "--tenant", "kubernetes/team", "two"])).succeeds();
    assert_eq!(listed(case)[0]["tenant"], "local");
}

fn damaged_or_newer_one_is_refused_by_name(case: &Case) {
    configure(case, "");
    let bundle = || on_overlay(case, counter(case)).set("/annotations/io.runtier.vm.disk", "8");
    let mut container = bundle().start();
    ask(&mut container, "echo saved >/note");
    snapshot(case, "create", &container, "frail").succeeds();
    ask(&mut container, "echo later >/note");
    let (dir, other) = (
        case.path("snapshots/frail@local"),
        bundle().set(SNAPSHOT, "frail"),
    );
    let refused = |words: &str| {
        let export = case.runtime(&["snapshot", "export", "frail", "frail.tar"]);
        for outcome in [
            snapshot(case, "rollback", &container, "frail"),
            other.run(),
            export,
        ] {
            assert!(outcome.stderr.contains("frail"), "{outcome:?}");
            outcome.fails_naming(&[words]);
        }
        assert!(!fs::exists(case.path("frail.tar")).unwrap());
    };
    for name in names_in(&dir) {
        let path = format!("{dir}/{name}");
        let file = File::options().read(true).write(true).open(&path).unwrap();
        let (at, mut byte) = (seek(&file, SeekFrom::Data(0)).unwrap() + 3, [0]);
        file.read_exact_at(&mut byte, at).unwrap();
        file.write_all_at(&[byte[0] ^ 4], at).unwrap();
        refused("damaged");
        file.write_all_at(&byte, at).unwrap();
    }
    fs::rename(format!("{dir}/memory"), case.path("memory")).unwrap();
    refused("damaged: memory");
    fs::rename(case.path("memory"), format!("{dir}/memory")).unwrap();

    let manifest = format!("{dir}/snapshot.json");
    let text = read(&manifest);
    fs::write(
        &manifest,
        text.replacen("\"version\": 1", "\"version\": 2", 1),
    )
    .unwrap();
    refused("format 2, which is newer");
    assert!(
        listed(case)[0]["problem"]
            .as_str()
            .unwrap()
            .contains("newer")
    );
    let write_with_sum = |text: &str| {
        fs::write(&manifest, text).unwrap();
        let sum = case.busybox(&["sha256sum", &manifest]);
        fs::write(format!("{dir}/snapshot.sum"), &sum[..64]).unwrap();
    };
    write_with_sum(&text.replacen(std::env::consts::ARCH, OTHER_ARCHITECTURE, 1));
    refused(OTHER_ARCHITECTURE);
    assert_eq!(ask(&mut container, "cat /note"), "later\n<3>");
    write_with_sum(&text);
    snapshot(case, "rollback", &container, "frail").succeeds();
    assert_eq!(ask(&mut container, "cat /note"), "saved\n<2>");
}
