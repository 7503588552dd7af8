//! The whole command line, as clap parses it.

use clap::{Arg, ArgAction, CommandFactory, Parser};

use crate::commands::Command;
use crate::globals::Globals;

const HELP_LAYOUT: &str = "NAME:\n   {name} - {about}\n\nUSAGE:\n   {usage}\n\n{all-args}";

/// Open Container Initiative runtime that runs each bundle in namespaces or in its own KVM guest
#[derive(Parser)]
pub struct Cli {
    #[command(flatten)]
    pub globals: Globals,
    /// Print the version
    #[arg(short = 'v', long)]
    pub version: bool,
    #[command(subcommand)]
    pub command: Option<Command>,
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_definition_is_consistent() {
        definition("runtier").debug_assert();
    }
}
