//! Two guests on one folder.

use fuse_backend_rs::abi::fuse_abi::LK_FLOCK;
use libc::{F_RDLCK, F_UNLCK, F_WRLCK};
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::rig::{Guest, Host, Open, TIGHT};

fn open(guest: &Guest, name: &str, flags: OFlags) -> Open {
    guest.open(guest.walk(name), flags).unwrap()
}

#[test]
fn ranges_outlast_the_handle_that_took_them_but_not_the_last() {
    let host = Host::new();
    host.write("file", "");
    let (guest, rival) = (host.guest(), host.guest());
    let theirs = open(&rival, "file", OFlags::RDWR);
    let is_free = |byte| {
        let taken = rival.lock(theirs, F_WRLCK, (byte, byte), 0);
        rival.lock(theirs, F_UNLCK, (byte, byte), 0).unwrap();
        taken.is_ok()
    };
    let reader = open(&guest, "file", OFlags::RDONLY);
    assert_eq!(guest.lock(reader, F_WRLCK, (0, 0), 0), Err(Errno::BADF));
    guest.lock(reader, F_RDLCK, (0, 2), 0).unwrap();
    let writer = open(&guest, "file", OFlags::WRONLY);
    guest.lock(writer, F_WRLCK, (2, 4), 0).unwrap();
    guest.lock(writer, F_UNLCK, (1, 1), 0).unwrap();
    guest.close(writer).unwrap();
    assert_eq!(
        [0, 1, 2, 4, 5].map(is_free),
        [false, true, false, false, true]
    );
    guest.close(reader).unwrap();
    assert_eq!([0, 2].map(is_free), [true, true]);
}

#[test]
fn a_guest_can_hold_only_so_many() {
    let host = Host::new();
    let guest = host.guest();
    let [a, b, c] = ["a", "b", "c"].map(|name| {
        host.write(name, "");
        open(&guest, name, OFlags::RDWR)
    });
    guest.lock(a, F_WRLCK, (0, 9), 0).unwrap();
    for at in (1..TIGHT.locked_ranges as u64).map(|index| index * 2) {
        guest.lock(b, F_WRLCK, (at, at), 0).unwrap();
    }
    assert_eq!(guest.lock(b, F_WRLCK, (99, 99), 0), Err(Errno::NFILE));
    assert_eq!(guest.lock(a, F_UNLCK, (5, 5), 0), Err(Errno::NFILE));
    guest.lock(b, F_UNLCK, (0, 99), 0).unwrap();
    assert_eq!(guest.lock(c, F_WRLCK, (0, 0), 0), Err(Errno::NFILE));
    guest.close(b).unwrap();
    guest.lock(c, F_WRLCK, (0, 0), 0).unwrap();
    for bad in [(9, 0), (0, u64::MAX)] {
        assert_eq!(guest.lock(c, F_WRLCK, bad, 0), Err(Errno::INVAL));
    }
}

/// It must never be replaced. Its guest opened `0/file`, which held "data", for reading and
/// writing, locked bytes 3 to 5 for writing, and took a shared `flock`.
const VERSION_2: &[u8] = include_bytes!("checkpoint/version-2.state");

#[test]
fn version_2_brings_back_locks_and_checks_contents() {
    let host = Host::new();
    host.write("0/file", "date");
    let refusal = || host.restore(VERSION_2).err().unwrap().to_string();
    assert!(refusal().ends_with("its contents have changed since"));
    host.write("0/file", "data");
    let _restored = host.restore(VERSION_2).unwrap();
    assert!(refusal().ends_with("another process has locked it"));

    let rival = host.guest();
    let file = open(&rival, "0/file", OFlags::RDWR);
    assert_eq!(rival.lock(file, F_RDLCK, (5, 6), 0), Err(Errno::AGAIN));
    assert_eq!(rival.lock(file, F_WRLCK, (6, 9), 0), Ok(()));
    assert_eq!(
        rival.lock(file, F_WRLCK, (0, 0), LK_FLOCK),
        Err(Errno::AGAIN)
    );
    assert_eq!(rival.lock(file, F_RDLCK, (0, 0), LK_FLOCK), Ok(()));
}
