//! What any file system does.

use std::collections::BTreeSet;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use fuse_backend_rs::abi::fuse_abi::*;
use rustix::fs::OFlags;
use rustix::io::Errno;
use vm_memory::ByteValued;

use super::rig::{Host, ROOT};

#[test]
fn a_megabyte_is_written_and_read_back_in_one_request_each() {
    let host = Host::new();
    let guest = host.guest();
    let data: Vec<u8> = (0..=250).cycle().take(1 << 20).collect();
    let file = guest.create(ROOT, "file", 0o644).unwrap();
    assert_eq!(guest.write(file, 0, &data), Ok(1 << 20));
    assert!(std::fs::read(host.path("file")).unwrap() == data);
    assert!(guest.read(file, 0, 1 << 20).unwrap() == data);
    assert_eq!(
        guest.read(file, (1 << 20) - 3, 100).unwrap(),
        data[data.len() - 3..]
    );
    for fsync_flags in [0, FSYNC_FDATASYNC] {
        let request = FsyncIn {
            fh: file.handle,
            fsync_flags,
            padding: 0,
        };
        assert_eq!(
            guest.call(Opcode::Fsync, file.node, &[request.as_slice()]),
            Ok(vec![])
        );
    }
}

#[test]
fn appends_follow_the_hosts_and_mapped_pages_stay_in_place() {
    let host = Host::new();
    let guest = host.guest();
    host.write("log", "");
    let flags = OFlags::RDWR | OFlags::APPEND;
    let log = guest.open(guest.walk("log"), flags).unwrap();
    host.write("log", "host ");
    guest
        .write_with(log, b"guest", |write| write.flags = flags.bits())
        .unwrap();
    guest
        .write_with(log, b"H", |write| {
            (write.flags, write.fuse_flags) = (flags.bits(), WRITE_CACHE)
        })
        .unwrap();
    guest
        .write_with(log, b"!", |write| write.flags = flags.bits())
        .unwrap();
    assert_eq!(host.read("log"), "Host guest!");
}

#[test]
fn size_mode_and_times_can_be_set() {
    let host = Host::new();
    let guest = host.guest();
    host.write("file", "0123456789");
    let file = guest.walk("file");
    let valid = SetattrValid::SIZE | SetattrValid::MODE | SetattrValid::MTIME;
    let atime = host.stat("file").atime();
    guest
        .set(file, valid, |new| {
            (new.size, new.mode, new.mtime, new.mtimensec) = (4, 0o600, 1000, 7)
        })
        .unwrap();
    let stat = host.stat("file");
    assert_eq!(
        (stat.size(), stat.mode(), stat.atime()),
        (4, 0o100_600, atime)
    );
    assert_eq!((stat.mtime(), stat.mtime_nsec()), (1000, 7));
    guest
        .set(file, SetattrValid::MTIME | SetattrValid::MTIME_NOW, |_| {})
        .unwrap();
    assert!(host.stat("file").mtime() >= atime);
}

#[test]
fn holes_are_punched_and_found() {
    let host = Host::new();
    host.mount("tmpfs", "tmp", "size=1m");
    let guest = host.guest();
    let file = guest.create(guest.walk("tmp"), "sparse", 0o644).unwrap();
    guest.write(file, 0, &[1; 3 * 4096]).unwrap();
    let mode = (libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE).cast_unsigned();
    let punch = FallocateIn {
        fh: file.handle,
        offset: 4096,
        length: 4096,
        mode,
        padding: 0,
    };
    guest
        .call(Opcode::Fallocate, file.node, &[punch.as_slice()])
        .unwrap();
    for (whence, offset, found) in [(libc::SEEK_HOLE, 0, 4096), (libc::SEEK_DATA, 4096, 8192)] {
        let seek = LseekIn {
            fh: file.handle,
            offset,
            whence: whence.cast_unsigned(),
            padding: 0,
        };
        let reply: LseekOut = guest
            .ask(Opcode::Lseek, file.node, &[seek.as_slice()])
            .unwrap();
        assert_eq!(reply.offset, found);
    }
    let usage: Kstatfs = guest.ask(Opcode::Statfs, file.node, &[]).unwrap();
    assert_eq!((usage.bsize, usage.blocks, usage.bfree), (4096, 256, 254));
}

#[test]
fn a_full_disk_gives_a_short_write_and_then_an_error() {
    let host = Host::new();
    host.mount("tmpfs", "tmp", "size=8k");
    let guest = host.guest();
    let file = guest.create(guest.walk("tmp"), "big", 0o644).unwrap();
    assert_eq!(guest.write(file, 0, &[1; 20_000]), Ok(8192));
    assert_eq!(guest.write(file, 8192, b"more"), Err(Errno::NOSPC));
}

#[test]
fn links_and_special_files_are_made_and_removed() {
    let host = Host::new();
    let guest = host.guest();
    let directory = guest.mkdir(ROOT, "d", 0o755).unwrap();
    let file = guest
        .mknod(directory, "file", libc::S_IFREG | 0o644, 0)
        .unwrap();
    assert_eq!(guest.link(file, ROOT, "again"), Ok(file));
    assert_eq!(guest.stat(file).unwrap().nlink, 2);
    let link = guest.symlink(ROOT, "link", "../any where").unwrap();
    assert_eq!(
        guest.call(Opcode::Readlink, link, &[]).unwrap(),
        b"../any where"
    );
    guest.mknod(ROOT, "fifo", libc::S_IFIFO | 0o600, 0).unwrap();
    guest
        .mknod(ROOT, "socket", libc::S_IFSOCK | 0o600, 0)
        .unwrap();
    assert!(host.stat("fifo").file_type().is_fifo());
    assert!(host.stat("socket").file_type().is_socket());

    assert_eq!(guest.rmdir(ROOT, "d"), Err(Errno::NOTEMPTY));
    guest.unlink(directory, "file").unwrap();
    guest.rmdir(ROOT, "d").unwrap();
    assert_eq!(guest.lookup(ROOT, "d"), Err(Errno::NOENT));
}

#[test]
fn rename_obeys_its_flags() {
    let host = Host::new();
    let guest = host.guest();
    host.write("a", "first");
    host.write("b", "second");
    let (a, b) = (guest.walk("a"), guest.walk("b"));
    let rename = |flags| guest.rename((ROOT, "a"), (ROOT, "b"), flags);
    assert_eq!(rename(libc::RENAME_NOREPLACE), Err(Errno::EXIST));
    rename(libc::RENAME_EXCHANGE).unwrap();
    assert_eq!(host.read("a"), "second");
    assert_eq!(guest.contents(a).unwrap(), "first");
    assert_eq!(guest.contents(b).unwrap(), "second");
    rename(libc::RENAME_WHITEOUT).unwrap();
    assert_eq!(host.read("b"), "second");
    assert!(host.stat("a").file_type().is_char_device());
}

#[test]
fn a_listing_has_each_name_once_and_leaks_no_node() {
    let host = Host::new();
    let guest = host.guest();
    // More than the limit on nodes, so that a leak would leave entries without one.
    let mut expected: BTreeSet<_> = (0..1500).map(|n| format!("file-{n}")).collect();
    expected.iter().for_each(|name| host.write(name, ""));
    expected.extend([".".to_owned(), "..".to_owned()]);
    let root = guest.open(ROOT, OFlags::DIRECTORY).unwrap();
    for plus in [false, true] {
        let (mut names, mut page) = (Vec::new(), guest.list(root, 0, plus));
        while let Some(next) = page.last().map(|last| last.next) {
            for entry in page {
                assert_eq!(entry.node != 0, plus && !entry.name.starts_with('.'));
                guest.forget(entry.node, 1);
                assert_eq!(guest.size(entry.node), Err(Errno::STALE));
                names.push(entry.name);
            }
            page = guest.list(root, next, plus);
        }
        names.sort();
        assert!(names.iter().eq(&expected));
    }
}

#[test]
fn user_xattrs_and_file_capabilities_are_kept() {
    let host = Host::new();
    let guest = host.guest();
    let file = guest.create(ROOT, "file", 0o755).unwrap();
    let node = file.node;
    guest.set_xattr(node, "user.colour", b"green").unwrap();
    assert_eq!(
        guest.xattr(node, "user.colour", u32::MAX).unwrap(),
        b"green"
    );
    assert_eq!(guest.xattr(node, "user.colour", 0).unwrap()[0], 5);
    assert_eq!(guest.xattr(node, "user.colour", 2), Err(Errno::RANGE));
    assert_eq!(guest.xattr_names(node, 100).unwrap(), b"user.colour\0");
    assert_eq!(guest.xattr_names(node, 2), Err(Errno::RANGE));
    guest.remove_xattr(node, "user.colour").unwrap();
    assert_eq!(guest.xattr(node, "user.colour", 100), Err(Errno::NODATA));

    let net_raw = [0x0200_0001_u32, 1 << 13, 0, 0, 0]
        .map(u32::to_le_bytes)
        .concat();
    guest
        .set_xattr(node, "security.capability", &net_raw)
        .unwrap();
    assert_eq!(guest.xattr(node, "security.capability", 100), Ok(net_raw));
    guest.write(file, 0, b"other code").unwrap();
    assert_eq!(
        guest.xattr(node, "security.capability", 100),
        Err(Errno::NODATA)
    );
}
