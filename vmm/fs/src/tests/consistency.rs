//! What `open` tells the guest about its caches.

use fuse_backend_rs::abi::fuse_abi::OpenOptions;
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::rig::{Host, ROOT};

#[test]
fn an_open_after_a_change_on_the_host_is_refused_exactly_once() {
    let host = Host::new();
    let guest = host.guest();
    host.write("file", "old");
    let file = guest.walk("file");
    host.write("file", "longer");
    assert_eq!(guest.contents(file), Err(Errno::STALE));
    host.write("file", "longer still");
    assert_eq!(guest.contents(file).unwrap(), "longer still");
}

#[test]
fn the_guests_own_changes_cost_no_second_try() {
    let host = Host::new();
    let guest = host.guest();
    let file = guest.create(ROOT, "draft", 0o644).unwrap();
    guest.write(file, 0, b"mine").unwrap();
    guest.rename((ROOT, "draft"), (ROOT, "final"), 0).unwrap();
    assert_eq!(guest.contents(file.node).unwrap(), "mine");
}

#[test]
fn cached_pages_are_kept_only_while_the_file_is_surely_unchanged() {
    let host = Host::new();
    let guest = host.guest();
    let keeps_pages = || {
        let file = guest.open(guest.walk("file"), OFlags::RDONLY).unwrap();
        file.options & OpenOptions::KEEP_CACHE.bits() != 0
    };
    host.write("file", "one");
    assert_eq!([keeps_pages(), keeps_pages()], [false, false]);
    std::thread::sleep(std::time::Duration::from_millis(3100));
    assert_eq!([keeps_pages(), keeps_pages()], [false, true]);
    host.write("file", "two");
    assert!(!keeps_pages());
}
