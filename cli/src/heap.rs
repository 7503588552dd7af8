//! Sets up the C library's heap for a short life. Page faults are a fifth of a start.

/// About what reading the command line and an engine's spec takes.
const EXPECTED_BYTES: usize = 256 << 10;
const KEPT_FREE_BYTES: i32 = 1 << 20;

pub fn prepare() {
    // SAFETY: these only change how later allocations are served. The advice covers whole pages of
    // a block that is ours until it is freed, and leaves their contents as they are.
    unsafe {
        // Each thread would otherwise map and touch an arena of its own.
        libc::mallopt(libc::M_ARENA_MAX, 1);
        // What is given back would have to be faulted in again.
        libc::mallopt(libc::M_TRIM_THRESHOLD, KEPT_FREE_BYTES);
        libc::mallopt(libc::M_MMAP_THRESHOLD, KEPT_FREE_BYTES);
        let page = usize::try_from(libc::sysconf(libc::_SC_PAGESIZE)).unwrap_or_default();
        let block = libc::memalign(page, EXPECTED_BYTES);
        // One call in place of a fault for each page. Before Linux 5.14 it fails, which is harmless.
        libc::madvise(block, EXPECTED_BYTES, libc::MADV_POPULATE_WRITE);
        libc::free(block);
    }
}
