use anyhow::Result;
use clap::Args;
use runtier::State;
use runtier_container::Context;

use super::{Format, print};
use crate::cli::globals::Globals;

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
            container
                .state()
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
            Format::Table => print(table(&states)),
        }
    }
}

fn table(states: &[State]) -> String {
    let header = ["ID", "PID", "STATUS", "BUNDLE", "CREATED", "OWNER"].map(String::from);
    let row = |state: &State| {
        let State {
            id,
            pid,
            status,
            bundle,
            created,
            owner,
            ..
        } = state;
        [
            id.clone(),
            pid.to_string(),
            status.to_string(),
            bundle.display().to_string(),
            created.clone(),
            owner.clone(),
        ]
    };
    let rows: Vec<[String; 6]> = [header].into_iter().chain(states.iter().map(row)).collect();
    let widths: [usize; 6] = std::array::from_fn(|column| {
        rows.iter()
            .map(|row| row[column].chars().count() + 3)
            .fold(12, usize::max)
    });
    let line = |row: &[String; 6]| {
        let cells: String = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}"))
            .collect();
        cells.trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}
