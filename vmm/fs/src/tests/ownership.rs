//! Owners, groups and the set-id bits.

use std::os::unix::fs::MetadataExt;

use fuse_backend_rs::abi::fuse_abi::{SetattrValid, WRITE_KILL_PRIV};
use rustix::io::Errno;

use super::rig::{Host, ROOT};

fn owner_and_mode(host: &Host, path: &str) -> (u32, u32, u32) {
    let stat = host.stat(path);
    (stat.uid(), stat.gid(), stat.mode() & 0o7777)
}

#[test]
fn new_files_belong_to_the_caller_and_have_the_exact_mode() {
    let host = Host::new();
    let mut guest = host.guest();
    guest.caller = (1000, 2000);
    guest.create(ROOT, "file", 0o6777).unwrap();
    guest.mkdir(ROOT, "directory", 0o1777).unwrap();
    guest.mknod(ROOT, "fifo", libc::S_IFIFO | 0o666, 0).unwrap();
    guest.symlink(ROOT, "link", "file").unwrap();
    for (name, mode) in [
        ("file", 0o6777),
        ("directory", 0o1777),
        ("fifo", 0o666),
        ("link", 0o777),
    ] {
        assert_eq!(owner_and_mode(&host, name), (1000, 2000, mode), "{name}");
    }
}

#[test]
fn a_supplementary_member_creates_in_a_setgid_directory() {
    let host = Host::new();
    let mut guest = host.guest();
    guest.caller = (1, 50);
    let team = guest.mkdir(ROOT, "team", 0o2770).unwrap();
    guest.caller = (1000, 1000);
    guest.create(team, "file", 0o660).unwrap();
    guest.mkdir(team, "directory", 0o770).unwrap();
    assert_eq!(owner_and_mode(&host, "team/file"), (1000, 50, 0o660));
    assert_eq!(owner_and_mode(&host, "team/directory"), (1000, 50, 0o2770));
}

#[test]
fn a_file_that_cannot_be_given_to_its_creator_is_removed() {
    let host = Host::new();
    let mut guest = host.guest();
    guest.caller = (u32::MAX, 0);
    assert_eq!(guest.create(ROOT, "file", 0o4755), Err(Errno::INVAL));
    assert_eq!(guest.mkdir(ROOT, "directory", 0o755), Err(Errno::INVAL));
    assert_eq!(host.path("").read_dir().unwrap().count(), 0);
}

#[test]
fn set_id_bits_go_on_unprivileged_changes_and_on_chown() {
    let host = Host::new();
    let guest = host.guest();
    let file = guest.create(ROOT, "program", 0o6755).unwrap();
    guest.write(file, 0, b"by root").unwrap();
    assert_eq!(owner_and_mode(&host, "program").2, 0o6755);

    let set = |valid| guest.set(file.node, valid, |new| new.uid = 7).unwrap();
    let changes: [&dyn Fn(); 4] = [
        &|| {
            assert_eq!(
                guest.write_with(file, b"x", |write| write.fuse_flags = WRITE_KILL_PRIV),
                Ok(1)
            )
        },
        &|| set(SetattrValid::SIZE | SetattrValid::KILL_SUIDGID),
        &|| set(SetattrValid::empty()),
        &|| set(SetattrValid::UID),
    ];
    for change in changes {
        guest
            .set(file.node, SetattrValid::MODE, |new| new.mode = 0o6755)
            .unwrap();
        change();
        assert_eq!(owner_and_mode(&host, "program").2, 0o755);
    }
    assert_eq!(owner_and_mode(&host, "program"), (7, 0, 0o755));
}
