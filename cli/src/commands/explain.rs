use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use runtier_runtime::Bundle;
use runtier_runtime::lifecycle;

use crate::globals::Globals;
use crate::output::print;

#[derive(Args)]
pub struct Explain {
    /// The folder that holds config.json
    #[arg(short, long, value_name = "DIR", default_value = ".")]
    bundle: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Explain {
    pub fn run(self, globals: &Globals) -> Result<i32> {
        let (config, floor) = globals.config_and_floor()?;
        let bundle = Bundle::load(&self.bundle)?;
        let runtime = globals.runtime()?;
        let report = lifecycle::explain(&runtime, bundle, floor, &config, globals.placement())?;
        if self.json {
            print(serde_json::to_string_pretty(&report)?)?;
        } else {
            let (tier, reason) = (report.tier, &report.reason);
            print(format_args!("The tier is {tier}, from {reason}."))?;
            for change in &report.changes {
                print(format_args!("changed  {change}"))?;
            }
            for refusal in &report.refusals {
                print(format_args!("refused  {refusal}"))?;
            }
        }
        Ok((!report.refusals.is_empty()).into())
    }
}
