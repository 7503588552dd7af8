//! Files that are in use with no name.

use fuse_backend_rs::abi::fuse_abi::SetattrValid;
use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::mount::MountFlags;

use crate::tests::rig::{Host, ROOT};

#[test]
fn a_removed_file_comes_back_sparse_private_and_shared_by_its_handles() {
    const FAR: u64 = 1 << 36;
    let host = Host::new();
    host.shell("head -c 300000 /dev/zero > file; chown 5:6 file; chmod 4750 file");
    let guest = host.guest();
    let node = guest.walk("file");
    let [writer, reader] = [OFlags::WRONLY, OFlags::RDONLY].map(|it| guest.open(node, it).unwrap());
    let data: Vec<u8> = (1..=255).cycle().take(100_000).collect();
    guest.write(writer, FAR, &data).unwrap();
    guest
        .set(node, SetattrValid::SIZE, |it| it.size = 2 * FAR)
        .unwrap();
    guest.unlink(ROOT, "file").unwrap();
    let (before, mut state) = (guest.stat(node).unwrap(), guest.device.save());
    assert!(state.len() < 110_000);

    for _ in 0..2 {
        let copy = host.copy();
        let [one, two] = [(); 2].map(|()| copy.restore(&state).unwrap());
        let now = one.stat(node).unwrap();
        assert_eq!(
            (now.mode, now.uid, now.gid, now.nlink),
            (0o104_750, 5, 6, 0)
        );
        assert_eq!(
            (now.ino, now.size, now.mtimensec),
            (before.ino, 2 * FAR, before.mtimensec)
        );
        assert!(now.blocks < 1000);
        assert_eq!(one.read(reader, FAR, 100_000).unwrap(), data);
        one.write(writer, 0, b"one").unwrap();
        assert_eq!(one.read(reader, 0, 3).unwrap(), b"one");
        assert_eq!(two.read(reader, 0, 3).unwrap(), [0; 3]);
        copy.shell("test -z \"$(ls -A)\"");
        // The guest's kernel allows this only for a file from O_TMPFILE.
        assert_eq!(one.link(node, ROOT, "back"), Ok(node));
        state = two.device.save();
    }
}

#[test]
fn a_file_that_the_host_replaced_keeps_its_old_contents_and_stays_read_only() {
    let host = Host::new();
    host.write("../volume/key", "old");
    host.bind("../volume", "0", MountFlags::RDONLY);
    let mut guest = host.guest();
    let file = guest.open(guest.walk("0/key"), OFlags::RDONLY).unwrap();
    host.shell("cd ../volume; echo new > next; mv next key");
    for _ in 0..2 {
        guest = host.restore(&guest.device.save()).unwrap();
        assert_eq!(guest.read(file, 0, 9).unwrap(), b"old");
        assert_eq!(guest.contents(guest.walk("0/key")).unwrap(), "new\n");
        assert_eq!(
            guest.set(file.node, SetattrValid::SIZE, |_| {}),
            Err(Errno::PERM)
        );
    }
}

#[test]
fn a_removed_file_takes_its_room_on_the_mount_that_it_was_on() {
    let [host, copy] = [(); 2].map(|()| Host::new());
    host.mount("tmpfs", "0", "");
    copy.mount("tmpfs", "0", "size=8k");
    let guest = host.guest();
    let file = guest.create(guest.walk("0"), "file", 0o600).unwrap();
    guest.write(file, 0, &[1; 20_000]).unwrap();
    guest.unlink(guest.walk("0"), "file").unwrap();
    assert!(super::refusal(&copy, &guest.device.save()).contains("still open: No space left"));
}

#[test]
fn a_file_that_lost_one_name_is_found_by_the_one_it_was_opened_by() {
    let host = Host::new();
    let guest = host.guest();
    let file = guest.create(ROOT, "first", 0o600).unwrap();
    guest.link(file.node, ROOT, "second").unwrap();
    guest.unlink(ROOT, "second").unwrap();
    let copy = host.copy();
    let guest = copy.restore(&guest.device.save()).unwrap();
    guest.write(file, 0, b"named").unwrap();
    assert_eq!(copy.read("first"), "named");
}

#[test]
fn a_removed_directory_that_is_open_keeps_its_attributes_and_takes_no_entry() {
    let host = Host::new();
    let mut guest = host.guest();
    let node = guest.mkdir(ROOT, "gone", 0o750).unwrap();
    let open = guest.open(node, OFlags::DIRECTORY).unwrap();
    guest.list(open, 0, false);
    guest.rmdir(ROOT, "gone").unwrap();
    for _ in 0..2 {
        guest = host.restore(&guest.device.save()).unwrap();
        assert_eq!(guest.stat(node).unwrap().mode, 0o40_750);
        assert_eq!(guest.lookup(node, "name"), Err(Errno::STALE));
        assert!(guest.create(node, "name", 0o600).is_err());
    }
    guest.close(open).unwrap();
}
