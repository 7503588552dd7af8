//! The network settings that engines and their plugins make on the host's side of a namespace.
//! Those in the spec are set in the guest, like any container's.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;

use rustix::fs::{Mode, OFlags, open, openat};

/// Each of a link's is followed in `conf/all` and `conf/default` too.
const OF_A_LINK: [(&str, &str); 16] = [
    ("ipv4", "accept_local"),
    ("ipv4", "accept_redirects"),
    ("ipv4", "arp_accept"),
    ("ipv4", "arp_announce"),
    ("ipv4", "arp_filter"),
    ("ipv4", "arp_ignore"),
    ("ipv4", "forwarding"),
    ("ipv4", "log_martians"),
    ("ipv4", "proxy_arp"),
    ("ipv4", "route_localnet"),
    ("ipv4", "rp_filter"),
    ("ipv4", "send_redirects"),
    ("ipv6", "accept_ra"),
    ("ipv6", "autoconf"),
    ("ipv6", "disable_ipv6"),
    ("ipv6", "forwarding"),
];
const OF_THE_NAMESPACE: [&str; 10] = [
    "core/somaxconn",
    "ipv4/ip_default_ttl",
    "ipv4/ip_local_port_range",
    "ipv4/ip_unprivileged_port_start",
    "ipv4/ping_group_range",
    "ipv4/tcp_fin_timeout",
    "ipv4/tcp_keepalive_intvl",
    "ipv4/tcp_keepalive_probes",
    "ipv4/tcp_keepalive_time",
    "ipv4/tcp_mtu_probing",
];

/// /proc/sys/net, which shows the namespace of whoever looks into it.
pub struct Sysctls(OwnedFd);

impl Sysctls {
    pub fn open() -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(Self(open("/proc/sys/net", flags, Mode::empty())?))
    }

    pub fn of_namespace(&self) -> BTreeMap<String, String> {
        let general = OF_THE_NAMESPACE.into_iter().map(String::from);
        let paths = general.chain(["all", "default"].into_iter().flat_map(paths_of));
        let mut reader = self.reader();
        let read = |path: String| reader.read(&path).map(|value| (path, value));
        paths.filter_map(read).collect()
    }

    /// Only what differs from the defaults in `general`, so that a default from the spec holds in the guest.
    pub fn of_link(
        &self,
        name: &str,
        general: &BTreeMap<String, String>,
    ) -> BTreeMap<String, String> {
        let mut reader = self.reader();
        let differing = |(path, default): (String, String)| {
            let value = reader.read(&path)?;
            (general.get(&default) != Some(&value)).then_some((path, value))
        };
        let paths = paths_of(name).zip(paths_of("default"));
        paths.filter_map(differing).collect()
    }

    /// Sets those that are new since `before`. Writing an unchanged one could undo the workload's own.
    pub fn follow(&self, before: &BTreeMap<String, String>, now: &BTreeMap<String, String>) {
        let mut reader = self.reader();
        for (path, value) in now {
            if before.get(path) != Some(value)
                && reader.read(path).as_ref() != Some(value)
                && let Err(error) = self.write(path, value)
            {
                log::warn!("set the guest's sysctl net/{path}: {error}");
            }
        }
    }

    pub fn write(&self, path: &str, value: &str) -> io::Result<()> {
        self.file(path, OFlags::WRONLY)?.write_all(value.as_bytes())
    }

    fn reader(&self) -> Reader<'_> {
        Reader {
            top: self,
            last: None,
        }
    }

    fn file(&self, path: &str, access: OFlags) -> io::Result<File> {
        Ok(openat(&self.0, path, access | OFlags::CLOEXEC, Mode::empty())?.into())
    }
}

/// It keeps the last folder open, since the way there costs more than the reading.
struct Reader<'a> {
    top: &'a Sysctls,
    last: Option<(String, File)>,
}

impl Reader<'_> {
    fn read(&mut self, path: &str) -> Option<String> {
        let (folder, name) = path.rsplit_once('/')?;
        if self.last.as_ref().is_none_or(|last| last.0 != folder) {
            self.last = Some((folder.into(), self.top.file(folder, OFlags::PATH).ok()?));
        }
        let (flags, mut value) = (OFlags::RDONLY | OFlags::CLOEXEC, [0; 64]);
        let file = openat(&self.last.as_ref()?.1, name, flags, Mode::empty()).ok()?;
        let length = rustix::io::read(file, &mut value).ok()?;
        String::from_utf8(value[..length].to_vec()).ok()
    }
}

fn paths_of(link: &str) -> impl Iterator<Item = String> {
    let path = move |(family, name)| format!("{family}/conf/{link}/{name}");
    OF_A_LINK.into_iter().map(path)
}
