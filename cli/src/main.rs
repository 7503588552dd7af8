//! The command line, which is runc's.

// Rust's own `main` would read /proc/self/maps and have each thread map a second stack, only to
// report an overflow of the first.
#![cfg_attr(not(test), no_main)]

mod attach;
mod commands;
mod definition;
mod forwarder;
mod globals;
mod handover;
mod heap;
mod identity;
mod logging;
mod notify;
mod output;
mod sealing;
mod signals;
mod terminal;

use clap::error::{ContextKind, ErrorKind};

use definition::{definition, parse};
use identity::{program_name, version};

// SAFETY: with `no_main`, nothing else has this name.
#[cfg_attr(not(test), unsafe(no_mangle))]
#[cfg_attr(test, allow(dead_code))]
extern "C" fn main() -> i32 {
    open_standard_streams();
    // SAFETY: no handler is installed.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
    std::process::exit(run())
}

/// A file that took the number of a closed one would get our messages, or go to a container.
fn open_standard_streams() {
    for number in 0..=2 {
        // SAFETY: the first only reads a flag. The second gets a C string, and takes the lowest free number.
        let is_open = unsafe {
            libc::fcntl(number, libc::F_GETFD) >= 0
                || libc::open(c"/dev/null".as_ptr(), libc::O_RDWR) == number
        };
        if !is_open {
            std::process::abort();
        }
    }
}

/// Runs the command, and returns the exit status.
fn run() -> i32 {
    // Otherwise all that follows would be done twice. The command has the last word, and reports errors.
    if sealing::is_likely() {
        let _ = runtier_runtime::executable::seal();
    }
    heap::prepare();
    let cli = match parse(&program_name(), &Vec::from_iter(std::env::args_os())) {
        Ok(cli) => cli,
        Err(error) => return report_usage(&error),
    };
    let Some(command) = cli.command.filter(|_| !cli.version) else {
        let text = if cli.version {
            version()
        } else {
            definition(&program_name()).render_help().to_string()
        };
        return output::print(text.trim_end()).unwrap_or(1);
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
