//! One file for each command. Each returns the program's exit status.

mod audit;
mod audit_logs;
mod check;
mod checkpoint;
mod create;
mod events;
mod exec;
mod explain;
mod kill;
mod list;
mod metrics;
mod policy;
mod ps;
mod run;
mod sandboxes;
mod setup;
mod snapshot;
mod spec;
mod start;
mod template;
mod update;

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use runtier_runtime::lifecycle;

use super::globals::Globals;
use crate::identity::program_name;
use crate::output::print;
use start::start;

#[derive(Subcommand)]
pub enum Command {
    /// Show or verify a container's audit log, or list and prune them all
    Audit(audit::Audit),
    /// Show which tiers this host can run, and why not
    Check(check::Check),
    /// What `check --run` starts in its sandboxes
    #[command(hide = true)]
    CheckWorkload(check::Workload),
    /// Save a running container to a folder
    Checkpoint(checkpoint::Checkpoint),
    /// Create a container, and leave it waiting for `start`
    Create(create::Create),
    /// Delete a container and all that it holds
    Delete {
        /// Kill it if it is running; a missing container is no error
        #[arg(short, long)]
        force: bool,
        id: String,
    },
    /// Print a container's statistics and OOM events
    Events(events::Events),
    /// Run a further process in a container
    Exec(Box<exec::Exec>),
    /// Show a bundle's tier, and what that tier would change or refuse
    Explain(explain::Explain),
    /// Print what this runtime supports, as JSON
    Features,
    /// Send a signal to a container's first process
    Kill(kill::Kill),
    /// List the containers under the state root
    List(list::List),
    /// Print the sandboxes and their traffic, for Prometheus
    Metrics,
    /// Freeze all of a container's processes
    Pause { id: String },
    /// Check or suggest an egress policy, or change a running sandbox's
    #[command(subcommand)]
    Policy(policy::Policy),
    /// List a container's processes
    Ps(ps::Ps),
    /// Start a copy of a saved container
    Restore(checkpoint::Restore),
    /// Resume a paused container
    Resume { id: String },
    /// Create and start a container
    Run(run::Run),
    /// List the sandboxes of every engine on this host
    Sandboxes(sandboxes::Sandboxes),
    /// Register runtier with an engine, or install the guest's files
    #[command(subcommand, arg_required_else_help = false)]
    Setup(setup::Setup),
    /// Save a sandbox under a name, roll it back, and manage those that are saved
    #[command(subcommand)]
    Snapshot(snapshot::Snapshot),
    /// Write a starting config.json
    Spec(spec::Spec),
    /// Start a created container's program
    Start { id: String },
    /// Print a container's state, as JSON
    State { id: String },
    /// Write a sandbox's guest to disk until it is needed
    Suspend { id: String },
    /// Manage the saved guests that sandboxes start from
    #[command(subcommand)]
    Template(template::Template),
    /// Change a container's resource limits
    Update(Box<update::Update>),
    /// Bring a suspended sandbox back
    Wake { id: String },
}

impl Command {
    /// The definition of one of those that engines start processes with.
    pub fn launch_named(name: &str) -> Option<clap::Command> {
        let named = clap::Command::new;
        match name {
            "create" => Some(create::Create::augment_args(named("create"))),
            "exec" => Some(exec::Exec::augment_args(named("exec"))),
            "run" => Some(run::Run::augment_args(named("run"))),
            _ => None,
        }
    }

    /// `exec` keeps status 1 for the process itself.
    pub fn failure_status(&self) -> i32 {
        if matches!(self, Self::Exec(_)) {
            255
        } else {
            1
        }
    }

    /// The commands that fork into a container must run from a file that it cannot write.
    pub fn protect(&self) -> Result<()> {
        // `create`, `restore` and `run` decide when they have read the bundle.
        if matches!(self, Self::Exec(_)) {
            runtier_runtime::executable::seal()?;
        }
        Ok(())
    }

    pub fn run(self, globals: &Globals) -> Result<i32> {
        match self {
            Self::Audit(audit) => return audit.run(globals),
            Self::Check(check) => return check.run(globals),
            Self::CheckWorkload(workload) => return workload.run(),
            Self::Checkpoint(checkpoint) => checkpoint.run(globals)?,
            Self::Create(create) => create
                .run(globals)
                .with_context(|| format!("{} create failed", program_name()))?,
            Self::Delete { force, id } => lifecycle::delete_by_id(&globals.runtime()?, &id, force)?,
            Self::Events(events) => events.run(globals)?,
            Self::Exec(exec) => return exec.run(globals).context("exec failed"),
            Self::Explain(explain) => return explain.run(globals),
            Self::Features => {
                // A faulty configuration is for `create` to report.
                let floor = globals.config_and_floor().map(|(_, floor)| floor.tier);
                let features = lifecycle::features(floor.unwrap_or_default());
                return print(format_args!("{features:#}"));
            }
            Self::Kill(kill) => kill.run(globals)?,
            Self::List(list) => return list.run(globals),
            Self::Metrics => return metrics::run(globals),
            Self::Pause { id } => lifecycle::pause(&mut globals.container(&id)?)?,
            Self::Policy(policy) => return policy.run(globals),
            Self::Ps(ps) => return ps.run(globals),
            Self::Restore(restore) => return restore.run(globals).context("restore failed"),
            Self::Resume { id } => lifecycle::resume(&mut globals.container(&id)?)?,
            Self::Run(run) => {
                return run
                    .run(globals, None)
                    .with_context(|| format!("{} run failed", program_name()));
            }
            Self::Sandboxes(sandboxes) => return sandboxes.run(globals),
            Self::Setup(setup) => return setup.run(),
            Self::Snapshot(snapshot) => return snapshot.run(globals),
            Self::Spec(spec) => spec.run()?,
            Self::Start { id } => start(&mut globals.container(&id)?)?,
            Self::State { id } => {
                return print(serde_json::to_string_pretty(&lifecycle::state(
                    &globals.container(&id)?,
                )?)?);
            }
            Self::Suspend { id } => lifecycle::suspend(&globals.find(&id)?, &globals.config()?)?,
            Self::Template(template) => return template.run(globals),
            Self::Update(update) => update.run(globals)?,
            Self::Wake { id } => lifecycle::wake(&globals.find(&id)?)?,
        }
        Ok(0)
    }
}
