//! The released format, and accidents to it.

use std::os::unix::fs::MetadataExt;

use rustix::fs::OFlags;

use super::refusal;
use crate::tests::rig::{Host, Open, ROOT, TIGHT};

/// It has every kind of record, and must never be replaced. Its guest looked up `0`, then in that
/// `log`, `there`, `link` and `tmp`; opened the three files and listed `0`; and removed `tmp`.
/// The host renamed `there` to `here`.
const VERSION_1: &[u8] = include_bytes!("version-1.state");

fn host() -> Host {
    let host = Host::new();
    host.shell("mkdir 0; cd 0; printf 1 > log; printf moved > here; ln -s log link");
    host
}

#[test]
fn version_1_is_read() {
    let host = host();
    let guest = host.restore(VERSION_1).unwrap();
    let [log, moved, removed, directory] =
        [(3, 1), (4, 2), (6, 3), (2, 4)].map(|(node, handle)| Open {
            node,
            handle,
            options: 0,
        });
    assert_eq!(
        ["0/log", "0/here", "0/link"].map(|path| guest.walk(path)),
        [3, 4, 5]
    );
    assert_eq!(guest.stat(log.node).unwrap().ino, 2);
    let append = OFlags::APPEND.bits();
    guest.write_with(log, b"2", |it| it.flags = append).unwrap();
    assert_eq!(host.read("0/log"), "12");
    assert_eq!(guest.read(moved, 0, 9).unwrap(), b"moved");
    assert_eq!(guest.read(removed, 0, 9).unwrap(), b"scratch");
    let attributes = guest.stat(removed.node).unwrap();
    assert_eq!(
        (attributes.mode, attributes.uid, attributes.gid),
        (0o100_640, 5, 6)
    );
    let rest = guest
        .list(directory, 1, false)
        .into_iter()
        .map(|it| it.name);
    assert_eq!(rest.collect::<Vec<_>>(), ["..", "here", "link", "log"]);
    assert_eq!(guest.mkdir(ROOT, "next", 0o755), Ok(7));
}

#[test]
fn a_newer_version_is_refused_by_name() {
    let mut state = VERSION_1.to_vec();
    state[4] = 99;
    assert!(refusal(&host(), &state).ends_with("the newer format 99; this runtier reads up to 2"));
}

#[test]
fn every_truncation_and_every_damaged_byte_is_refused() {
    let host = host();
    for at in 0..VERSION_1.len() {
        assert!(refusal(&host, &VERSION_1[..at]).ends_with("is truncated"));
        let mut state = VERSION_1.to_vec();
        state[at] ^= 1 << (at % 8);
        assert!(refusal(&host, &state).starts_with("the file server's state "));
    }
    assert_eq!((host.open_descriptors(), host.stat("0/log").size()), (0, 1));
}

#[test]
fn what_follows_the_state_is_left_unread() {
    let state = [VERSION_1, b"rest"].concat();
    let mut input = &state[..];
    host().server(TIGHT).restored(&mut input).unwrap();
    assert_eq!(input, b"rest");
}
