use std::path::PathBuf;

use anyhow::Result;
use clap::Subcommand;
use runtier::PolicyFile;

use super::print;
use crate::cli::globals::Globals;

#[derive(Subcommand)]
pub enum Policy {
    /// Validate a policy's file, and print its digest
    Check { file: PathBuf },
    /// Switch a running sandbox to a policy, and close the connections that it forbids
    Apply { id: String, name: String },
}

impl Policy {
    pub fn run(self, globals: &Globals) -> Result<i32> {
        match self {
            Self::Check { file } => {
                let policy = PolicyFile::read(&file)?;
                // A policy may well be checked on another machine than it is for.
                for problem in policy.unusable_files() {
                    log::warn!("create would fail on this host: {problem}");
                }
                print(format_args!(
                    "{} is valid; its digest is {}",
                    file.display(),
                    policy.digest()
                ))
            }
            Self::Apply { id, name } => {
                let container = globals.container(&id)?;
                Ok(container
                    .apply_policy(&name, &globals.config()?)
                    .map(|()| 0)?)
            }
        }
    }
}
