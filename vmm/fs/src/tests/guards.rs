//! Well-formed requests that no honest kernel would send.

use std::os::unix::fs::MetadataExt;

use fuse_backend_rs::abi::fuse_abi::{Opcode, SetattrValid};
use rustix::fs::{CWD, FileType, Mode, OFlags, XattrFlags, makedev, mknodat};
use rustix::io::Errno;

use super::rig::{Host, Open, ROOT, TIGHT, terminated};

#[test]
fn every_operation_refuses_every_bad_name() {
    let host = Host::new();
    let guest = host.guest();
    host.write("../secret", "outside");
    host.write("sub/file", "");
    host.write("good", "");
    let good = guest.walk("good");
    let (absolute, long) = (host.path("../secret"), "x".repeat(256));
    for name in [
        "",
        ".",
        "..",
        "../secret",
        "sub/file",
        "sub/",
        absolute.to_str().unwrap(),
        &long,
    ] {
        let errors = [
            guest.lookup(ROOT, name).err(),
            guest.create(ROOT, name, 0o644).err(),
            guest.mkdir(ROOT, name, 0o755).err(),
            guest.mknod(ROOT, name, libc::S_IFIFO, 0).err(),
            guest.symlink(ROOT, name, "target").err(),
            guest.link(good, ROOT, name).err(),
            guest.unlink(ROOT, name).err(),
            guest.rmdir(ROOT, name).err(),
            guest.rename((ROOT, name), (ROOT, "good"), 0).err(),
            guest.rename((ROOT, "good"), (ROOT, name), 0).err(),
        ];
        let expected = if name == long {
            Errno::NAMETOOLONG
        } else {
            Errno::INVAL
        };
        assert_eq!(errors, [Some(expected); 10], "{name}");
    }
    assert_eq!(host.read("../secret"), "outside");
}

#[test]
fn symbolic_links_are_never_followed() {
    let host = Host::new();
    let guest = host.guest();
    host.write("../outside/secret", "outside");
    let before = host.stat("../outside/secret");
    let to_directory = guest.symlink(ROOT, "directory", "../outside").unwrap();
    assert_eq!(guest.lookup(to_directory, "secret"), Err(Errno::NOTDIR));
    assert_eq!(guest.create(to_directory, "new", 0o644), Err(Errno::NOTDIR));
    assert_eq!(
        guest.open(to_directory, OFlags::DIRECTORY),
        Err(Errno::PERM)
    );

    let link = guest.symlink(ROOT, "link", "../outside/secret").unwrap();
    assert_eq!(guest.open(link, OFlags::RDWR), Err(Errno::PERM));
    assert_eq!(guest.create(ROOT, "link", 0o644), Err(Errno::STALE));
    assert_eq!(
        guest.set(link, SetattrValid::SIZE, |_| {}),
        Err(Errno::PERM)
    );
    assert_eq!(
        guest.set(link, SetattrValid::MODE, |_| {}),
        Err(Errno::OPNOTSUPP)
    );
    assert_eq!(guest.set_xattr(link, "user.a", b"b"), Err(Errno::PERM));
    guest
        .set(link, SetattrValid::UID | SetattrValid::MTIME, |new| {
            (new.uid, new.mtime) = (7, 1000)
        })
        .unwrap();
    assert_eq!(
        (host.stat("link").uid(), host.stat("link").mtime()),
        (7, 1000)
    );
    guest.link(link, ROOT, "hard").unwrap();
    assert!(host.stat("hard").is_symlink());

    let after = host.stat("../outside/secret");
    assert_eq!(
        (after.ctime(), after.ctime_nsec()),
        (before.ctime(), before.ctime_nsec())
    );
    assert_eq!((after.uid(), after.nlink(), after.size()), (0, 1, 7));
}

#[test]
fn devices_fifos_and_sockets_are_never_opened() {
    let host = Host::new();
    let guest = host.guest();
    for (name, kind) in [
        ("null", FileType::CharacterDevice),
        ("fifo", FileType::Fifo),
        ("socket", FileType::Socket),
    ] {
        mknodat(CWD, host.path(name), kind, Mode::RWXU, makedev(1, 3)).unwrap();
        let node = guest.walk(name);
        for flags in [OFlags::RDONLY, OFlags::WRONLY, OFlags::DIRECTORY] {
            assert_eq!(guest.open(node, flags), Err(Errno::PERM), "{name}");
        }
        assert_eq!(guest.create(ROOT, name, 0o644), Err(Errno::STALE));
        assert_eq!(
            guest.set(node, SetattrValid::SIZE, |_| {}),
            Err(Errno::PERM)
        );
        assert_eq!(guest.xattr(node, "user.a", 10), Err(Errno::NODATA));
    }
    assert_eq!(
        guest.link(guest.walk("null"), ROOT, "copy"),
        Err(Errno::PERM)
    );
}

#[test]
fn a_fifo_swapped_in_for_a_known_file_is_not_opened() {
    let host = Host::new();
    let guest = host.guest();
    host.write("file", "");
    let file = guest.walk("file");
    std::fs::remove_file(host.path("file")).unwrap();
    mknodat(CWD, host.path("file"), FileType::Fifo, Mode::RWXU, 0).unwrap();
    for _try in 0..2 {
        assert_eq!(guest.open(file, OFlags::RDONLY), Err(Errno::STALE));
    }
}

#[test]
fn the_only_device_that_can_be_made_is_a_whiteout() {
    let host = Host::new();
    let guest = host.guest();
    for (kind, device) in [
        (libc::S_IFCHR, 0x103),
        (libc::S_IFBLK, 0x700),
        (libc::S_IFBLK, 0),
    ] {
        assert_eq!(guest.mknod(ROOT, "device", kind, device), Err(Errno::PERM));
    }
    assert_eq!(
        guest.mknod(ROOT, "device", libc::S_IFMT, 0),
        Err(Errno::INVAL)
    );
    let whiteout = guest.mknod(ROOT, "device", libc::S_IFCHR, 0).unwrap();
    assert_eq!(guest.link(whiteout, ROOT, "another"), Ok(whiteout));
}

#[test]
fn files_of_a_procfs_below_the_share_are_not_opened() {
    let host = Host::new();
    host.mount("proc", "proc", "");
    let guest = host.guest();
    assert_eq!(
        guest.contents(guest.walk("proc/version")),
        Err(Errno::ACCESS)
    );
}

#[test]
fn open_flags_are_filtered() {
    let host = Host::new();
    let guest = host.guest();
    host.write("file", "kept");
    let flags = OFlags::TRUNC | OFlags::PATH | OFlags::DIRECT | OFlags::CREATE | OFlags::EXCL;
    let file = guest.open(guest.walk("file"), flags).unwrap();
    assert_eq!(guest.read(file, 1, 100).unwrap(), b"ept");
    assert_eq!(guest.write(file, 0, b"x"), Err(Errno::BADF));
}

#[test]
fn privileged_xattrs_are_hidden_and_refused() {
    let host = Host::new();
    let guest = host.guest();
    host.write("file", "");
    let file = guest.walk("file");
    for name in [
        "user.runtier.other",
        "security.label",
        "security.capability2",
    ] {
        rustix::fs::setxattr(host.path("file"), name, b"host", XattrFlags::empty()).unwrap();
        assert_eq!(guest.xattr(file, name, 100), Err(Errno::NODATA));
        assert_eq!(guest.set_xattr(file, name, b"guest"), Err(Errno::PERM));
        assert_eq!(guest.remove_xattr(file, name), Err(Errno::PERM));
    }
    assert_eq!(guest.xattr_names(file, 1000), Ok(vec![]));
    let other = guest.set_xattr(file, "system.nfs4_acl", b"");
    assert_eq!(other, Err(Errno::OPNOTSUPP));
}

#[test]
fn the_guests_trusted_xattrs_are_not_the_hosts() {
    let (host, name) = (Host::new(), "trusted.overlay.redirect");
    let mut guest = host.guest();
    host.write("file", "");
    let file = guest.walk("file");
    rustix::fs::setxattr(host.path("file"), name, b"host", XattrFlags::empty()).unwrap();
    assert_eq!(guest.xattr(file, name, 100), Err(Errno::NODATA));
    guest.set_xattr(file, name, b"guest").unwrap();
    assert_eq!(guest.xattr(file, name, 100).unwrap(), b"guest");
    assert_eq!(
        guest.xattr_names(file, 100).unwrap(),
        b"trusted.overlay.redirect\0"
    );
    guest.remove_xattr(file, name).unwrap();
    let mut value = [0; 4];
    rustix::fs::getxattr(host.path("file"), name, &mut value).unwrap();
    assert_eq!(&value, b"host");

    guest.set_xattr(file, name, b"guest").unwrap();
    guest.caller = (1, 1);
    assert_eq!(guest.xattr_names(file, 100), Ok(vec![]));
}

#[test]
fn unknown_nodes_and_handles_are_errors() {
    let host = Host::new();
    let guest = host.guest();
    let file = guest.create(ROOT, "file", 0o644).unwrap();
    for node in [0, 999, u64::MAX] {
        assert_eq!(guest.size(node), Err(Errno::STALE));
        assert_eq!(guest.open(node, OFlags::RDONLY), Err(Errno::STALE));
        assert_eq!(
            guest.call(Opcode::Unlink, node, &[&terminated("file")]),
            Err(Errno::STALE)
        );
    }
    for wrong in [
        Open {
            handle: 999,
            ..file
        },
        Open { node: ROOT, ..file },
    ] {
        assert_eq!(guest.read(wrong, 0, 1), Err(Errno::BADF));
        assert_eq!(guest.close(wrong), Err(Errno::BADF));
    }
    guest.forget(ROOT, u64::MAX);
    guest.forget(file.node, u64::MAX);
    assert_eq!(guest.write(file, 0, b"open"), Ok(4));
    guest.close(file).unwrap();
    assert_eq!(guest.close(file), Err(Errno::BADF));
    assert!(guest.stat(ROOT).is_ok());
}

#[test]
fn handles_and_nodes_are_bounded() {
    let host = Host::new();
    let guest = host.guest();
    let open = || guest.open(ROOT, OFlags::DIRECTORY);
    let handles: Vec<_> = (0..TIGHT.handles).map(|_| open().unwrap()).collect();
    assert_eq!(open(), Err(Errno::NFILE));
    assert_eq!(guest.create(ROOT, "refused", 0o644), Err(Errno::NFILE));
    guest.close(handles[0]).unwrap();
    assert!(open().is_ok());

    let deepest = (1..TIGHT.nodes).fold(ROOT, |parent, _| guest.mkdir(parent, "d", 0o755).unwrap());
    assert_eq!(guest.mkdir(ROOT, "refused", 0o755), Err(Errno::NFILE));
    assert!(!host.path("refused").exists());
    guest.forget(deepest, 1);
    assert!(guest.mkdir(ROOT, "accepted", 0o755).is_ok());
}
