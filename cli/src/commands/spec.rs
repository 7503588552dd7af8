use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Args;
use runtier_container::Context;
use runtier_container::cgroup::host_is_unified;
use runtier_container::spec::OCI_VERSION;
use rustix::process::{getegid, geteuid};
use serde_json::{Value, json};

#[derive(Args)]
pub struct Spec {
    /// The folder to write config.json in
    #[arg(short, long, value_name = "DIR", default_value = ".")]
    bundle: PathBuf,
    /// Write one that an unprivileged user can run
    #[arg(long)]
    rootless: bool,
}

impl Spec {
    pub fn run(self) -> Result<()> {
        let path = self.bundle.join("config.json");
        let mut file = match File::create_new(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                bail!("File config.json exists. Remove it first")
            }
            other => other.with_action(|| format!("create {}", path.display()))?,
        };
        Ok(writeln!(file, "{:#}", starting_spec(self.rootless))
            .with_action(|| format!("write {}", path.display()))?)
    }
}

/// A shell in a read-only `rootfs`, with the same settings as `runc spec` chooses.
pub fn starting_spec(rootless: bool) -> Value {
    let capabilities = ["CAP_AUDIT_WRITE", "CAP_KILL", "CAP_NET_BIND_SERVICE"];
    json!({
        "ociVersion": OCI_VERSION,
        "process": {
            "terminal": true,
            "user": { "uid": 0, "gid": 0 },
            "args": ["sh"],
            "env": ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "TERM=xterm"],
            "cwd": "/",
            "capabilities": { "bounding": capabilities, "effective": capabilities, "permitted": capabilities },
            "rlimits": [{ "type": "RLIMIT_NOFILE", "hard": 1024, "soft": 1024 }],
            "noNewPrivileges": true,
        },
        "root": { "path": "rootfs", "readonly": true },
        "hostname": "runtier",
        "mounts": mounts(rootless),
        "linux": linux(rootless),
    })
}

fn mounts(rootless: bool) -> Value {
    let mount = |destination: &str, kind: &str, source: &str, options: &str| {
        let options: Vec<&str> = options.split_whitespace().collect();
        json!({ "destination": destination, "type": kind, "source": source, "options": options })
    };
    // An unprivileged user has no tty group to map, and no network namespace to own a sysfs.
    let (tty_group, sys) = if rootless {
        (
            "",
            mount("/sys", "none", "/sys", "rbind nosuid noexec nodev ro"),
        )
    } else {
        (
            "gid=5",
            mount("/sys", "sysfs", "sysfs", "nosuid noexec nodev ro"),
        )
    };
    json!([
        mount("/proc", "proc", "proc", ""),
        mount(
            "/dev",
            "tmpfs",
            "tmpfs",
            "nosuid strictatime mode=755 size=65536k"
        ),
        mount(
            "/dev/pts",
            "devpts",
            "devpts",
            &format!("nosuid noexec newinstance ptmxmode=0666 mode=0620 {tty_group}")
        ),
        mount(
            "/dev/shm",
            "tmpfs",
            "shm",
            "nosuid noexec nodev mode=1777 size=65536k"
        ),
        mount("/dev/mqueue", "mqueue", "mqueue", "nosuid noexec nodev"),
        sys,
        mount(
            "/sys/fs/cgroup",
            "cgroup",
            "cgroup",
            "nosuid noexec nodev relatime ro"
        ),
    ])
}

fn linux(rootless: bool) -> Value {
    let namespaces = [
        ("pid", true),
        ("network", !rootless),
        ("ipc", true),
        ("uts", true),
        ("mount", true),
        ("cgroup", host_is_unified()),
        ("user", rootless),
    ];
    let namespaces: Value = namespaces
        .iter()
        .filter(|(_, wanted)| *wanted)
        .map(|(kind, _)| json!({ "type": kind }))
        .collect();
    let mut linux = json!({
        "namespaces": namespaces,
        "maskedPaths": [
            "/proc/acpi", "/proc/asound", "/proc/kcore", "/proc/keys", "/proc/latency_stats", "/proc/timer_list",
            "/proc/timer_stats", "/proc/sched_debug", "/sys/firmware", "/proc/scsi",
        ],
        "readonlyPaths": ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"],
    });
    if rootless {
        let as_root = |id: u32| json!([{ "containerID": 0, "hostID": id, "size": 1 }]);
        linux["uidMappings"] = as_root(geteuid().as_raw());
        linux["gidMappings"] = as_root(getegid().as_raw());
    } else {
        linux["resources"] = json!({ "devices": [{ "allow": false, "access": "rwm" }] });
    }
    linux
}
