//! The command line, which is runc's.

mod attach;
mod commands;
mod forwarder;
mod globals;
mod handover;
mod heap;
mod logging;
mod notify;
mod signals;
mod terminal;

use std::path::Path;

use clap::error::{ContextKind, ErrorKind};
use clap::{Arg, ArgAction, CommandFactory, FromArgMatches, Parser};
use runtier_container::spec::OCI_VERSION;

use commands::Command;
use globals::Globals;

const HELP_LAYOUT: &str = "NAME:\n   {name} - {about}\n\nUSAGE:\n   {usage}\n\n{all-args}";
const SEALED_COMMANDS: [&str; 4] = ["create", "exec", "restore", "run"];
/// `make dist` records it.
const COMMIT: Option<&str> = option_env!("RUNTIER_COMMIT");

/// Open Container Initiative runtime that runs each bundle in namespaces or in its own KVM guest
#[derive(Parser)]
struct Cli {
    #[command(flatten)]
    globals: Globals,
    /// Print the version
    #[arg(short = 'v', long)]
    version: bool,
    #[command(subcommand)]
    command: Option<Command>,
}

/// The name that the program was called by, which may set a floor, or be "runc".
fn program_name() -> String {
    let called = std::env::args_os().next().unwrap_or_default();
    Path::new(&called)
        .file_name()
        .map_or("runtier".into(), |name| name.to_string_lossy().into_owned())
}

/// Runs the command, and returns the exit status.
pub fn main() -> i32 {
    // Otherwise all that follows would be done twice. `protect` has the last word, and reports errors.
    if std::env::args_os().any(|word| SEALED_COMMANDS.iter().any(|name| word == *name)) {
        let _ = runtier::executable::seal();
    }
    heap::prepare();
    let parsed = definition(&program_name())
        .try_get_matches()
        .and_then(|matches| Cli::from_arg_matches(&matches));
    let cli = match parsed {
        Ok(cli) => cli,
        Err(error) => return report_usage(&error),
    };
    let Some(command) = cli.command.filter(|_| !cli.version) else {
        let text = if cli.version {
            version()
        } else {
            definition(&program_name()).render_help().to_string()
        };
        return commands::print(text.trim_end()).unwrap_or(1);
    };
    let failure_status = command.failure_status();
    let outcome = command
        .protect()
        .and_then(|()| logging::start(&cli.globals))
        .and_then(|()| command.run(&cli.globals));
    outcome.unwrap_or_else(|error| {
        logging::fatal(&format!("{error:#}"));
        failure_status
    })
}

pub fn definition(program: &str) -> clap::Command {
    like_runc(Cli::command().name(program.to_owned())).mut_subcommands(|command| {
        let name = format!("{program} {}", command.get_name());
        like_runc(command).display_name(name)
    })
}

/// Go's flags: a switch may be given as `--flag=false`, and a repeated option's last value counts.
fn like_runc(command: clap::Command) -> clap::Command {
    let accept_value = |arg: Arg| match arg.get_action() {
        ArgAction::SetTrue => arg
            .action(ArgAction::Set)
            .num_args(0..=1)
            .require_equals(true)
            .default_value("false")
            .default_missing_value("true")
            .value_name("BOOL")
            .hide_default_value(true)
            .hide_possible_values(true),
        _ => arg,
    };
    command
        .help_template(HELP_LAYOUT)
        .args_override_self(true)
        .mut_args(accept_value)
}

/// Docker reads these lines.
fn version() -> String {
    let version = env!("CARGO_PKG_VERSION");
    let commit = COMMIT.map_or_else(|| format!("v{version}"), str::to_owned);
    let libseccomp = runtier_container::seccomp::library_version().unwrap_or_default();
    format!(
        "{} version {version}\ncommit: {commit}\nspec: {OCI_VERSION}\nlibseccomp: {libseccomp}",
        program_name()
    )
}

fn report_usage(error: &clap::Error) -> i32 {
    if let (ErrorKind::InvalidSubcommand, Some(name)) =
        (error.kind(), error.get(ContextKind::InvalidSubcommand))
    {
        logging::fatal(&format!("No help topic for '{name}'"));
        return 3;
    }
    if !error.use_stderr() {
        return i32::from(error.print().is_err());
    }
    let text = error.to_string();
    let cause: Vec<&str> = text
        .lines()
        .take_while(|line| !line.is_empty())
        .map(str::trim)
        .collect();
    logging::fatal(&format!(
        "{} (see --help)",
        cause.join(" ").trim_start_matches("error: ")
    ));
    1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_definition_is_consistent() {
        definition("runtier").debug_assert();
    }
}
