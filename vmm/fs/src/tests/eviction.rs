//! More nodes than descriptors.

use fuse_backend_rs::abi::fuse_abi::{Opcode, SetattrValid};
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::rig::{Guest, Host, ROOT, TIGHT};
use crate::limits::Limits;

/// Pushes every evictable descriptor out of the cache.
fn evict(host: &Host, guest: &Guest) {
    for filler in 0..=TIGHT.cached_descriptors {
        let name = format!("filler-{filler}");
        host.write(&name, "");
        guest.stat(guest.walk(&name)).unwrap();
    }
}

#[test]
fn hundreds_of_live_nodes_need_only_a_few_descriptors() {
    let host = Host::new();
    let guest = host.guest();
    let paths: Vec<_> = (0..300)
        .map(|n| format!("{}/{}/{n}", n % 7, n % 5))
        .collect();
    paths.iter().for_each(|path| host.write(path, path));
    let nodes: Vec<_> = paths.iter().map(|path| guest.walk(path)).collect();
    for (path, node) in paths.iter().zip(nodes) {
        assert_eq!(&guest.contents(node).unwrap(), path);
    }
    assert_eq!(host.open_descriptors(), 1 + TIGHT.cached_descriptors);
}

#[test]
fn the_limits_fit_within_the_descriptor_limit() {
    for limit in [64, 1024, 20_000, 1 << 20, 1 << 30] {
        let limits = Limits::for_descriptors(limit);
        let most = 2 * limits.handles + limits.cached_descriptors + limits.unlinked_descriptors;
        assert!(most + 16 <= limit, "{limits:?}");
    }
}

#[test]
fn a_node_is_reopened_through_renamed_and_forgotten_parents() {
    let host = Host::new();
    let guest = host.guest();
    host.write("a/b/file", "deep");
    let (a, file) = (guest.walk("a"), guest.walk("a/b/file"));
    guest.rename((ROOT, "a"), (ROOT, "z"), 0).unwrap();
    guest.forget(guest.walk("z/b"), u64::MAX);
    guest.forget(a, u64::MAX);
    evict(&host, &guest);
    assert_eq!(guest.contents(file).unwrap(), "deep");
    guest.forget(file, 1);
    assert_eq!(guest.size(a), Err(Errno::STALE));
}

#[test]
fn a_file_replaced_on_the_host_is_stale_even_with_the_same_inode_number() {
    let host = Host::new();
    let guest = host.guest();
    host.write("file", "old");
    let old = guest.walk("file");
    evict(&host, &guest);
    // Long enough for a new birth time. ext4 then hands out the freed number again.
    std::thread::sleep(std::time::Duration::from_millis(30));
    std::fs::remove_file(host.path("file")).unwrap();
    host.write("file", "newer");
    assert_eq!(guest.size(old), Err(Errno::STALE));
    assert_ne!(guest.walk("file"), old);
}

#[test]
fn a_node_moved_on_the_host_is_stale_until_it_is_found_again() {
    let host = Host::new();
    let guest = host.guest();
    host.write("before", "moved");
    let file = guest.walk("before");
    evict(&host, &guest);
    host.rename("before", "after");
    assert_eq!(guest.size(file), Err(Errno::STALE));
    assert_eq!(guest.walk("after"), file);
    assert_eq!(guest.size(file), Ok(5));
}

#[test]
fn open_files_outlive_their_names() {
    let host = Host::new();
    let guest = host.guest();
    let files =
        ["unlinked", "replaced", "moved"].map(|name| guest.create(ROOT, name, 0o600).unwrap());
    guest.unlink(ROOT, "unlinked").unwrap();
    host.rename("moved", "replaced");
    evict(&host, &guest);
    for file in files {
        guest.write(file, 0, b"still here").unwrap();
        guest
            .set(file.node, SetattrValid::SIZE, |new| new.size = 5)
            .unwrap();
        assert_eq!(guest.read(file, 0, 100).unwrap(), b"still");
    }
}

#[test]
fn unlinked_nodes_without_a_handle_are_held_up_to_a_bound() {
    let host = Host::new();
    let guest = host.guest();
    let fifos = [(); 20].map(|()| {
        let fifo = guest.mknod(ROOT, "fifo", libc::S_IFIFO | 0o600, 0).unwrap();
        evict(&host, &guest);
        guest.unlink(ROOT, "fifo").unwrap();
        fifo
    });
    assert_eq!(guest.stat(fifos[0]).unwrap().nlink, 0);
    let cache_and_root = TIGHT.cached_descriptors + 1;
    assert_eq!(
        host.open_descriptors(),
        TIGHT.unlinked_descriptors + cache_and_root
    );
    fifos.into_iter().for_each(|fifo| guest.forget(fifo, 1));
    assert!(host.open_descriptors() <= cache_and_root);
}

#[test]
fn directories_that_swap_places_on_the_host_cause_no_loop() {
    let host = Host::new();
    let guest = host.guest();
    host.write("outer/inner/file", "");
    let (outer, inner) = (guest.walk("outer"), guest.walk("outer/inner"));
    guest.stat(inner).unwrap();
    host.rename("outer/inner", "inner");
    host.rename("outer", "inner/outer");
    assert_eq!(guest.lookup(inner, "outer"), Ok(outer));
    evict(&host, &guest);
    assert_eq!(guest.size(outer), Err(Errno::STALE));
    assert_eq!(guest.walk("inner/outer"), outer);
    assert!(guest.stat(outer).is_ok());
}

#[test]
fn unmounting_releases_everything() {
    let host = Host::new();
    let guest = host.guest();
    let file = guest.create(ROOT, "file", 0o600).unwrap();
    guest.open(ROOT, OFlags::DIRECTORY).unwrap();
    assert_eq!(guest.call(Opcode::Destroy, 0, &[]), Ok(vec![]));
    assert_eq!(host.open_descriptors(), 1);
    assert_eq!(guest.read(file, 0, 1), Err(Errno::BADF));
    assert_ne!(guest.walk("file"), file.node);
}
