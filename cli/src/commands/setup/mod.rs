//! Completing an installation, and telling the engines about it.

mod engine;
mod guest;
mod replace;

use std::path::Path;

use anyhow::{Context, Result};
use clap::Subcommand;

use engine::{Engine, Options};

#[derive(Subcommand)]
pub enum Setup {
    /// Print or write Docker's runtimes [file: /etc/docker/daemon.json]
    Docker(Options),
    /// Print or write containerd's CRI handlers [file: /etc/containerd/config.toml]
    Containerd(Options),
    /// Print or write CRI-O's handlers [file: /etc/crio/crio.conf.d/50-runtier.conf]
    Crio(Options),
    /// Print or write Podman's runtimes [file: /etc/containers/containers.conf.d/50-runtier.conf]
    Podman(Options),
    /// Install the guest's kernel and agent, the shim and the other program names beside this program
    Guest(guest::Guest),
}

impl Setup {
    pub fn run(self) -> Result<i32> {
        let program = runtier_runtime::executable::path().context("find this program")?;
        let programs = program.parent().unwrap_or(Path::new("/"));
        match self {
            Self::Docker(options) => options.run(Engine::Docker, programs),
            Self::Containerd(options) => options.run(Engine::Containerd, programs),
            Self::Crio(options) => options.run(Engine::Crio, programs),
            Self::Podman(options) => options.run(Engine::Podman, programs),
            Self::Guest(guest) => guest.run(programs),
        }
    }
}
