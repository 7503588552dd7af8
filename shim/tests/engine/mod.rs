//! The least of an engine: bundles, the shim's commands, and calls by service name. It needs root and busybox.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use containerd_shim_protos::protobuf::Message;
use containerd_shim_protos::ttrpc::{self, Client, Code, Request};
use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_change};
use serde_json::{Value, json};

pub const STATE_ROOT: &str = "/run/containerd/runtier/default";
const IMAGE: &str = "/run/image";
const CALL_LIMIT_NANOSECONDS: i64 = 120_000_000_000;

/// Gives this thread and its children an empty /run, with an image in it.
pub fn enter_private_host() -> &'static str {
    let private = (libc::CLONE_NEWNS | libc::CLONE_FS).cast_unsigned();
    runtier_container::sys::unshare(private).expect("these tests need root");
    mount_change(
        "/",
        MountPropagationFlags::PRIVATE | MountPropagationFlags::REC,
    )
    .unwrap();
    mount("tmpfs", "/run", "tmpfs", MountFlags::empty(), None).unwrap();
    for folder in ["bin", "dev", "proc"] {
        fs::create_dir_all(Path::new(IMAGE).join(folder)).unwrap();
    }
    let busybox = std::env::var_os("BUSYBOX").unwrap_or("/bin/busybox".into());
    fs::copy(busybox, format!("{IMAGE}/bin/sh")).expect("these tests need busybox-static");
    IMAGE
}

pub struct Bundle {
    pub id: String,
    pub dir: PathBuf,
}

impl Bundle {
    /// `change` gets a spec whose root is the bundle's `rootfs`.
    pub fn new(name: &str, script: &str, change: impl FnOnce(&mut Value)) -> Self {
        // Cgroups are named after it, and are not private.
        let id = format!("runtier-shim-{name}-{}", std::process::id());
        let dir = Path::new("/run/bundles").join(&id);
        fs::create_dir_all(&dir).unwrap();
        let mut spec = json!({
            "ociVersion": "1.0.2",
            "root": { "path": "rootfs" },
            "process": { "args": ["/bin/sh", "-c", script], "cwd": "/", "user": { "uid": 0, "gid": 0 } },
            "mounts": [
                { "destination": "/proc", "type": "proc", "source": "proc" },
                { "destination": "/dev", "type": "tmpfs", "source": "tmpfs" },
            ],
            "linux": { "namespaces": [{ "type": "pid" }, { "type": "mount" }] },
        });
        change(&mut spec);
        fs::write(dir.join("config.json"), spec.to_string()).unwrap();
        Self { id, dir }
    }

    /// Runs `start` or `delete`, and returns what it prints.
    pub fn command(&self, engine_address: &str, action: &str, input: &[u8]) -> Vec<u8> {
        let mut child = Command::new(env!("CARGO_BIN_EXE_containerd-shim-runtier-v2"))
            .args(["-namespace", "default", "-address", engine_address])
            .args(["-publish-binary", "/engine", "-id", &self.id, action])
            .env("TTRPC_ADDRESS", "")
            .current_dir(&self.dir)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        child.stdin.take().unwrap().write_all(input).unwrap();
        let output = child.wait_with_output().unwrap();
        // `start`'s two outputs are read as one.
        assert_eq!(String::from_utf8_lossy(&output.stderr), "");
        assert!(output.status.success());
        output.stdout
    }

    pub fn is_mounted(&self) -> bool {
        let mounts = fs::read_to_string("/proc/thread-self/mountinfo").unwrap();
        mounts.contains(&self.id)
    }
}

pub struct Connection {
    client: Client,
    service: String,
}

impl Connection {
    pub fn open(address: &str, version: i32) -> Self {
        Self {
            client: Client::connect(address).unwrap(),
            service: format!("containerd.task.v{version}.Task"),
        }
    }

    pub fn try_call<R: Message>(
        &self,
        method: &str,
        request: &impl Message,
    ) -> Result<R, (Code, String)> {
        let outcome = self.client.request(Request {
            service: self.service.clone(),
            method: method.into(),
            payload: request.write_to_bytes().unwrap(),
            timeout_nano: CALL_LIMIT_NANOSECONDS,
            ..Default::default()
        });
        match outcome {
            Ok(response) => Ok(R::parse_from_bytes(&response.payload).unwrap()),
            Err(ttrpc::Error::RpcStatus(status)) => Err((status.code.unwrap(), status.message)),
            Err(other) => Err((Code::UNAVAILABLE, other.to_string())),
        }
    }

    #[track_caller]
    pub fn call<R: Message>(&self, method: &str, request: &impl Message) -> R {
        self.try_call(method, request).unwrap()
    }
}
