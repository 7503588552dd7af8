//! Containers of any runtime that has runc's command line, made from Docker's spec.

use std::fs::{self, File};
use std::path::{Path, PathBuf, absolute};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use crate::race::timed;
use crate::shell::Shell;
use crate::{host, peers};

#[derive(Clone)]
pub struct Runtime {
    pub name: &'static str,
    program: &'static str,
    flags: Vec<&'static str>,
    annotations: Value,
}

impl Runtime {
    pub fn peer(name: &'static str) -> Self {
        Self {
            name,
            program: name,
            flags: Vec::new(),
            annotations: json!({}),
        }
    }

    pub fn with_flags(self, flags: &[&'static str]) -> Self {
        let flags = flags.to_vec();
        Self { flags, ..self }
    }

    pub fn tier(name: &'static str, tier: &str) -> Self {
        Self {
            name,
            annotations: json!({"io.runtier.tier": tier}),
            flags: vec!["--config", "runtier.toml"],
            ..Self::peer("runtier")
        }
    }

    /// The vm tier, with the size of the peers' guests.
    pub fn vm(name: &'static str) -> Self {
        let mut runtime = Self::tier(name, "vm");
        runtime.annotations["io.runtier.vm.cpus"] = json!("1");
        runtime.annotations["io.runtier.vm.memory"] = json!(peers::MEMORY_MIB.to_string());
        runtime
    }

    pub fn under(mut self, policy: &str) -> Self {
        self.annotations["io.runtier.policy"] = json!(policy);
        self
    }

    pub fn without_templates(self) -> Self {
        self.with_flags(&["--config", "cold.toml"])
    }

    pub fn container(&self, args: &[&str]) -> Result<Container> {
        self.container_with(args, |_| {})
    }

    /// A bundle that is ready to run.
    pub fn container_with(
        &self,
        args: &[&str],
        change: impl FnOnce(&mut Value),
    ) -> Result<Container> {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let number = COUNT.fetch_add(1, Ordering::Relaxed);
        let id = format!("bench-{}-{number}", std::process::id());
        let container = Container {
            runtime: self.clone(),
            program: host::find(self.program)?,
            dir: absolute(&id)?,
            id,
        };
        fs::create_dir(&container.dir)?;
        let mut spec: Value = serde_json::from_slice(&fs::read("docker-28.json")?)?;
        spec["annotations"] = self.annotations.clone();
        spec["process"]["args"] = json!(args);
        spec["root"]["path"] = json!(absolute("rootfs")?);
        spec["linux"]["cgroupsPath"] = json!(format!("/runtier-{}", container.id));
        for mount in spec["mounts"].as_array_mut().into_iter().flatten() {
            if mount["type"] == "bind" {
                let name = mount["source"].as_str().map(Path::new);
                let name = name.and_then(Path::file_name).context("a bind's source")?;
                let source = container.dir.join(name);
                File::create(&source)?;
                mount["source"] = json!(source);
            }
        }
        change(&mut spec);
        fs::write(container.dir.join("config.json"), spec.to_string())?;
        File::create(container.dir.join("input"))?;
        Ok(container)
    }

    /// A container that runs, and does nothing.
    pub fn idle(&self) -> Result<Container> {
        self.idle_with(|_| {})
    }

    pub fn idle_with(&self, change: impl FnOnce(&mut Value)) -> Result<Container> {
        let container = self.container_with(&["/bin/sleep", "1000000"], change)?;
        container.time(container.run_command(&["--detach"]))?;
        Ok(container)
    }

    /// A container's shell, once it answers.
    pub fn shell(&self, change: impl FnOnce(&mut Value)) -> Result<Shell> {
        let container = self.container_with(&["/bin/sh"], change)?;
        let mut shell = Shell::spawn(container.run_command(&[]), container)?;
        shell.time("true")?;
        Ok(shell)
    }
}

/// Dropping it deletes it.
pub struct Container {
    runtime: Runtime,
    program: PathBuf,
    dir: PathBuf,
    pub id: String,
}

impl Container {
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        let root = format!("/run/bench/{}", self.runtime.program);
        command.args(["--root", &root]);
        // If a guest dies, only the log has its console.
        if self.runtime.annotations["io.runtier.tier"] == "vm" {
            command.arg("--log").arg(self.dir.join("log"));
        }
        command.args(&self.runtime.flags).args(args);
        command
    }

    pub fn run_command(&self, flags: &[&str]) -> Command {
        let mut command = self.command(&["run", "--bundle"]);
        command.arg(&self.dir).args(flags).arg(&self.id);
        command
    }

    /// The elapsed time and the processor time of a whole `run`.
    pub fn run(&self) -> Result<[f64; 2]> {
        self.time(self.run_command(&[]))
    }

    pub fn exec(&self, program: &str) -> Result<[f64; 2]> {
        self.time(self.command(&["exec", &self.id, program]))
    }

    /// Its processes on the host.
    pub fn pids(&self) -> Result<Vec<u32>> {
        let listed = host::output(&mut self.command(&["ps", "--format", "json", &self.id]))?;
        Ok(serde_json::from_str(&listed)?)
    }

    /// Those in its cgroup, for a runtime whose `ps` looks inside the sandbox.
    pub fn cgroups_pids(&self) -> Result<Vec<u32>> {
        let folders = format!(
            "/sys/fs/cgroup/runtier-{0} /sys/fs/cgroup/pids/runtier-{0}",
            self.id
        );
        let script = format!("find {folders} -name cgroup.procs 2>/dev/null | xargs cat");
        let listed = host::output(Command::new("sh").args(["-c", &script]))?;
        Ok(listed.lines().flat_map(str::parse).collect())
    }

    /// The streams are files: a detached container would keep a pipe open, and a runtime may chown /dev/null.
    fn time(&self, mut command: Command) -> Result<[f64; 2]> {
        let log = self.dir.join("output");
        let output = File::create(&log)?;
        command.stdin(File::open(self.dir.join("input"))?);
        command.stdout(output.try_clone()?).stderr(output);
        let before = host::children_cpu_time();
        let (elapsed, status) = timed(|| Ok(command.status()?))?;
        let said = fs::read_to_string(log)?;
        let last_words = said.lines().last().unwrap_or_default();
        if !status.success() {
            let log = fs::read_to_string(self.dir.join("log")).unwrap_or_default();
            bail!("{}", format!("{status}: {last_words}\n{log}").trim_end());
        }
        Ok([elapsed, host::children_cpu_time() - before])
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        // One that has already gone is an error to some runtimes.
        let _ = self.command(&["delete", "--force", &self.id]).output();
    }
}
