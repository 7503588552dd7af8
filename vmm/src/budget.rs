//! How much of the memory a save may write.

use std::io;

#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// If no more than this differs from the file that it was mapped from, it may write only that.
    pub changes_mib: u32,
    /// If the file would take more, nothing is written.
    pub room_mib: u32,
}

impl Budget {
    pub(crate) const WHOLE: Self = Self {
        changes_mib: 0,
        room_mib: u32::MAX,
    };

    /// No file system gives this error, and it passes the control socket as a number.
    pub(crate) fn exceeded() -> io::Error {
        io::Error::from_raw_os_error(libc::E2BIG)
    }

    pub fn is_exceeded(error: &io::Error) -> bool {
        error.raw_os_error() == Some(libc::E2BIG)
    }
}

impl From<Budget> for u64 {
    fn from(budget: Budget) -> Self {
        Self::from(budget.changes_mib) << 32 | Self::from(budget.room_mib)
    }
}

impl From<u64> for Budget {
    fn from(both: u64) -> Self {
        let half = |value| u32::try_from(value & u64::from(u32::MAX)).expect("it is masked");
        Self {
            changes_mib: half(both >> 32),
            room_mib: half(both),
        }
    }
}
