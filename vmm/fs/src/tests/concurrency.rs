//! Requests that overtake each other.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use fuse_backend_rs::api::filesystem::{Context, FileSystem};

use super::rig::{Host, ROOT, TIGHT};
use crate::HostFiles;
use crate::share::Share;

#[test]
fn a_node_stays_reachable_while_its_ancestor_is_renamed_looked_up_and_evicted() {
    let host = Host::new();
    host.shell("mkdir -p one/deep/deeper a b c d");
    let share = Share::new(HostFiles::open(&host.path("")), TIGHT).unwrap();
    let (caller, is_done) = (&Context::default(), AtomicBool::new(false));
    let look_up = |parent, name| share.lookup(caller, parent, name).map(|it| it.inode);
    let path = [c"one", c"deep", c"deeper"];
    let deepest = path.into_iter().try_fold(ROOT, look_up).unwrap();
    let others = [c"a", c"b", c"c", c"d"].map(|name| look_up(ROOT, name).unwrap());
    thread::scope(|scope| {
        scope.spawn(|| {
            for (old, new) in [(c"one", c"two"), (c"two", c"one")].repeat(3000) {
                share.rename(caller, ROOT, old, ROOT, new, 0).unwrap();
            }
            is_done.store(true, Relaxed);
        });
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                let _ = (look_up(ROOT, c"one"), look_up(ROOT, c"two"));
            }
        });
        while !is_done.load(Relaxed) {
            for node in others.into_iter().chain([deepest]) {
                share.getattr(caller, node, None).unwrap();
            }
        }
    });
}
