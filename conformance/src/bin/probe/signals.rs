//! `print-signals` prints the number of each signal that arrives, and never returns.

use std::io;
use std::ptr::null;

use super::checked;

/// The raw calls also take the two signals that the C library keeps for itself.
pub fn print_each() -> io::Result<()> {
    let (all, none, size) = (u64::MAX, null::<u8>(), size_of::<u64>());
    let block = libc::c_long::from(libc::SIG_BLOCK);
    // SAFETY: `all` is a signal set of `size` bytes, and the old set is not asked for.
    checked(unsafe { libc::syscall(libc::SYS_rt_sigprocmask, block, &all, none, size) })?;
    println!("ready");
    loop {
        // SAFETY: the same set, with no details asked for and no time limit.
        match checked(unsafe { libc::syscall(libc::SYS_rt_sigtimedwait, &all, none, none, size) }) {
            Ok(signal) => println!("{signal}"),
            // Being stopped and continued ends the wait.
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}
