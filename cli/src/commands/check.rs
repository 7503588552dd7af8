use anyhow::Result;
use clap::Args;
use runtier_runtime::Problem;
use runtier_runtime::Tier;
use runtier_runtime::lifecycle::problems;
use serde::Serialize;

use crate::globals::Globals;
use crate::output::print;

#[derive(Args)]
pub struct Check {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Exit with status 1 if this tier cannot run [default: the floor]
    tier: Option<Tier>,
}

#[derive(Serialize)]
struct Report {
    floor: Tier,
    tiers: Vec<Verdict>,
}

#[derive(Serialize)]
struct Verdict {
    tier: Tier,
    available: bool,
    problems: Vec<Problem>,
}

impl Check {
    pub fn run(self, globals: &Globals) -> Result<i32> {
        let (config, floor) = globals.config_and_floor()?;
        let tiers = Tier::ALL.iter().map(|&tier| {
            let problems = problems(tier, &config);
            Verdict {
                tier,
                available: problems.is_empty(),
                problems,
            }
        });
        let tiers: Vec<_> = tiers.collect();
        let needed = self.tier.unwrap_or(floor.tier);
        let failed = tiers
            .iter()
            .any(|verdict| verdict.tier == needed && !verdict.available);
        if self.json {
            print(serde_json::to_string_pretty(&Report {
                floor: floor.tier,
                tiers,
            })?)?;
            return Ok(failed.into());
        }
        for Verdict {
            tier,
            available,
            problems,
        } in tiers
        {
            print(format_args!(
                "{tier:10}{}",
                if available {
                    "available"
                } else {
                    "not available"
                }
            ))?;
            for Problem { cause, cure, .. } in problems {
                print(format_args!(
                    "{:10}cause: {cause}\n{:10}cure:  {cure}",
                    "", ""
                ))?;
            }
        }
        print(format_args!(
            "The floor is {}, from {}.",
            floor.tier, floor.reason
        ))?;
        Ok(failed.into())
    }
}
