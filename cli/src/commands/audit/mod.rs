mod keep;
mod show;

use std::time::Duration;

use anyhow::Result;
use clap::{Args, Subcommand};

use crate::globals::Globals;
use crate::output::Format;

#[derive(Args)]
#[command(
    args_conflicts_with_subcommands = true,
    subcommand_negates_reqs = true,
    disable_help_subcommand = true
)]
pub struct Audit {
    #[command(subcommand)]
    all: Option<All>,
    #[command(flatten)]
    one: show::Show,
}

#[derive(Subcommand)]
enum All {
    /// List the audit logs
    List {
        /// The output's format
        #[arg(short, long, default_value = "table")]
        format: Format,
    },
    /// Remove the old logs of containers that have been deleted, and print their IDs
    Prune {
        /// Since the last record, such as 12h or 30d
        #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration)]
        older_than: Duration,
    },
}

impl Audit {
    pub fn run(self, globals: &Globals) -> Result<i32> {
        match self.all {
            None => self.one.run(globals),
            Some(All::List { format }) => keep::list(format, globals),
            Some(All::Prune { older_than }) => keep::prune(older_than, globals),
        }
    }
}
