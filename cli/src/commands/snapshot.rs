use std::fs::File;
use std::io::{BufReader, BufWriter, IsTerminal, stdin, stdout};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use runtier_container::Context;
use runtier_runtime::{ListedSnapshot, Snapshots, lifecycle};

use crate::globals::Globals;
use crate::output::{Format, cell, print, table};

#[derive(Subcommand)]
pub enum Snapshot {
    /// Save a sandbox's memory, scratch disk and root, and leave it running
    Create { id: String, name: String },
    /// Take a sandbox's memory, scratch disk and root back to a snapshot
    Rollback { id: String, name: String },
    /// List the snapshots
    List {
        /// The output's format
        #[arg(short, long, default_value = "table")]
        format: Format,
    },
    /// Remove a snapshot; the sandboxes that came from it run on
    Delete(Named),
    /// Write a snapshot to a file, for `import` on another host
    Export {
        #[command(flatten)]
        snapshot: Named,
        /// Or - for standard output
        file: PathBuf,
    },
    /// Add an exported snapshot, and print its name
    Import {
        /// Or - for standard input
        file: PathBuf,
        /// [default: the one that it had]
        name: Option<String>,
        /// Who may use it, such as kubernetes/NAMESPACE [default: the one that made it]
        #[arg(long, value_name = "NAME")]
        tenant: Option<String>,
    },
}

#[derive(Args)]
pub struct Named {
    name: String,
    /// Whose it is, if several tenants have one of that name
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
}

impl Snapshot {
    pub fn run(self, globals: &Globals) -> Result<i32> {
        let config = globals.config()?;
        let store = Snapshots::of(&config);
        let owner = |it: &Named| store.owner_of(&it.name, it.tenant.as_deref());
        match self {
            Self::Create { id, name } => lifecycle::snapshot(&globals.find(&id)?, &name, &config)?,
            Self::Rollback { id, name } => {
                lifecycle::rollback(&globals.find(&id)?, &name, &config)?
            }
            Self::List { format } => return list(store.list()?, format),
            Self::Delete(snapshot) => store.delete(&owner(&snapshot)?, &snapshot.name)?,
            Self::Export { snapshot, file } => {
                export(&store, &owner(&snapshot)?, &snapshot.name, &file)?
            }
            Self::Import { file, name, tenant } => {
                let (source, name, tenant) =
                    (file.to_string_lossy(), name.as_deref(), tenant.as_deref());
                if source == "-" {
                    return print(store.import(stdin().lock(), &source, name, tenant)?);
                }
                let input = File::open(&file).with_action(|| format!("open {source}"))?;
                return print(store.import(BufReader::new(input), &source, name, tenant)?);
            }
        }
        Ok(0)
    }
}

fn export(store: &Snapshots, tenant: &str, name: &str, path: &Path) -> Result<()> {
    if path != "-" {
        return Ok(store.export_to(tenant, name, path)?);
    }
    ensure!(
        !stdout().is_terminal(),
        "standard output is a terminal: name a file"
    );
    Ok(store.export(tenant, name, BufWriter::new(stdout().lock()))?)
}

fn list(snapshots: Vec<ListedSnapshot>, format: Format) -> Result<i32> {
    let row = |it: ListedSnapshot| {
        (it.problem.iter()).for_each(|problem| log::warn!("{problem}"));
        let of = it.containers.first().map(|id| format!("{id:.12}"));
        [
            it.name,
            cell(Some(it.tenant)),
            cell(of),
            it.containers.len().to_string(),
            format!("{} MiB", it.disk_bytes.div_ceil(1 << 20)),
            cell(it.created),
        ]
    };
    match format {
        Format::Json => print(serde_json::to_string(&snapshots)?),
        Format::Table => {
            let header = ["NAME", "TENANT", "OF", "CONTAINERS", "ON DISK", "CREATED"];
            print(table(header, snapshots.into_iter().map(row)))
        }
    }
}
