//! Firecracker with no devices and no jail: the least that a VM can cost.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{CMDLINE, MEMORY_MIB};
use crate::host;
use crate::shell::Shell;

pub const PROGRAM: &str = "firecracker";
const SOCKET: &str = "/run/firecracker.sock";
const CONFIG: &str = "firecracker.json";
const STATE: &str = "firecracker.state";
const MEMORY: &str = "firecracker.memory";

fn launch(args: &[&str]) -> Result<Shell> {
    let _ = std::fs::remove_file(SOCKET);
    let mut command = Command::new(host::find(PROGRAM)?);
    command.args(args);
    Shell::spawn(command, ())
}

pub fn configure() -> Result<()> {
    let config = json!({
        "boot-source": {
            "kernel_image_path": "prefix/share/runtier/vmlinux",
            "initrd_path": "initrd",
            "boot_args": CMDLINE,
        },
        "drives": [],
        "machine-config": {"vcpu_count": 1, "mem_size_mib": MEMORY_MIB},
    });
    Ok(std::fs::write(CONFIG, config.to_string())?)
}

/// Returns when init runs.
pub fn boot() -> Result<Shell> {
    launch(&["--no-api", "--config-file", CONFIG])?.booted()
}

pub fn make_snapshot() -> Result<()> {
    configure()?;
    let _guest = launch(&["--api-sock", SOCKET, "--config-file", CONFIG])?.booted()?;
    request("PATCH /vm", &json!({"state": "Paused"}))?;
    let files = json!({"snapshot_path": STATE, "mem_file_path": MEMORY});
    request("PUT /snapshot/create", &files)
}

/// Returns when Firecracker says that the guest runs.
pub fn restore() -> Result<Shell> {
    let guest = launch(&["--api-sock", SOCKET])?;
    let snapshot = json!({
        "snapshot_path": STATE,
        "mem_backend": {"backend_type": "File", "backend_path": MEMORY},
        "resume_vm": true,
    });
    request("PUT /snapshot/load", &snapshot).map(|()| guest)
}

fn request(line: &str, body: &Value) -> Result<()> {
    // Nothing announces that it listens.
    let start = Instant::now();
    let mut socket = loop {
        match UnixStream::connect(SOCKET) {
            Err(_) if start.elapsed().as_secs() < 60 => {
                std::thread::sleep(Duration::from_micros(100));
            }
            outcome => break outcome.context("connect to Firecracker")?,
        }
    };
    let body = body.to_string();
    let head = format!("{line} HTTP/1.1\r\nContent-Length: {}", body.len());
    socket.write_all(format!("{head}\r\n\r\n{body}").as_bytes())?;
    let mut status = String::new();
    BufReader::new(socket).read_line(&mut status)?;
    ensure!(status.contains(" 204"), "{line}: {}", status.trim());
    Ok(())
}
