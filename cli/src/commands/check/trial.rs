//! `check --run`: takes a real sandbox through its life, and times each step.

use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{SigSet, Signal};
use runtier_network::VethPair;
use runtier_runtime::{Config, Tier};
use serde::Serialize;
use serde_json::Value;

use super::sandbox::{STEP_LIMIT, Sandbox, WORKLOAD};
use super::workload::{BOOT_ID, PORT};
use crate::globals::Globals;

#[derive(Serialize)]
pub struct Step {
    pub name: &'static str,
    pub milliseconds: u128,
    pub error: Option<String>,
}

struct Trial<'a> {
    tier: Tier,
    sandbox: Sandbox<'a>,
    network: VethPair,
    /// How many clients the workload has had. Only its memory holds the same number.
    clients: u32,
    steps: Vec<Step>,
}

pub fn run(globals: &Globals, config: &Config, tier: Tier) -> Result<Vec<Step>> {
    // An interrupt waits until the sandbox is gone.
    let interrupts = SigSet::from_iter([Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM]);
    interrupts.thread_block()?;
    let steps = Trial::prepare(globals, tier).map(|trial| trial.run(config));
    interrupts.thread_unblock()?;
    steps
}

impl<'a> Trial<'a> {
    fn prepare(globals: &'a Globals, tier: Tier) -> Result<Self> {
        let network = VethPair::create().context("make a network for the trial")?;
        Ok(Self {
            tier,
            sandbox: Sandbox::prepare(globals, tier, &network.server_path())?,
            network,
            clients: 0,
            steps: Vec::new(),
        })
    }

    fn run(mut self, config: &Config) -> Vec<Step> {
        if self.tier.has_templates() && config.uses_templates() {
            self.step("template", |trial| {
                trial.sandbox.runtime(&["template", "warm"]).map(drop)
            });
        }
        if self.step("start", |trial| trial.command(&["run", "--detach"])) {
            self.step("exec", Self::exec);
            let is_reached = self.step("network", Self::ask);
            self.step("pause", Self::pause);
            if self.tier.has_own_kernel() {
                self.step("checkpoint", |trial| {
                    trial.command(&["checkpoint"])?;
                    trial.command(&["restore", "--detach"])?;
                    if is_reached {
                        trial.ask()
                    } else {
                        trial.exec()
                    }
                });
            }
        }
        self.step("delete", |trial| trial.command(&["delete", "--force"]));
        self.steps
    }

    /// Whether it succeeded.
    fn step(&mut self, name: &'static str, work: impl FnOnce(&mut Self) -> Result<()>) -> bool {
        let start = Instant::now();
        let error = work(self).err().map(|error| format!("{error:#}"));
        let succeeded = error.is_none();
        self.steps.push(Step {
            name,
            milliseconds: start.elapsed().as_millis(),
            error,
        });
        succeeded
    }

    fn command(&self, words: &[&str]) -> Result<()> {
        let arguments = [words, &[&self.sandbox.id]].concat();
        self.sandbox.runtime(&arguments).map(drop)
    }

    fn exec(&mut self) -> Result<()> {
        let arguments = [&["exec", &self.sandbox.id][..], &WORKLOAD].concat();
        let (seen, host) = (
            self.sandbox.runtime(&arguments)?,
            std::fs::read_to_string(BOOT_ID)?,
        );
        ensure!(
            seen.len() == host.len() && (seen != host) == self.tier.has_own_kernel(),
            "it saw the boot ID {seen:?}, and the host's is {host:?}"
        );
        Ok(())
    }

    fn ask(&mut self) -> Result<()> {
        let start = Instant::now();
        let stream = loop {
            match self.network.connect(PORT, STEP_LIMIT) {
                // The workload may not listen yet.
                Err(error)
                    if error.kind() == ErrorKind::ConnectionRefused
                        && start.elapsed() < STEP_LIMIT =>
                {
                    std::thread::sleep(Duration::from_millis(5));
                }
                other => break other.context("connect to the sandbox")?,
            }
        };
        stream.set_read_timeout(Some(STEP_LIMIT))?;
        let answer = io::read_to_string(stream).context("read from the sandbox")?;
        self.clients += 1;
        let clients = self.clients;
        ensure!(
            answer == clients.to_string(),
            "the sandbox answered {answer:?}, not {clients}"
        );
        Ok(())
    }

    fn pause(&mut self) -> Result<()> {
        self.command(&["pause"])?;
        let state = self.sandbox.runtime(&["state", &self.sandbox.id]);
        self.command(&["resume"])?;
        let state: Value = serde_json::from_str(&state?)?;
        let status = &state["status"];
        ensure!(status == "paused", "its status was {status}");
        Ok(())
    }
}
