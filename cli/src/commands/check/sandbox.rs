//! A trial's sandbox, driven through the command line as an engine would drive it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use runtier_container::ProcessHandle;
use runtier_runtime::Tier;
use rustix::process::Pid;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::commands::spec::starting_spec;
use crate::globals::Globals;

/// Enough to build a template on an emulated host.
pub const STEP_LIMIT: Duration = Duration::from_secs(120);
pub const WORKLOAD: [&str; 2] = ["/runtier", "check-workload"];
/// `cargo install` links the program dynamically.
const LIBRARIES: [&str; 4] = ["/lib", "/lib64", "/usr/lib", "/usr/lib64"];

pub struct Sandbox<'a> {
    pub id: String,
    globals: &'a Globals,
    program: PathBuf,
    bundle: TempDir,
}

impl<'a> Sandbox<'a> {
    /// Writes its bundle, and starts nothing.
    pub fn prepare(globals: &'a Globals, tier: Tier, network: &Path) -> Result<Self> {
        let bundle = TempDir::with_prefix("runtier-check.").context("make a folder")?;
        let program = std::env::current_exe().context("find this program")?;
        let root = bundle.path().join("rootfs");
        let config = bundle.path().join("config.json");
        fs::create_dir(&root)
            .and_then(|()| fs::copy(&program, root.join("runtier")))
            .and_then(|_| fs::write(config, spec(tier, network).to_string()))
            .with_context(|| format!("write a bundle in {}", bundle.path().display()))?;
        Ok(Self {
            id: format!("check-{tier}-{}", std::process::id()),
            globals,
            program,
            bundle,
        })
    }

    /// Runs a command in the bundle, and returns what it printed.
    pub fn runtime(&self, arguments: &[&str]) -> Result<String> {
        // Files, since a sandbox would hold pipes open.
        let [stdout, stderr] = ["stdout", "stderr"].map(|name| self.bundle.path().join(name));
        let fresh = |path: &Path| {
            let _ = fs::remove_file(path);
            File::create_new(path)
        };
        let mut child = (self.globals.pass_on(&self.program)?)
            .args(["--log-format", "json"])
            .args(arguments)
            .current_dir(&self.bundle)
            .stdin(Stdio::null())
            .stdout(fresh(&stdout)?)
            .stderr(fresh(&stderr)?)
            .spawn()
            .context("run this program")?;
        if !ProcessHandle::open(Pid::from_child(&child))?.exits_within(STEP_LIMIT)? {
            child.kill().and_then(|()| child.wait())?;
            bail!("{} did not end within {STEP_LIMIT:?}", arguments[0]);
        }
        let status = child.wait()?;
        let complaint = last_message(&fs::read_to_string(stderr)?);
        ensure!(status.success(), "{complaint} ({status})");
        Ok(fs::read_to_string(stdout)?)
    }
}

/// The runtime's own lines are JSON, and the workload's are text.
fn last_message(log: &str) -> String {
    let line = log.lines().last().unwrap_or("no message");
    let entry: Value = serde_json::from_str(line).unwrap_or_default();
    entry["msg"].as_str().unwrap_or(line).to_owned()
}

fn spec(tier: Tier, network: &Path) -> Value {
    let mut spec = starting_spec(false);
    spec["annotations"] = json!({ "io.runtier.tier": tier });
    spec["process"]["terminal"] = false.into();
    spec["process"]["args"] = json!([WORKLOAD[0], WORKLOAD[1], "--serve"]);
    let namespaces = spec["linux"]["namespaces"].as_array_mut();
    for namespace in namespaces.into_iter().flatten() {
        if namespace["type"] == "network" {
            namespace["path"] = json!(network);
        }
    }
    let binds = (LIBRARIES.iter())
        .filter(|folder| Path::new(folder).is_dir())
        .map(
            |folder| json!({ "destination": folder, "source": folder, "options": ["bind", "ro"] }),
        );
    if let Some(mounts) = spec["mounts"].as_array_mut() {
        mounts.extend(binds);
    }
    spec
}
