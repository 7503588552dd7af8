//! The whole command line, as clap parses it.

use std::ffi::OsString;

use clap::{Arg, ArgAction, Args, CommandFactory, FromArgMatches, Parser};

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

/// `words` begin with the program's.
pub fn parse(program: &str, words: &[OsString]) -> Result<Cli, clap::Error> {
    parse_launch(words).map_or_else(
        || Cli::from_arg_matches(&definition(program).try_get_matches_from(words)?),
        Ok,
    )
}

/// To define every command takes several times as long as to parse one. So a command that starts a
/// process is first tried alone. Help and all errors are left to the whole definition.
fn parse_launch(words: &[OsString]) -> Option<Cli> {
    let launch = (words.iter().skip(1)).find_map(|word| Command::launch_named(word.to_str()?))?;
    let alone = like_runc(Globals::augment_args(clap::Command::new("runtier")));
    let matches = alone
        .subcommand(like_runc(launch))
        .try_get_matches_from(words)
        .ok()?;
    Some(Cli {
        globals: Globals::from_arg_matches(&matches).ok()?,
        version: false,
        command: Some(Command::from_arg_matches(&matches).ok()?),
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

    #[test]
    fn only_a_real_launch_is_parsed_alone() {
        let words = |line: &str| Vec::from_iter(line.split(' ').map(OsString::from));
        for line in ["r --debug=false run -d a", "r create a", "r exec a ls -l"] {
            assert!(parse_launch(&words(line)).is_some(), "{line}");
        }
        for line in ["r delete run", "r --root run state a", "r -v run a"] {
            assert!(parse_launch(&words(line)).is_none(), "{line}");
            assert!(parse("r", &words(line)).is_ok(), "{line}");
        }
    }
}
