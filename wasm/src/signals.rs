//! A module cannot handle a signal, so each has its default effect.

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::stdio::{stderr, stdout};

/// Those that end a process, and come from another. wasmtime has the faults.
const ENDING: [i32; 17] = [
    libc::SIGABRT,
    libc::SIGALRM,
    libc::SIGHUP,
    libc::SIGINT,
    libc::SIGIO,
    libc::SIGPROF,
    libc::SIGPWR,
    libc::SIGQUIT,
    libc::SIGSTKFLT,
    libc::SIGSYS,
    libc::SIGTERM,
    libc::SIGTRAP,
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGVTALRM,
    libc::SIGXCPU,
    libc::SIGXFSZ,
];

pub fn act_as_by_default() {
    // The first process of a pid namespace never receives a signal that it has no handler for.
    if rustix::process::getpid().is_init() {
        let all = ENDING
            .into_iter()
            .chain(libc::SIGRTMIN()..=libc::SIGRTMAX());
        all.for_each(|signal| handle(signal, end));
    }
    handle(libc::SIGPIPE, end_if_unread);
}

fn handle(signal: i32, handler: extern "C" fn(i32)) {
    // SAFETY: both handlers make only system calls, which are async-signal-safe.
    unsafe { libc::signal(signal, handler as libc::sighandler_t) };
}

extern "C" fn end(signal: i32) {
    // SAFETY: _exit touches no memory.
    unsafe { libc::_exit(128 + signal) }
}

/// A server cannot ignore the signal, so a peer that has gone must not end it.
extern "C" fn end_if_unread(signal: i32) {
    let mut outputs =
        [stdout(), stderr()].map(|it| PollFd::from_borrowed_fd(it, PollFlags::empty()));
    if poll(&mut outputs, Some(&Timespec::default())).is_ok_and(|broken| broken > 0) {
        end(signal);
    }
}
