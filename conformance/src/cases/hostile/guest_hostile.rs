//! What a hostile agent or kernel can try within a moment.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use libc::{EINVAL, ENOTDIR, EPERM, EROFS};

use super::bare_guest::{BareGuest, REPLY_BYTES};
use super::{Neighbour, assert_fatal, order, small, start_under, with_hostile_agent};
use crate::harness::{Bundle, Case, Launch, lines, read};

cases![
    hostile_agent_ends_at_worst_its_own_sandbox,
    raw_file_requests_stay_within_what_is_writable,
];

/// The share has them in the order of their destinations: 0 is the root, 1 is read-only and 2 is writable.
fn with_volumes(case: &Case) -> Bundle<'_> {
    case.file("volumes/secret", "the host's\n");
    case.file("volumes/sealed/file", "sealed\n");
    case.file("volumes/open/file", "");
    symlink("..", case.path("volumes/open/up")).unwrap();
    symlink(case.path("volumes/secret"), case.path("volumes/open/link")).unwrap();
    small(case)
        .set("/root/readonly", true)
        .bind(&case.path("volumes/sealed"), "/fixed", "ro")
        .bind(&case.path("volumes/open"), "/open", "rw")
}

/// Any change to a file, or to a folder's entries, moves its change time.
fn change_times(case: &Case, bundle: &Bundle) -> Vec<(i64, i64)> {
    let volumes = ["", "secret", "sealed", "sealed/file"];
    let paths = volumes.map(|name| case.path(&format!("volumes/{name}")));
    let time = |path| {
        fs::metadata(path)
            .map(|it| (it.ctime(), it.ctime_nsec()))
            .unwrap()
    };
    paths
        .into_iter()
        .chain([bundle.in_root("/bin")])
        .map(time)
        .collect()
}

fn anonymous_kib(pid: i32) -> u64 {
    let status = lines(&read(&format!("/proc/{pid}/status")));
    let found = status
        .iter()
        .find_map(|line| line.strip_prefix("RssAnon: "));
    found.unwrap().trim_end_matches(" kB").parse().unwrap()
}

fn hostile_agent_ends_at_worst_its_own_sandbox(case: &Case) {
    let mut neighbour = Neighbour::start(case);
    let bundle = with_volumes(case);
    let times = change_times(case, &bundle);
    let mut hostile = start_under(&with_hostile_agent(case), &bundle);

    let mount = "mkdir /s && mount -t virtiofs share /s && echo mine >/s/2/file";
    assert_eq!(order(&mut hostile, mount), "");
    for (script, refusal) in [
        ("touch /s/new", "Read-only"),
        ("rm -f /s/0/bin/busybox", "Read-only"),
        (
            "cd /s/1; mount -o remount,rw .; echo mine >file",
            "Read-only",
        ),
        ("chmod 777 /s/1/file", "Read-only"),
        ("mknod /s/2/disk b 8 0", "not permitted"),
        (
            "cat /s/2/link /s/2/up/secret /s/2/../secret",
            "No such file",
        ),
    ] {
        let said = order(&mut hostile, script);
        assert!(
            said.contains(refusal) && !said.contains("host's"),
            "{script}: {said}"
        );
    }
    assert_eq!(read(&case.path("volumes/open/file")), "mine\n");
    assert_eq!(change_times(case, &bundle), times);

    let before = anonymous_kib(hostile.pid);
    assert_eq!(order(&mut hostile, "stray-notices"), "");
    assert_eq!(order(&mut hostile, "oversized-packet"), "");
    assert!(order(&mut hostile, "second-connection").contains("reset"));
    // This answer comes after the notices, so they have all been read.
    let statistics = hostile.apply(&["events", "--stats"]).succeeds();
    assert!(statistics.contains("\"2Jfigure\""), "{statistics:?}");
    let grown = anonymous_kib(hostile.pid).saturating_sub(before);
    assert!(grown < 2048, "the supervisor has grown by {grown} KiB");
    let warnings = hostile.stdio.stderr.so_far();
    assert!(warnings.contains("forged [2Jwarning"), "{warnings:?}");
    neighbour.assert_runs_on();

    assert_fatal(hostile, "oversized-frame", "over the limit of 65536");
    neighbour.assert_runs_on();
}

const LOOKUP: u64 = 1;
const SETATTR: u64 = 4;
const SYMLINK: u64 = 6;
const MKDIR: u64 = 9;
const UNLINK: u64 = 10;
const RENAME: u64 = 12;
const LINK: u64 = 13;
const OPEN: u64 = 14;
const CREATE: u64 = 35;
/// Read and write, with the mode 644.
const NEW_FILE: [u64; 2] = [0o644 << 32 | 2, 0];

fn raw_file_requests_stay_within_what_is_writable(case: &Case) {
    let mut neighbour = Neighbour::start(case);
    let bundle = with_volumes(case);
    let times = change_times(case, &bundle);
    let config = format!(
        "[vm]\ntemplates = false\nkernel = '{}'\n",
        case.path("kernel")
    );
    let config = case.file("config.toml", &config);
    let run = |guest: &BareGuest| {
        fs::write(case.path("kernel"), guest.kernel()).unwrap();
        bundle.command(&["--config", &config, "run"]).finish()
    };

    // The server numbers nodes and handles in turn, and the replies confirm that.
    let [root, sealed, open, sealed_file, up, link, report] = [1, 2, 3, 4, 5, 6, 7];
    let (mut guest, mut expected) = (BareGuest::new(), Vec::new());
    for (parent, name) in [
        (root, "1"),
        (root, "2"),
        (sealed, "file"),
        (open, "up"),
        (open, "link"),
    ] {
        guest.request(LOOKUP, parent, &[], &[name]);
    }
    let made = guest.request(CREATE, open, &NEW_FILE, &["report"]);
    let mut refuses = |errno, opcode, node, fields: &[u64], names: &[&str]| {
        let place = guest.request(opcode, node, fields, names);
        expected.push((
            place,
            errno,
            format!("opcode {opcode} on {node}: {names:?}"),
        ));
    };
    for name in ["..", "../secret", "up/secret", &case.path("volumes/secret")] {
        refuses(EINVAL, LOOKUP, root, &[], &[name]);
        refuses(EINVAL, LOOKUP, open, &[], &[name]);
        refuses(EINVAL, CREATE, open, &NEW_FILE, &[name]);
        refuses(EINVAL, MKDIR, open, &[0o755], &[name]);
        refuses(EINVAL, SYMLINK, open, &[], &[name, "target"]);
        refuses(EINVAL, UNLINK, open, &[], &[name]);
        refuses(EINVAL, LINK, open, &[report], &[name]);
        refuses(EINVAL, RENAME, open, &[open], &[name, "taken"]);
        refuses(EINVAL, RENAME, open, &[open], &["file", name]);
    }
    refuses(ENOTDIR, LOOKUP, up, &[], &["secret"]);
    refuses(EPERM, OPEN, link, &[0], &[]);
    refuses(EROFS, OPEN, sealed_file, &[2], &[]);
    refuses(
        EROFS,
        SETATTR,
        sealed_file,
        &[8, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0],
        &[],
    );
    refuses(EROFS, CREATE, sealed, &NEW_FILE, &["new"]);
    refuses(EROFS, UNLINK, sealed, &[], &["file"]);
    refuses(libc::EXDEV, LINK, open, &[sealed_file], &["writable"]);
    guest.report(report, 1);
    run(&guest).fails_naming(&[crate::arch::END_OF_A_BARE_GUEST]);

    let replies = fs::read(case.path("volumes/open/report")).unwrap();
    let field = |place: usize, offset: usize| {
        i32::from_le_bytes(
            *replies[place * REPLY_BYTES + offset..]
                .first_chunk()
                .unwrap(),
        )
    };
    assert_eq!(u64::try_from(field(made, 16)), Ok(report));
    for (place, errno, request) in expected {
        assert_eq!(field(place, 4), -errno, "{request}");
    }
    assert_eq!(change_times(case, &bundle), times);

    let mut guest = BareGuest::new();
    guest.send_from_outside_memory();
    run(&guest).fails_naming(&["virtio-fs: bad descriptor chain"]);
    neighbour.assert_runs_on();
}
