use anyhow::Result;
use clap::Args;
use runtier_audit::ascii;
use runtier_runtime::lifecycle::{Overview, overviews};

use crate::globals::Globals;
use crate::output::{Format, cell, print, table};

#[derive(Args)]
pub struct Sandboxes {
    /// The output's format
    #[arg(short, long, default_value = "table")]
    format: Format,
}

impl Sandboxes {
    pub fn run(self, globals: &Globals) -> Result<i32> {
        let all = overviews(&globals.containers()?, &globals.config()?);
        let header = [
            "ID", "POD", "TIER", "TENANT", "POLICY", "STATUS", "MEMORY", "GATEWAY",
        ];
        match self.format {
            Format::Json => print(ascii(&serde_json::to_string(&all)?)),
            Format::Table => print(table(header, all.into_iter().map(row))),
        }
    }
}

fn row(mut sandbox: Overview) -> [String; 8] {
    // As engines show their own.
    if sandbox.id.len() == 64 && sandbox.id.bytes().all(|it| it.is_ascii_hexdigit()) {
        sandbox.id.truncate(12);
    }
    let gateway = (sandbox.gateway_is_up).map(|is_up| if is_up { "up" } else { "down" }.into());
    [
        sandbox.id,
        cell(sandbox.pod),
        sandbox.tier.to_string(),
        cell(sandbox.tenant),
        cell(sandbox.policy),
        sandbox.status,
        format!("{} MiB", sandbox.memory_bytes.div_ceil(1 << 20)),
        cell(gateway),
    ]
}
