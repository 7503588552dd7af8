//! What the guest has merely cached.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;

use fuse_backend_rs::abi::fuse_abi::{ATTR_SUBMOUNT, Opcode, OpenOptions};
use rustix::fs::OFlags;
use rustix::io::Errno;

use crate::tests::rig::{Host, ROOT, TIGHT};

#[test]
fn a_template_is_mounted_after_its_restore() {
    let (template, host) = (Host::new(), Host::new());
    let state = template.device(TIGHT).save();
    assert!(state.len() < 64);
    host.write("file", "mine");
    let guest = host.restore(&state).unwrap();
    guest.mount();
    let entry = guest.entry(ROOT, "file").unwrap();
    assert_eq!(entry.attr.ino, host.stat("file").ino());
    assert_eq!(guest.contents(entry.nodeid).unwrap(), "mine");
}

#[test]
fn ids_numbers_submounts_and_lookup_counts_are_kept() {
    let host = Host::new();
    host.mount("tmpfs", "0", "");
    host.write("0/deep/file", "text");
    let guest = host.guest();
    let [mount, file, _] = ["0", "0/deep/file", "0/deep/file"].map(|path| guest.walk(path));
    let numbers = [ROOT, mount, file].map(|node| guest.stat(node).unwrap().ino);
    let (state, copy) = (guest.device.save(), host.copy());
    let guest = copy.restore(&state).unwrap();
    assert_eq!(copy.open_descriptors(), 1);

    assert_eq!(guest.contents(file).unwrap(), "text");
    assert_eq!(
        [ROOT, mount, file].map(|node| guest.stat(node).unwrap().ino),
        numbers
    );
    let entry = guest.entry(ROOT, "0").unwrap();
    assert_eq!((entry.nodeid, entry.attr.flags), (mount, ATTR_SUBMOUNT));
    guest.forget(file, 1);
    assert_eq!(guest.size(file), Ok(4));
    guest.forget(file, 1);
    assert_eq!(guest.size(file), Err(Errno::STALE));
    let again = guest.walk("0/deep/file");
    assert!(again > file);
    assert_eq!(guest.stat(again).unwrap().ino, numbers[2]);
}

#[test]
fn no_file_of_the_copy_shows_the_number_that_another_has_kept() {
    let [host, copy] = [(); 2].map(|()| Host::new());
    for (host, names) in [(&host, "a b c"), (&copy, "c b a")] {
        host.mount("tmpfs", "", "");
        host.shell(&format!("touch {names}"));
    }
    assert_eq!(host.stat("a").ino(), copy.stat("c").ino());
    let guest = host.guest();
    guest.walk("a");
    let mut guest = copy.restore(&guest.device.save()).unwrap();
    let listed = guest.list(guest.open(ROOT, OFlags::DIRECTORY).unwrap(), 0, false);
    let numbers: HashSet<_> = listed.iter().map(|entry| entry.number).collect();
    assert_eq!(numbers.len(), 4, "`.` and `..` are one");
    for _ in 0..2 {
        for entry in listed.iter().filter(|entry| !entry.name.starts_with('.')) {
            assert_eq!(
                guest.entry(ROOT, &entry.name).unwrap().attr.ino,
                entry.number
            );
        }
        guest = host.restore(&guest.device.save()).unwrap();
    }
}

#[test]
fn hard_links_stay_as_the_guest_knew_them() {
    let host = Host::new();
    host.shell("touch a one two; ln a b");
    let guest = host.guest();
    let names = ["a", "b", "one", "two"];
    let nodes = names.map(|name| guest.walk(name));
    assert_eq!(nodes[0], nodes[1]);
    let copy = host.copy();
    copy.shell("ln -f one two");
    let guest = copy.restore(&guest.device.save()).unwrap();
    for _ in 0..2 {
        assert_eq!(names.map(|name| guest.walk(name)), nodes);
    }
}

#[test]
fn a_node_whose_file_is_missing_or_different_becomes_stale_for_good() {
    let host = Host::new();
    host.shell("mkdir tree; touch gone unseen kind tree/file; ln -s one link; ln -s one same");
    let guest = host.guest();
    let [gone, unseen, kind, below, link, same] =
        ["gone", "unseen", "kind", "tree/file", "link", "same"].map(|path| guest.walk(path));
    for node in [link, same] {
        guest.call(Opcode::Readlink, node, &[]).unwrap();
    }
    let copy = host.copy();
    copy.shell("rm -r gone unseen kind tree; mkfifo kind; ln -sf two link");
    let guest = copy.restore(&guest.device.save()).unwrap();
    assert_eq!(guest.lookup(ROOT, "gone"), Err(Errno::NOENT));
    copy.write("gone", "another");
    assert_ne!(guest.create(ROOT, "unseen", 0o644).unwrap().node, unseen);
    assert_ne!(guest.walk("link"), link);
    assert_eq!(guest.walk("same"), same);
    let sizes = [gone, unseen, kind, below, link].map(|node| guest.size(node));
    assert_eq!(sizes, [Err(Errno::STALE); 5]);
}

#[test]
fn a_name_goes_to_the_node_that_had_it_last() {
    let host = Host::new();
    host.shell("touch file other 1 2 3 4");
    let guest = host.guest();
    let [new, old] = ["other", "file"].map(|name| guest.walk(name));
    host.rename("other", "file");
    assert_eq!(guest.walk("file"), new);
    let copy = host.copy();
    let guest = copy.restore(&guest.device.save()).unwrap();
    assert_eq!(guest.size(old), Err(Errno::STALE));
    assert_eq!(guest.walk("file"), new);
}

#[test]
fn the_first_open_drops_cached_pages_and_notices_another_size() {
    let host = Host::new();
    host.shell("echo 1 > same; echo 1 > grown");
    let guest = host.guest();
    let [same, grown] = ["same", "grown"].map(|name| guest.walk(name));
    guest.contents(same).unwrap();
    let copy = host.copy();
    copy.write("grown", "longer");
    let guest = copy.restore(&guest.device.save()).unwrap();
    let options = guest.open(same, OFlags::RDONLY).unwrap().options;
    assert_eq!(options & OpenOptions::KEEP_CACHE.bits(), 0);
    assert_eq!(guest.contents(grown), Err(Errno::STALE));
    // The second try is let through even if a checkpoint comes between.
    let guest = copy.restore(&guest.device.save()).unwrap();
    assert_eq!(guest.contents(grown).unwrap(), "longer");
}
