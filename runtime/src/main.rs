//! The `runtier` program.

mod cli;

fn main() {
    std::process::exit(cli::main());
}
