//! Which anonymous pages were ever written, found without touching them.

use std::io;

use crate::arch::PAGE_SIZE;

/// False for each page of `memory` that, if it is anonymous, is certain to read as zeros.
pub fn touched_pages(memory: &[u8]) -> io::Result<Vec<bool>> {
    let mut resident = vec![0; memory.len().div_ceil(PAGE_SIZE)];
    let swap_before = host_has_swap()?;
    let start = memory.as_ptr().cast_mut().cast();
    // SAFETY: the call reads no memory, and fills one byte for each page.
    if unsafe { libc::mincore(start, memory.len(), resident.as_mut_ptr()) } != 0 {
        return Err(io::Error::last_os_error());
    }
    // A page that is swapped out looks untouched, so then all must be read. To read an untouched
    // one costs only an entry in a page table.
    let unsure = swap_before || host_has_swap()?;
    Ok(resident
        .iter()
        .map(|page| unsure || page & 1 != 0)
        .collect())
}

fn host_has_swap() -> io::Result<bool> {
    // SAFETY: all zeros is a valid `sysinfo`.
    let mut host: libc::sysinfo = unsafe { std::mem::zeroed() };
    // SAFETY: the call fills one `sysinfo`.
    match unsafe { libc::sysinfo(&raw mut host) } {
        0 => Ok(host.totalswap > 0),
        _ => Err(io::Error::last_os_error()),
    }
}
