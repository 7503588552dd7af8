//! The files of deploy/, with this installation's paths, printed or merged into an engine's own.

mod containerd;
mod file;
mod json;
mod toml;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;

use crate::output::print;
use containerd::Containerd;
use file::ConfigFile;

macro_rules! deployed {
    ($name:literal) => {
        include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/", $name))
    };
}
use deployed;

/// Where the files of deploy/ expect the programs, as the start of a quoted path.
const PACKAGED_PROGRAMS: &str = "\"/usr/bin/";

#[derive(Args)]
pub struct Options {
    /// Merge the settings into the engine's configuration, and keep a backup
    #[arg(long)]
    write: bool,
    /// The engine's configuration file, if it is not in the usual place
    #[arg(long, value_name = "FILE")]
    file: Option<PathBuf>,
}

#[derive(Clone, Copy)]
pub enum Engine {
    Docker,
    Containerd,
    Crio,
    Podman,
}

impl Engine {
    fn usual_file(self) -> &'static Path {
        Path::new(match self {
            Self::Docker => "/etc/docker/daemon.json",
            Self::Containerd => "/etc/containerd/config.toml",
            Self::Crio => "/etc/crio/crio.conf.d/50-runtier.conf",
            Self::Podman => "/etc/containers/containers.conf.d/50-runtier.conf",
        })
    }

    fn next_step(self) -> &'static str {
        match self {
            Self::Docker => "Have Docker read it: systemctl reload docker",
            Self::Containerd => "Restart containerd: systemctl restart containerd",
            Self::Crio => "Restart CRI-O: systemctl restart crio",
            Self::Podman => "Podman needs no restart.",
        }
    }

    /// `text` with the settings of `template` in it.
    fn merge(self, text: &str, template: &str) -> Result<String> {
        match self {
            Self::Docker => json::merge(text, template),
            _ => toml::merge(text, template),
        }
    }
}

impl Options {
    pub fn run(self, engine: Engine, programs: &Path) -> Result<i32> {
        let path = self.file.as_deref().unwrap_or(engine.usual_file());
        let outcome = if self.write {
            write(engine, path, programs)
        } else {
            show(engine, path, programs)
        };
        outcome.with_context(|| path.display().to_string())
    }
}

fn show(engine: Engine, path: &Path, programs: &Path) -> Result<i32> {
    // Only containerd's settings depend on what its file says.
    let text = match engine {
        Engine::Containerd => ConfigFile::read(path)?.text,
        _ => String::new(),
    };
    let template = template(engine, &text, programs)?;
    print(engine.merge("", &template)?.trim())
}

fn write(engine: Engine, path: &Path, programs: &Path) -> Result<i32> {
    let file = ConfigFile::read_locked(path)?;
    let merged = engine.merge(&file.text, &template(engine, &file.text, programs)?)?;
    let confirm = || match engine {
        Engine::Containerd => Containerd::installed().confirm_handlers(path),
        _ => Ok(()),
    };
    let name = path.display();
    if merged == file.text {
        confirm()?;
        return print(format_args!("{name} is up to date."));
    }
    match file.save(&merged, confirm)? {
        Some(backup) => print(format_args!(
            "Updated {name}; the old one is {}.",
            backup.display()
        ))?,
        None => print(format_args!("Wrote {name}."))?,
    };
    print(engine.next_step())
}

/// The settings for this host. `text` is what the engine's file holds now.
fn template(engine: Engine, text: &str, programs: &Path) -> Result<String> {
    let packaged = match engine {
        Engine::Docker => deployed!("docker/daemon.json").into(),
        Engine::Containerd => Containerd::installed().template(text)?,
        Engine::Crio => without_missing_monitor(deployed!("crio/50-runtier.conf")),
        Engine::Podman => deployed!("podman/50-runtier.conf").into(),
    };
    let names = packaged.split(PACKAGED_PROGRAMS).skip(1);
    let mut named = names.filter_map(|rest| Some(programs.join(rest.split_once('"')?.0)));
    if let Some(missing) = named.find(|program| !program.exists()) {
        let missing = missing.display();
        log::warn!("{missing} is missing: run `runtier setup guest` before you use it");
    }
    // JSON's escapes are TOML's too.
    let quoted = serde_json::to_string(&programs.join("")).context("name this program's folder")?;
    Ok(packaged.replace(PACKAGED_PROGRAMS, &quoted[..quoted.len() - 1]))
}

/// CRI-O does not start if a handler's conmon is missing. Without the key, it searches its PATH.
fn without_missing_monitor(template: &str) -> String {
    let is_usable = |line: &&str| match line.strip_prefix("monitor_path = ") {
        Some(path) => Path::new(path.trim().trim_matches('"')).exists(),
        None => true,
    };
    template.split_inclusive('\n').filter(is_usable).collect()
}
