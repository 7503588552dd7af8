//! The host kernel's settings that a container would live under, and so a guest takes over.

use std::fs::File;
use std::io::Read;

/// No namespace has its own, or a new one starts with the host's.
const INHERITED: [&str; 24] = [
    "fs/aio-max-nr",
    "fs/inotify/max_queued_events",
    "fs/inotify/max_user_instances",
    "fs/inotify/max_user_watches",
    "fs/mount-max",
    "fs/pipe-max-size",
    "fs/pipe-user-pages-hard",
    "fs/pipe-user-pages-soft",
    "fs/protected_fifos",
    "fs/protected_hardlinks",
    "fs/protected_regular",
    "fs/protected_symlinks",
    "kernel/keys/maxbytes",
    "kernel/keys/maxkeys",
    "kernel/pty/max",
    "net/core/netdev_max_backlog",
    "net/core/rmem_default",
    "net/core/rmem_max",
    "net/core/wmem_default",
    "net/core/wmem_max",
    "net/ipv4/tcp_rmem",
    "net/ipv4/tcp_wmem",
    "net/netfilter/nf_conntrack_max",
    "vm/max_map_count",
];

/// Values, by their paths below /proc/sys.
pub type Settings = Vec<(String, String)>;

/// Those that this host has.
pub fn of_host() -> Settings {
    let read = |name: &str| {
        let (mut file, mut value) = (File::open(format!("/proc/sys/{name}")).ok()?, [0; 128]);
        // Each is a few numbers, which come in one piece.
        let length = file.read(&mut value).ok()?;
        let value = str::from_utf8(&value[..length]).ok()?;
        Some((name.into(), value.trim_end().into()))
    };
    INHERITED.into_iter().filter_map(read).collect()
}
