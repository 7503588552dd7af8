//! Makes raw system calls inside a container and prints how each ended.
//!
//! `probe fork clone-newuser` prints one line per action: `fork: ok`, `clone-newuser: errno 1`.

#[path = "probe/arch/mod.rs"]
mod arch;
#[path = "probe/datagrams.rs"]
mod datagrams;
#[path = "probe/raw.rs"]
mod raw;
#[path = "probe/signals.rs"]
mod signals;

use std::io;
use std::process::ExitCode;

use libc::{c_int, c_long};

fn main() -> ExitCode {
    for action in std::env::args().skip(1) {
        let outcome = match action.as_str() {
            "fork" => clone_and_wait(0),
            "clone-newuser" => clone_and_wait(libc::CLONE_NEWUSER),
            "fork-flood" => fork_flood(),
            "print-signals" => signals::print_each(),
            "echo-datagrams" => datagrams::echo(),
            "flood-datagrams" => datagrams::flood(),
            other => match raw::run(other) {
                Some(outcome) => outcome,
                None => {
                    eprintln!("probe: unknown action {action}");
                    return ExitCode::FAILURE;
                }
            },
        };
        match outcome {
            Ok(()) => println!("{action}: ok"),
            Err(error) => println!("{action}: errno {}", error.raw_os_error().unwrap_or(0)),
        }
    }
    ExitCode::SUCCESS
}

/// Every process forks eleven times at most, which makes 2048 if nothing stops them, and then stays.
fn fork_flood() -> ! {
    for _ in 0..11 {
        // SAFETY: the program has one thread.
        if unsafe { libc::fork() } < 0 {
            println!("refused");
            break;
        }
    }
    loop {
        std::thread::park();
    }
}

fn checked(result: c_long) -> io::Result<c_long> {
    if result < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(result)
}

/// Calls `clone` itself, because the C library may choose `clone3`, which filters treat differently.
fn clone_and_wait(flags: c_int) -> io::Result<()> {
    let flags = c_long::from(flags | libc::SIGCHLD);
    let none: c_long = 0;
    // SAFETY: with no shared memory and no new stack this is a fork, and the program has one thread.
    let child = checked(unsafe { libc::syscall(libc::SYS_clone, flags, none, none, none, none) })?;
    if child == 0 {
        // SAFETY: ends the child at once, without running the parent's exit handlers.
        unsafe { libc::_exit(0) }
    }
    // SAFETY: wait4 accepts null for both of its output pointers.
    checked(unsafe { libc::syscall(libc::SYS_wait4, child, none, none, none) }).map(drop)
}
