//! The host's pages, which on arm64 may be larger than a guest's.

/// From the C library. Before Linux 6.4, rustix would look in /proc, which the jail lacks.
pub fn page_size() -> usize {
    // SAFETY: it takes no pointer.
    let size = unsafe { libc::sysconf(libc::_SC_PAGESIZE) };
    size.try_into().expect("Linux tells every program")
}
