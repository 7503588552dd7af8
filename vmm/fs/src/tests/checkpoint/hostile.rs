//! States that no sound server would write, with correct checksums.

use std::ffi::CString;

use libc::{S_IFCHR, S_IFDIR, S_IFIFO, S_IFLNK, S_IFREG};
use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::mount::MountFlags;

use super::refusal;
use crate::state::{Listed, Record, SavedFile, SavedHandle, SavedNode, SavedView, Writer};
use crate::tests::rig::{Host, ROOT};

fn start(last_node: u64, retries: usize) -> Record {
    Record::Start {
        last_node,
        last_handle: 100,
        root_number: 1,
        retries: vec![1; retries],
    }
}

fn encode(records: impl IntoIterator<Item = Record>) -> Vec<u8> {
    let mut state = Vec::new();
    let mut out = Writer::new(&mut state).unwrap();
    for record in records {
        let data = if matches!(record, Record::Data(_)) {
            "data"
        } else {
            ""
        };
        out.put_with(&record, data.as_bytes()).unwrap();
    }
    state
}

/// Each node is its id, parent (0 for none), name and kind.
fn state(nodes: &[(u64, u64, &str, u32)], rest: impl IntoIterator<Item = Record>) -> Vec<u8> {
    let nodes = nodes.iter().map(|&(id, parent, name, kind)| SavedNode {
        id,
        location: (parent != 0).then(|| (parent, CString::new(name).unwrap())),
        kind,
        number: id,
        lookups: 1,
        is_mount_root: false,
        is_submount: false,
        stands_for_one_link: false,
        view: SavedView::default(),
    });
    let first = [start(5000, 0), Record::Nodes(nodes.collect()), Record::Done];
    encode(first.into_iter().chain(rest).chain([Record::Done]))
}

fn handle(id: u64, node: u64, flags: OFlags) -> Record {
    Record::Handle(SavedHandle {
        id,
        node,
        flags: flags.bits(),
        listing_from: None,
    })
}

fn moved(node: u64, path: &[&str]) -> Record {
    let path = path
        .iter()
        .map(|&name| CString::new(name).unwrap())
        .collect();
    Record::Moved {
        node,
        path,
        is_open: true,
    }
}

fn unnamed(node: u64, home: Option<u64>, size: u64) -> Record {
    Record::Unnamed(SavedFile {
        node,
        home,
        size,
        ..SavedFile::default()
    })
}

#[test]
fn bad_names_are_refused_everywhere() {
    let host = Host::new();
    for name in ["", ".", "..", "../outside", "/", &"x".repeat(256)] {
        let mut states = vec![
            state(&[(2, ROOT, name, S_IFDIR)], []),
            state(&[(2, 0, "", S_IFDIR)], [moved(2, &[name, "x"])]),
        ];
        if !matches!(name, "." | "..") {
            let open = SavedHandle {
                node: ROOT,
                listing_from: Some(0),
                ..SavedHandle::default()
            };
            let entry = Listed {
                name: CString::new(name).unwrap(),
                next: 1,
            };
            states.push(state(
                &[],
                [Record::Handle(open), Record::Entries(vec![entry])],
            ));
        }
        for state in states {
            assert!(refusal(&host, &state).contains("a name is not"), "{name}");
        }
    }
}

#[test]
fn impossible_tables_are_refused() {
    let host = Host::new();
    host.write("a", "");
    let (file, adrift) = ([(2, ROOT, "a", S_IFREG)], [(2, 0, "", S_IFREG)]);
    let many: Vec<_> = (2..2000).map(|id| (id, ROOT, "a", S_IFREG)).collect();
    let read = |id, node| handle(id, node, OFlags::RDONLY);
    let too_long = [&encode([])[..], &u32::MAX.to_le_bytes()].concat();
    let cases = [
        ("follow", state(&[(2, 2, "a", S_IFDIR)], [])),
        (
            "follow",
            state(&[(2, 3, "a", S_IFDIR), (3, 2, "b", S_IFDIR)], []),
        ),
        (
            "follow",
            state(&[(2, ROOT, "a", S_IFLNK), (3, 2, "b", S_IFREG)], []),
        ),
        ("repeated", state(&[file[0]; 2], [])),
        ("repeated", state(&[(ROOT, 0, "", S_IFDIR)], [])),
        ("out of range", state(&[(5001, ROOT, "a", S_IFREG)], [])),
        ("no known kind", state(&[(2, ROOT, "a", 0)], [])),
        ("too many inodes", state(&many, [])),
        ("counter", encode([start(u64::MAX, 0)])),
        ("counter", encode([start(1, 5000)])),
        ("too long", too_long),
        ("out of order", encode([Record::Done])),
        ("out of order", state(&[], [Record::Data(0)])),
        ("a handle", state(&file, [read(1, 3)])),
        ("a handle", state(&file, [read(101, 2)])),
        ("a handle", state(&file, [read(1, 2), read(1, 2)])),
        (
            "Too many open files",
            state(&file, (1..99).map(|id| read(id, 2))),
        ),
        ("two files", state(&[], [moved(ROOT, &["a"])])),
        ("two files", state(&[], [unnamed(ROOT, None, 0)])),
        ("two files", state(&file, [unnamed(2, None, 0)])),
        (
            "beyond the end",
            state(&adrift, [unnamed(2, None, 9), Record::Data(u64::MAX)]),
        ),
        (
            "Invalid argument",
            state(&adrift, [unnamed(2, None, u64::MAX)]),
        ),
    ];
    for (expected, state) in cases {
        let refusal = refusal(&host, &state);
        assert!(refusal.contains(expected), "{expected}: {refusal}");
    }
}

#[test]
fn no_link_is_followed_and_no_device_fifo_or_procfs_file_is_opened() {
    let host = Host::new();
    host.write("../outside/secret", "");
    host.shell("ln -s ../outside out; ln -s ../outside/secret link; mkfifo fifo; mknod null c 1 3");
    host.mount("proc", "proc", "");
    let refuse = |nodes: &[_]| refusal(&host, &state(nodes, [handle(1, 2, OFlags::RDONLY)]));
    for (name, kind) in [("link", S_IFLNK), ("fifo", S_IFIFO), ("null", S_IFCHR)] {
        assert!(refuse(&[(2, ROOT, name, kind)]).contains("not permitted"));
        assert!(refuse(&[(2, ROOT, name, S_IFREG)]).contains("another kind"));
    }
    assert!(refuse(&[(3, ROOT, "out", S_IFDIR), (2, 3, "secret", S_IFREG)]).contains("missing"));
    assert!(refuse(&[(3, ROOT, "proc", S_IFDIR), (2, 3, "uptime", S_IFREG)]).contains("denied"));
    let nodes = [(2, 0, "", S_IFREG), (3, ROOT, "out", S_IFLNK)];
    assert!(refusal(&host, &state(&nodes, [moved(2, &["out", "secret"])])).contains("missing"));
    assert!(refusal(&host, &state(&nodes, [unnamed(2, Some(3), 0)])).contains("Not a directory"));
}

#[test]
fn open_flags_are_filtered_and_read_only_mounts_respected() {
    let host = Host::new();
    host.write("rw/file", "kept");
    host.bind("rw", "ro", MountFlags::RDONLY);
    let nodes = |mount| {
        [
            (2, ROOT, mount, S_IFDIR),
            (3, 2, "file", S_IFREG),
            (4, 0, "", S_IFREG),
        ]
    };
    let truncating = || [handle(1, 3, OFlags::RDWR | OFlags::TRUNC)];
    host.restore(&state(&nodes("rw"), truncating())).unwrap();
    assert_eq!(host.read("rw/file"), "kept");
    let removed = [
        unnamed(4, Some(2), 0),
        Record::Done,
        handle(1, 4, OFlags::RDWR),
    ];
    for state in [
        state(&nodes("ro"), truncating()),
        state(&nodes("ro"), removed),
    ] {
        assert!(refusal(&host, &state).contains("Read-only file system"));
    }
}

#[test]
fn a_directory_cannot_be_moved_below_itself() {
    let host = Host::new();
    host.shell("mkdir -p a/b/c");
    let nodes = [(2, 0, "", S_IFDIR), (3, 2, "b", S_IFDIR)];
    let twice = state(&nodes, [moved(2, &["a"]), moved(2, &["a", "b", "c"])]);
    assert!(refusal(&host, &twice).contains("two files"));
    let guest = host
        .restore(&state(&nodes, [moved(2, &["a", "b", "c"])]))
        .unwrap();
    assert_eq!(guest.size(3), Err(Errno::STALE));
    assert_eq!(guest.walk("a/b/c"), 2);
}
