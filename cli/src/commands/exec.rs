use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::Args;
use oci_spec::runtime::{Capability, LinuxCapabilities, Process};
use runtier_container::spec::{SpecExt, parse};
use runtier_runtime::lifecycle;
use runtier_runtime::{ExecOptions, read_json};

use crate::globals::Globals;
use crate::handover::HandoverArgs;

#[derive(Args)]
pub struct Exec {
    #[command(flatten)]
    handover: HandoverArgs,
    /// Read the whole process from this JSON file, in place of the command and the flags below
    #[arg(short, long, value_name = "FILE")]
    process: Option<PathBuf>,
    /// The working directory
    #[arg(long, value_name = "DIR")]
    cwd: Option<PathBuf>,
    /// Set an environment variable
    #[arg(short, long, value_name = "NAME=VALUE")]
    env: Vec<String>,
    /// Give the process a terminal
    #[arg(short, long)]
    tty: bool,
    /// Run as this user
    #[arg(short, long, value_name = "UID[:GID]")]
    user: Option<String>,
    /// Add a supplementary group
    #[arg(short = 'g', long, value_name = "GID")]
    additional_gids: Vec<u32>,
    /// The SELinux label
    #[arg(long, value_name = "LABEL")]
    process_label: Option<String>,
    /// The AppArmor profile
    #[arg(long, value_name = "PROFILE")]
    apparmor: Option<String>,
    /// Set no_new_privs
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    no_new_privs: Option<bool>,
    /// Add a capability
    #[arg(short, long, value_name = "NAME")]
    cap: Vec<String>,
    /// Return once the process has started
    #[arg(short, long)]
    detach: bool,
    /// Run in an existing cgroup below the container's
    #[arg(long, value_name = "[CONTROLLERS:]PATH")]
    cgroup: Vec<String>,
    /// Wait for a paused container to resume
    #[arg(long)]
    ignore_paused: bool,
    /// The container, then the command. Flags after the container's ID are the command's
    #[arg(value_name = "ID [COMMAND]", required = true, trailing_var_arg = true)]
    words: Vec<String>,
}

impl Exec {
    pub fn run(self, globals: &Globals) -> Result<i32> {
        let container = globals.container(&self.words[0])?;
        let process = match &self.process {
            Some(path) => {
                // First, so that whoever wrote the file by hand hears what is odd in it.
                let process = read_json(path)?;
                crate::logging::leave_stderr_to_workload();
                process
            }
            None => self.adapt(container.spec().first_process()?.clone())?,
        };
        let (handover, io) = self.handover.prepare(&process, self.detach, 0)?;
        let launched = lifecycle::exec(
            &container,
            ExecOptions {
                process,
                io,
                sub_cgroups: self.cgroup,
                ignore_paused: self.ignore_paused,
            },
        )?;
        let (child, attached) = handover.complete(launched, "setns")?;
        let Some(attached) = attached else {
            child.release();
            return Ok(0);
        };
        let exit = attached.wait(child)?;
        attached.drain();
        Ok(exit.status())
    }

    /// The container's first process, changed as the flags say.
    fn adapt(&self, mut process: Process) -> Result<Process> {
        let args = match &self.words[1..] {
            [] => bail!("exec args cannot be empty"),
            [dashes, args @ ..] if dashes == "--" => args,
            args => args,
        };
        process
            .set_args(Some(args.to_vec()))
            .set_terminal(Some(self.tty))
            .set_console_size(None);
        process
            .env_mut()
            .get_or_insert_default()
            .extend(self.env.iter().cloned());
        if let Some(cwd) = &self.cwd {
            process.set_cwd(cwd.clone());
        }
        // What stays unset here is taken from the first process.
        process
            .set_selinux_label(self.process_label.clone())
            .set_apparmor_profile(self.apparmor.clone())
            .set_no_new_privileges(self.no_new_privs);
        let user = process.user_mut();
        if let Some(text) = &self.user {
            let number = |id: &str| {
                id.parse()
                    .with_context(|| format!("--user {text:?} must be UID or UID:GID, in numbers"))
            };
            let (uid, gid) = text
                .split_once(':')
                .map_or((text.as_str(), None), |(uid, gid)| (uid, Some(gid)));
            let gid = gid.map(number).transpose()?.unwrap_or(user.gid());
            user.set_uid(number(uid)?).set_gid(gid);
        }
        let groups = user
            .additional_gids()
            .iter()
            .flatten()
            .chain(&self.additional_gids)
            .copied()
            .collect();
        user.set_additional_gids(Some(groups));
        for name in &self.cap {
            let capability = parse(&serde_json::to_vec(name)?)
                .ok()
                .with_context(|| format!("unknown capability {name:?}"))?;
            let sets = process
                .capabilities()
                .clone()
                .map_or_else(|| parse(b"{}"), Ok)?;
            process.set_capabilities(Some(with_capability(sets, capability)));
        }
        Ok(process)
    }
}

/// It never joins the inheritable set (CVE-2022-29162), so it is ambient only if it was in that.
fn with_capability(mut sets: LinuxCapabilities, capability: Capability) -> LinuxCapabilities {
    let with = |set: &Option<oci_spec::runtime::Capabilities>| {
        Some(set.iter().flatten().copied().chain([capability]).collect())
    };
    sets.set_bounding(with(sets.bounding()));
    sets.set_effective(with(sets.effective()));
    sets.set_permitted(with(sets.permitted()));
    if sets
        .inheritable()
        .iter()
        .flatten()
        .any(|held| *held == capability)
    {
        sets.set_ambient(with(sets.ambient()));
    }
    sets
}
