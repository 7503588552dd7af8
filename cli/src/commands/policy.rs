use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Subcommand;
use runtier_runtime::PolicyFile;

use crate::globals::Globals;
use crate::output::print;

#[derive(Subcommand)]
pub enum Policy {
    /// Validate a policy and the files that it names, and print its digest
    Check {
        /// Leave out the secrets and the roots, as on another host than the policy is for
        #[arg(long)]
        skip_files: bool,
        file: PathBuf,
    },
    /// Switch a running sandbox to a policy, and close the connections that it forbids
    Apply { id: String, name: String },
}

impl Policy {
    pub fn run(self, globals: &Globals) -> Result<i32> {
        match self {
            Self::Check { skip_files, file } => {
                let policy = PolicyFile::read(&file)?;
                let problems = if skip_files {
                    Vec::new()
                } else {
                    policy.unusable_files()
                };
                if !problems.is_empty() {
                    let causes: Vec<_> = problems.iter().map(ToString::to_string).collect();
                    bail!("{}", causes.join("; "));
                }
                print(format_args!(
                    "{} is valid; its digest is {}",
                    file.display(),
                    policy.digest()
                ))
            }
            Self::Apply { id, name } => {
                let container = globals.container(&id)?;
                Ok(
                    runtier_runtime::apply_policy(&container, &name, &globals.config()?)
                        .map(|()| 0)?,
                )
            }
        }
    }
}
