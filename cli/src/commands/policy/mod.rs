mod suggest;

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Subcommand;
use runtier_runtime::{Error, PolicyFile, allow_destination, apply_policy, reload_policy};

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
    /// Let a running sandbox reach one more destination, until a switch or a restart
    Allow {
        id: String,
        /// As in a policy, such as example.com:443
        target: String,
    },
    /// Read the rules and the secrets again, for every sandbox that has this policy or else any
    Reload { name: Option<String> },
    /// Print the narrowest policy that covers what a sandbox did or was refused
    Suggest { id: String },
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
                Ok(apply_policy(&globals.find(&id)?, &name, &globals.config()?).map(|()| 0)?)
            }
            Self::Allow { id, target } => {
                Ok(
                    allow_destination(&globals.find(&id)?, &target, &globals.config()?)
                        .map(|()| 0)?,
                )
            }
            Self::Reload { name } => reload(name.as_deref(), globals),
            Self::Suggest { id } => suggest::run(&id, globals),
        }
    }
}

/// One that fails keeps its rules, and does not hold up the others.
fn reload(name: Option<&str>, globals: &Globals) -> Result<i32> {
    let (config, mut status) = (globals.config()?, 0);
    // A misspelt name must not pass for one that no sandbox has.
    name.map(|it| PolicyFile::named(it, &config)).transpose()?;
    for container in globals.containers()? {
        match reload_policy(&container, name, &config) {
            Ok(None) | Err(Error::NotFound) => {}
            Ok(Some(policy)) => drop(print(format_args!("{} {policy}", container.id()))),
            Err(error) => {
                log::error!("container {} keeps its rules: {error}", container.id());
                status = 1;
            }
        }
    }
    Ok(status)
}
