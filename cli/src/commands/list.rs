use anyhow::Result;
use clap::Args;
use runtier_container::Context;
use runtier_runtime::State;
use runtier_runtime::lifecycle;

use crate::globals::Globals;
use crate::output::{Format, print, table};

#[derive(Args)]
pub struct List {
    /// The output's format
    #[arg(short, long, default_value = "table")]
    format: Format,
    /// Print only the IDs
    #[arg(short, long)]
    quiet: bool,
}

impl List {
    pub fn run(self, globals: &Globals) -> Result<i32> {
        // The default root appears with the first container, but one that was named may be a typo.
        if let Some(root) = &globals.root {
            root.metadata()
                .with_action(|| format!("open {}", root.display()))?;
        }
        let containers = globals.runtime()?.list()?;
        let states = containers.iter().filter_map(|container| {
            lifecycle::state(container)
                .inspect_err(|error| log::warn!("status of {}: {error}", container.id()))
                .ok()
        });
        let states: Vec<State> = states.collect();
        match self.format {
            _ if self.quiet => states.iter().try_fold(0, |_, state| print(&state.id)),
            // runc prints an empty list as null.
            Format::Json => print(serde_json::to_string(
                &Some(&states).filter(|states| !states.is_empty()),
            )?),
            Format::Table => {
                let header = ["ID", "PID", "STATUS", "BUNDLE", "CREATED", "OWNER"];
                print(table(header, states.into_iter().map(row)))
            }
        }
    }
}

fn row(state: State) -> [String; 6] {
    [
        state.id,
        state.pid.to_string(),
        state.status.to_string(),
        state.bundle.display().to_string(),
        state.created,
        state.owner,
    ]
}
