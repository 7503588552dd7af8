use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::Args;

use crate::globals::Globals;
use crate::output::{Format, print};

#[derive(Args)]
pub struct Ps {
    /// The output's format; json lists the pids alone
    #[arg(short, long, default_value = "table")]
    format: Format,
    /// The container, then options for the host's ps [default: -ef]
    #[arg(
        value_name = "ID [PS OPTIONS]",
        required = true,
        trailing_var_arg = true
    )]
    words: Vec<String>,
}

impl Ps {
    pub fn run(self, globals: &Globals) -> Result<i32> {
        let pids = globals.container(&self.words[0])?.pids()?;
        if let Format::Json = self.format {
            return print(serde_json::to_string(&pids)?);
        }
        let output = match &self.words[1..] {
            [] => Command::new("ps").arg("-ef").output(),
            options => Command::new("ps").args(options).output(),
        };
        let output = output.context("run ps")?;
        ensure!(
            output.status.success(),
            "ps failed: {}",
            String::from_utf8_lossy(&output.stderr).trim()
        );
        let text = String::from_utf8_lossy(&output.stdout);
        let mut lines = text.lines();
        let header = lines.next().unwrap_or_default();
        let column = header
            .split_whitespace()
            .position(|name| name == "PID")
            .context("couldn't find PID field in ps output")?;
        let is_ours = |line: &&str| {
            line.split_whitespace()
                .nth(column)
                .and_then(|pid| pid.parse().ok())
                .is_some_and(|pid| pids.contains(&pid))
        };
        print(
            [header]
                .into_iter()
                .chain(lines.filter(is_ours))
                .collect::<Vec<_>>()
                .join("\n"),
        )
    }
}
