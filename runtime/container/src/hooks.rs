//! The spec's six hooks.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use oci_spec::runtime::{ContainerState, Hook, Spec};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::Pid;
use serde::Serialize;

use crate::spec::{OCI_VERSION, Stage};
use crate::{Context, Error, ProcessHandle, Result, sys};

/// How much of a failed hook's output goes into the error.
const OUTPUT_LIMIT: u64 = 2048;

/// The container that hooks and seccomp agents are told about.
#[derive(Clone, Copy, Debug)]
pub struct Subject<'a> {
    pub id: &'a str,
    pub bundle: &'a Path,
    pub spec: &'a Spec,
}

/// The state of a container, as the spec defines it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct State<'a> {
    oci_version: &'static str,
    id: &'a str,
    status: ContainerState,
    #[serde(skip_serializing_if = "Option::is_none")]
    pid: Option<i32>,
    bundle: &'a Path,
    #[serde(skip_serializing_if = "Option::is_none")]
    annotations: Option<&'a HashMap<String, String>>,
}

impl Subject<'_> {
    pub(crate) fn state(&self, status: ContainerState, pid: Option<Pid>) -> State<'_> {
        State {
            oci_version: OCI_VERSION,
            id: self.id,
            status,
            pid: pid.map(Pid::as_raw_pid),
            bundle: self.bundle,
            annotations: self.spec.annotations().as_ref(),
        }
    }

    /// Runs a stage's hooks in order, up to the first that fails. Those that the runtime runs
    /// start in the bundle, the others where the container's process stands.
    pub fn run_hooks(&self, stage: Stage, pid: Option<Pid>) -> Result<()> {
        self.run_hooks_with_env(stage, pid, None)
    }

    /// Runs every poststop hook, as the spec asks, and returns the failures.
    pub fn run_poststop_hooks(&self) -> Vec<Error> {
        let outcomes = self.outcomes(Stage::Poststop, None, None);
        outcomes.filter_map(Result::err).collect()
    }

    /// `default_env` serves the hooks that set none; without it they inherit the caller's.
    pub(crate) fn run_hooks_with_env(
        &self,
        stage: Stage,
        pid: Option<Pid>,
        default_env: Option<&[String]>,
    ) -> Result<()> {
        self.outcomes(stage, pid, default_env).collect()
    }

    /// Each hook runs when its outcome is asked for.
    fn outcomes(
        &self,
        stage: Stage,
        pid: Option<Pid>,
        default_env: Option<&[String]>,
    ) -> impl Iterator<Item = Result<()>> {
        let inside = matches!(stage, Stage::CreateContainer | Stage::StartContainer);
        let hooks = stage.hooks(self.spec).iter().enumerate();
        hooks.map(move |(index, hook)| {
            let mut command = Command::new(hook.path());
            if let Some([name, args @ ..]) = hook.args().as_deref() {
                command.arg0(name).args(args);
            }
            if let Some(env) = hook.env().as_deref().or(default_env) {
                command
                    .env_clear()
                    .envs(env.iter().filter_map(|entry| entry.split_once('=')));
            }
            if !inside && self.bundle.is_dir() {
                command.current_dir(self.bundle);
            }
            run(command, hook, &self.state(stage.status(), pid)).map_err(|error| Error::Hook {
                stage: stage.name(),
                index,
                reason: error.to_string(),
            })
        })
    }
}

fn run(mut command: Command, hook: &Hook, state: &State<'_>) -> Result<()> {
    // Files, not pipes: neither a hook that reads nothing nor a daemon that it leaves can block us.
    let (mut input, stdout, stderr) = (scratch_file()?, scratch_file()?, scratch_file()?);
    let state = serde_json::to_vec(state).action("encode the state")?;
    input
        .write_all(&state)
        .and_then(|()| input.rewind())
        .action("write the state")?;
    let share = |file: &File| file.try_clone().action("duplicate a descriptor");
    command
        .stdin(input)
        .stdout(share(&stdout)?)
        .stderr(share(&stderr)?);
    // SAFETY: the closure makes only system calls, which is allowed between fork and exec.
    unsafe {
        command.pre_exec(|| {
            sys::reset_signals();
            Ok(())
        })
    };
    let mut child = command
        .spawn()
        .with_action(|| format!("fork/exec {}", hook.path().display()))?;
    if let Some(seconds) = hook.timeout() {
        let limit = Duration::from_secs(seconds.unsigned_abs());
        if !ProcessHandle::open(Pid::from_child(&child))?.exits_within(limit)? {
            let _ = child.kill().and_then(|()| child.wait());
            return Err(Error::Reported(format!(
                "hook ran past specified timeout of {seconds}.0s"
            )));
        }
    }
    let status = child.wait().action("wait for the hook")?;
    if status.success() {
        return Ok(());
    }
    let (status, stdout, stderr) = (describe_status(status), head(stdout), head(stderr));
    Err(Error::Reported(format!(
        "{status}, stdout: {stdout}, stderr: {stderr}"
    )))
}

fn scratch_file() -> Result<File> {
    memfd_create("hook", MemfdFlags::CLOEXEC)
        .map(File::from)
        .action("create a file in memory")
}

fn head(mut file: File) -> String {
    let mut bytes = Vec::new();
    let _ = file
        .rewind()
        .and_then(|()| file.take(OUTPUT_LIMIT).read_to_end(&mut bytes));
    String::from_utf8_lossy(&bytes).trim_end().to_owned()
}

fn describe_status(status: ExitStatus) -> String {
    let Some(signal) = status.signal() else {
        return format!("exit status {}", status.code().unwrap_or_default());
    };
    // SAFETY: strsignal returns a C string, which stays valid until this thread's next call.
    let name = unsafe { std::ffi::CStr::from_ptr(libc::strsignal(signal)) };
    format!("signal: {}", name.to_string_lossy().to_lowercase())
}
