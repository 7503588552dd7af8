//! The flags before the command.

use std::path::{Path, PathBuf, absolute};
use std::process::Command;

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use runtier_runtime::{Choice, Config, Container, Placement, StateRoot, Tier, is_unprivileged};

#[derive(Args)]
pub struct Globals {
    /// Log each step
    #[arg(long)]
    pub debug: bool,
    /// Append the log to this file, not to stderr
    #[arg(long, value_name = "FILE")]
    pub log: Option<PathBuf>,
    /// The log's format
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,
    /// The folder for containers' state [default: /run/runtier, or $XDG_RUNTIME_DIR/runtier without privilege]
    #[arg(long, value_name = "DIR")]
    pub root: Option<PathBuf>,
    /// The operator's configuration [default: /etc/runtier/config.toml]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Run no container below this tier: plain, hardened or vm
    #[arg(long, value_name = "TIER", action = clap::ArgAction::Append)]
    min_tier: Vec<Tier>,
    /// Have systemd make the cgroups; cgroupsPath is then "slice:prefix:name"
    #[arg(long)]
    systemd_cgroup: bool,
    /// Go without the cgroups that the user may not create
    #[arg(long, value_name = "WHEN", default_value = "auto")]
    rootless: Rootless,
    /// Old engines pass it, and runc ignores it too.
    #[arg(long = "criu", hide = true)]
    _criu: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Copy, ValueEnum)]
enum Rootless {
    True,
    False,
    Auto,
}

impl Globals {
    pub fn runtime(&self) -> Result<StateRoot> {
        // Root in a user namespace cannot write to /run, unless its engine has mounted its own.
        let personal = is_unprivileged()
            && (!rustix::process::geteuid().is_root()
                || std::env::var_os("USER").is_none_or(|user| user != "root"));
        let run = std::env::var_os("XDG_RUNTIME_DIR").filter(|dir| personal && !dir.is_empty());
        let default = PathBuf::from(run.unwrap_or("/run".into())).join("runtier");
        Ok(StateRoot::new(self.root.as_ref().unwrap_or(&default))?)
    }

    pub fn container(&self, id: &str) -> Result<Container> {
        Ok(self.runtime()?.load(id)?)
    }

    /// Also by the start of its ID or its pod's name, and under any root unless one is named.
    pub fn find(&self, word: &str) -> Result<Container> {
        let found = self.runtime()?.find(word, self.root.is_none());
        found.with_context(|| format!("find {word:?}"))
    }

    /// Under any root, unless one is named.
    pub fn containers(&self) -> Result<Vec<Container>> {
        Ok(self.runtime()?.list_all(self.root.is_none())?)
    }

    pub fn config(&self) -> Result<Config> {
        Ok(runtier_runtime::load_config(self.config.as_deref())?)
    }

    /// The configuration, and the highest of the floors that it, the flag and the program's names set.
    pub fn config_and_floor(&self) -> Result<(Config, Choice)> {
        let config = self.config()?;
        let mut floor = Choice::default()
            .at_least(config.min_tier, "min_tier in the configuration")
            .at_least(self.min_tier.iter().copied().max(), "--min-tier");
        for path in
            runtier_runtime::executable::names().context("follow the links to this program")?
        {
            floor = floor.for_program(&path.file_name().unwrap_or_default().to_string_lossy())?;
        }
        Ok((config, floor))
    }

    /// Another run of `program`, from any folder, with this one's state, configuration and cgroup driver.
    pub fn pass_on(&self, program: &Path) -> Result<Command> {
        let mut command = Command::new(program);
        for (flag, path) in [("--root", &self.root), ("--config", &self.config)] {
            if let Some(path) = path {
                command.arg(flag).arg(absolute(path)?);
            }
        }
        command.args(self.systemd_cgroup.then_some("--systemd-cgroup"));
        Ok(command)
    }

    pub fn placement(&self) -> Placement {
        Placement {
            systemd: self.systemd_cgroup,
            rootless: match self.rootless {
                Rootless::True => true,
                Rootless::False => false,
                Rootless::Auto => is_unprivileged(),
            },
        }
    }
}
