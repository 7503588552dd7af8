//! Writes the manual pages and the shell completions under the given `share` folder.
//!
//! It is a program of its own to keep the generators out of the runtime.

#![allow(dead_code, reason = "only the definition is used")]

// The program's modules, under the names by which they import each other.
#[path = "../src/attach.rs"]
mod attach;
#[path = "../src/commands/mod.rs"]
mod commands;
#[path = "../src/definition.rs"]
mod definition;
#[path = "../src/forwarder.rs"]
mod forwarder;
#[path = "../src/globals.rs"]
mod globals;
#[path = "../src/handover.rs"]
mod handover;
#[path = "../src/identity.rs"]
mod identity;
#[path = "../src/logging.rs"]
mod logging;
#[path = "../src/notify.rs"]
mod notify;
#[path = "../src/output.rs"]
mod output;
#[path = "../src/signals.rs"]
mod signals;
#[path = "../src/terminal.rs"]
mod terminal;

use std::fs::{File, create_dir_all};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap_complete::Shell;

const COMPLETIONS: [(Shell, &str, &str); 3] = [
    (Shell::Bash, "bash-completion/completions", "runtier"),
    (Shell::Fish, "fish/vendor_completions.d", "runtier.fish"),
    (Shell::Zsh, "zsh/site-functions", "_runtier"),
];

fn main() -> Result<()> {
    let share = PathBuf::from(std::env::args_os().nth(1).context("usage: manual SHARE")?);
    let folder = |name| create_dir_all(share.join(name)).map(|()| share.join(name));
    // A page is named after its display name, which the help gives with a space.
    let mut command = definition::definition("runtier").mut_subcommands(|command| {
        let name = format!("runtier-{}", command.get_name());
        command.display_name(name)
    });

    clap_mangen::generate_to(command.clone(), folder("man/man1")?)?;
    for (shell, location, name) in COMPLETIONS {
        let mut file = File::create(folder(location)?.join(name))?;
        clap_complete::generate(shell, &mut command, "runtier", &mut file);
    }
    Ok(())
}
