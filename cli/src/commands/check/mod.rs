mod sandbox;
mod trial;
mod workload;

use anyhow::{Context, Result, ensure};
use clap::Args;
use runtier_runtime::lifecycle::problems;
use runtier_runtime::{Problem, Tier, is_unprivileged};
use serde::Serialize;

use crate::globals::Globals;
use crate::identity::build;
use crate::output::print;
use trial::Step;
pub use workload::Workload;

#[derive(Args)]
pub struct Check {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Start a sandbox in the tier, or in each from the floor up, and time what it can do
    #[arg(long)]
    run: bool,
    /// Exit with status 1 if this tier cannot run [default: the floor]
    tier: Option<Tier>,
}

#[derive(Serialize)]
struct Report {
    #[serde(skip_serializing_if = "Option::is_none")]
    host: Option<String>,
    floor: Tier,
    tiers: Vec<Verdict>,
}

#[derive(Serialize)]
struct Verdict {
    tier: Tier,
    available: bool,
    problems: Vec<Problem>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    steps: Vec<Step>,
}

impl Check {
    pub fn run(self, globals: &Globals) -> Result<i32> {
        ensure!(!(self.run && is_unprivileged()), "check --run needs root");
        let (config, floor) = globals.config_and_floor()?;
        let needed = self.tier.unwrap_or(floor.tier);
        ensure!(
            !self.run || needed >= floor.tier,
            "no sandbox runs in {needed}: the floor is {}, from {}",
            floor.tier,
            floor.reason
        );
        let mut tiers = Vec::new();
        for &tier in Tier::ALL {
            let problems = problems(tier, &config);
            let is_chosen = self.tier.map_or(tier >= floor.tier, |named| named == tier);
            let is_tried = self.run && is_chosen && problems.is_empty();
            let steps = is_tried.then(|| trial::run(globals, &config, tier));
            let verdict = Verdict {
                tier,
                available: problems.is_empty(),
                problems,
                steps: steps.transpose()?.unwrap_or_default(),
            };
            if !self.json {
                verdict.print()?;
            }
            tiers.push(verdict);
        }
        let failed = tiers.iter().any(|verdict| {
            (verdict.tier == needed && !verdict.available)
                || verdict.steps.iter().any(|step| step.error.is_some())
        });
        let host = self.run.then(describe_host).transpose()?;
        if self.json {
            let floor = floor.tier;
            let report = Report { host, floor, tiers };
            print(serde_json::to_string_pretty(&report)?)?;
        } else {
            let (tier, reason) = (floor.tier, floor.reason);
            print(format_args!("The floor is {tier}, from {reason}."))?;
            host.map(print).transpose()?;
        }
        Ok(failed.into())
    }
}

impl Verdict {
    fn print(&self) -> Result<()> {
        let not = if self.available { "" } else { "not " };
        print(format_args!("{:10}{not}available", self.tier))?;
        for Problem { cause, cure, .. } in &self.problems {
            print(format_args!(
                "{0:10}cause: {cause}\n{0:10}cure:  {cure}",
                ""
            ))?;
        }
        for step in &self.steps {
            let outcome = (step.error.as_ref()).map_or("ok".into(), |why| format!("FAILED: {why}"));
            let (name, time) = (step.name, step.milliseconds);
            print(format_args!("{:10}{name:11}{time:6} ms  {outcome}", ""))?;
        }
        Ok(())
    }
}

/// What a report of a fault needs.
fn describe_host() -> Result<String> {
    let read = |path: &'static str| std::fs::read_to_string(path).context(path);
    let (linux, processors) = (read("/proc/sys/kernel/osrelease")?, read("/proc/cpuinfo")?);
    let field = |name: &str| (processors.lines()).find_map(|line| line.strip_prefix(name));
    // On arm64 it has only numbers.
    let numbers = field("CPU implementer\t: ").zip(field("CPU part\t: "));
    let model = (field("model name\t: ").map(String::from))
        .or(numbers.map(|(maker, part)| format!("the processor {part} of implementer {maker}")))
        .unwrap_or("an unnamed processor".into());
    let (build, linux) = (build(), linux.trim());
    Ok(format!("runtier {build} on Linux {linux} and {model}"))
}
