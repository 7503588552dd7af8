use anyhow::Result;
use clap::Subcommand;
use runtier_runtime::Templates;

use crate::globals::Globals;
use crate::output::{Format, print, table};

#[derive(Subcommand)]
pub enum Template {
    /// Build a template now, so that the first sandbox need not
    Warm {
        /// As `list` shows them, such as kubernetes/NAMESPACE [default: local]
        #[arg(long, value_name = "NAME")]
        tenant: Option<String>,
        /// For guests with this memory limit [default: for those with no limits]
        #[arg(long, value_name = "MIB")]
        memory: Option<u64>,
    },
    /// List the templates, the most recently used first
    List {
        /// The output's format
        #[arg(short, long, default_value = "table")]
        format: Format,
    },
    /// Remove the templates that are stale, damaged or unusable, and print their names
    Prune {
        /// Remove every template
        #[arg(short, long)]
        all: bool,
    },
}

impl Template {
    pub fn run(self, globals: &Globals) -> Result<i32> {
        let config = globals.config()?;
        let templates = Templates::new(&config)?;
        match self {
            Self::Warm { tenant, memory } => Ok(templates.warm(tenant, memory).map(|()| 0)?),
            Self::Prune { all } => {
                (templates.prune(all)?.iter()).try_fold(0, |_, one| print(&one.name))
            }
            Self::List { format } => match format {
                Format::Json => print(serde_json::to_string(&templates.list()?)?),
                Format::Table => {
                    let header = [
                        "NAME", "STATE", "TENANT", "VCPUS", "MEMORY", "ON DISK", "USED",
                    ];
                    print(table(header, templates.list()?.into_iter().map(row)))
                }
            },
        }
    }
}

fn row(template: runtier_runtime::Template) -> [String; 7] {
    let known = |text: Option<String>| text.unwrap_or_else(|| "-".into());
    [
        template.name,
        template.state.into(),
        known(template.tenant),
        known(template.vcpus.map(|count| count.to_string())),
        known(template.memory_mib.map(|mib| format!("{mib} MiB"))),
        format!("{} MiB", template.disk_bytes.div_ceil(1 << 20)),
        template.used,
    ]
}
