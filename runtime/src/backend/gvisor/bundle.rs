//! The one bundle that runsc ever gets, and its flags.

use std::fs::{self, File};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use runtier_container::rootfs::{attach, clone_tree};
use runtier_container::sys::MountChange;
use runtier_container::{Context, Result, capability_names};
use rustix::fs::CWD;
use rustix::mount::{MountFlags, mount};
use serde_json::json;

use super::programs::Programs;
use super::trace;

pub const IMAGE_FILE: &str = "checkpoint.img";
const ID: &str = "runtier";
const ROOT: &str = "rootfs";
const AGENT: &str = "runtier-gvisor-agent";
const TRACE_FILE: &str = "trace.json";
const PID_FILE: &str = "sandbox.pid";
const FLAGS: [&str; 13] = [
    // Relative, since the path of its socket may be only 107 bytes long.
    "--root=/proc/self/cwd/state",
    "--panic-log=/proc/self/fd/2",
    "--platform=systrap",
    "--directfs",
    // It is in the container's cgroup already.
    "--ignore-cgroups",
    // The engine sees each write, and the sandbox each of the engine's.
    "--overlay2=none",
    "--file-access=shared",
    "--host-uds=none",
    "--host-fifo=none",
    // gVisor's own stack, in a namespace whose only link leads to the host's filters.
    "--network=sandbox",
    "--net-raw",
    // A copy could not keep a connection anyway.
    "--net-disconnect-ok",
    "--allow-flag-override=false",
];
/// The sandbox's root, which the agent needs before it can mount anything.
const MOUNT_POINTS: [&str; 5] = ["dev", "proc", "run", "share", "sys"];
/// The last that runsc knows by name.
const LAST_CAPABILITY: &str = "CAP_AUDIT_READ";

/// Builds it on `dir` in the caller's own mount namespace, and moves there.
pub fn enter(dir: &Path, programs: &Programs) -> Result<()> {
    let agent = clone_tree(CWD, &programs.agent, false).action("open the agent's program")?;
    let flags = MountFlags::NOSUID | MountFlags::NODEV;
    let tmpfs = |at: &Path| mount("runtier", at, "tmpfs", flags, c"mode=755,size=1m");
    let build = || {
        tmpfs(dir)?;
        std::env::set_current_dir(dir)?;
        fs::write("config.json", spec().to_string())?;
        let root = Path::new(ROOT);
        fs::create_dir(root)?;
        tmpfs(root)?;
        (MOUNT_POINTS.iter()).try_for_each(|name| fs::create_dir(root.join(name)))?;
        // Read-only on the host, whatever becomes of gVisor's kernel.
        let read_only = MountChange::setting(libc::MOUNT_ATTR_RDONLY);
        read_only.apply(&agent, false)?;
        attach(&agent, File::create(root.join(AGENT))?)?;
        read_only.apply(File::open(root)?, false)
    };
    build().action("build runsc's bundle")
}

pub fn add_share(share: &OwnedFd) -> Result<()> {
    (File::open(Path::new(ROOT).join("share")).and_then(|place| Ok(attach(share, place)?)))
        .action("mount the share")
}

fn spec() -> serde_json::Value {
    let mut all = capability_names();
    all.truncate(all.iter().take_while(|it| *it != LAST_CAPABILITY).count() + 1);
    json!({
        "ociVersion": "1.0.2",
        "root": { "path": ROOT },
        "process": {
            "args": [format!("/{AGENT}")],
            "env": ["HOME=/"],
            "cwd": "/",
            "user": { "uid": 0, "gid": 0 },
            "capabilities": { "bounding": all, "effective": all, "permitted": all, "inheritable": all },
            "rlimits": [{ "type": "RLIMIT_NOFILE", "soft": 1 << 20, "hard": 1 << 20 }],
        },
        "linux": { "namespaces": [{ "type": "network", "path": "/proc/1/ns/net" }] },
        "mounts": [
            { "destination": "/proc", "type": "proc" },
            { "destination": "/run", "type": "tmpfs" },
            { "destination": "/sys/fs/cgroup", "type": "tmpfs" },
        ],
    })
}

fn runsc(programs: &Programs) -> Command {
    let mut runsc = Command::new(&programs.runsc);
    runsc.env_clear().args(FLAGS);
    runsc
}

/// It ends once the sandbox runs. The caller keeps `image` and `trace` open until then.
pub fn start(
    programs: &Programs,
    image: Option<&File>,
    trace: Option<BorrowedFd<'_>>,
) -> Result<Command> {
    let mut start = runsc(programs);
    if let Some(socket) = trace {
        let session = trace::configuration(&path_of(&socket));
        fs::write(TRACE_FILE, session.to_string()).action("configure gVisor's trace")?;
        start.arg(format!("--pod-init-config=/proc/1/cwd/{TRACE_FILE}"));
    }
    start.arg(if image.is_some() { "restore" } else { "run" });
    if let Some(image) = image {
        symlink(path_of(image), IMAGE_FILE).action("name the checkpoint")?;
        start.arg("--image-path=.");
    }
    start.args(["--detach", "--pid-file", PID_FILE, ID]);
    Ok(start)
}

/// The caller is process 1.
fn path_of(own: &impl AsRawFd) -> String {
    format!("/proc/1/fd/{}", own.as_raw_fd())
}

/// That of gVisor's kernel, once it has been started.
pub fn sandbox_pid() -> Option<i32> {
    fs::read_to_string(PID_FILE).ok()?.trim().parse().ok()
}

/// It writes [`IMAGE_FILE`] in `folder`, and the sandbox runs on.
pub fn checkpoint(programs: &Programs, folder: &OwnedFd) -> Command {
    let mut save = runsc(programs);
    let folder = format!("--image-path={}", path_of(folder));
    // With compression, all of it is one file.
    save.args([
        "checkpoint",
        "--leave-running",
        "--compression=flate-best-speed",
        &folder,
        ID,
    ]);
    save
}
