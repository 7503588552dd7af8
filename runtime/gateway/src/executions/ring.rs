//! Reading an eBPF ring buffer, and the counters beside it.

use std::io;
use std::os::fd::BorrowedFd;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use runtier_gateway_protocol::{Counter, RING_BYTES};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

const HEADER_BYTES: usize = 8;
const IS_BEING_WRITTEN: u32 = 1 << 31;

/// Pages that are shared with the kernel.
struct Mapping(*mut u8, usize);

impl Mapping {
    fn of(map: BorrowedFd<'_>, at: usize, length: usize, more: ProtFlags) -> io::Result<Self> {
        let (access, shared) = (ProtFlags::READ | more, MapFlags::SHARED);
        // SAFETY: the kernel chooses a free address.
        let start = unsafe { mmap(null_mut(), length, access, shared, map, at as u64) }?;
        Ok(Self(start.cast(), length))
    }

    fn number(&self, index: usize) -> &AtomicU64 {
        assert!(index * 8 < self.1);
        // SAFETY: it is aligned, it lies in the mapping, and the kernel uses it only atomically.
        unsafe { &*self.0.add(index * 8).cast() }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: every reference into it has borrowed `self`.
        let _ = unsafe { munmap(self.0.cast(), self.1) };
    }
}

pub struct Ring {
    /// How far we have read. It outlives a worker.
    consumer: Mapping,
    /// A page with how far the kernel has written, and then the data twice in a row.
    producer: Mapping,
    counts: Mapping,
}

impl Ring {
    pub fn map(ring: BorrowedFd<'_>, counts: BorrowedFd<'_>) -> io::Result<Self> {
        // SAFETY: it only reads a variable. rustix would ask the kernel, which the worker may not.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) };
        let page = usize::try_from(page).map_err(io::Error::other)?;
        Ok(Self {
            consumer: Mapping::of(ring, 0, page, ProtFlags::WRITE)?,
            producer: Mapping::of(ring, page, page + 2 * RING_BYTES, ProtFlags::empty())?,
            counts: Mapping::of(counts, 0, page, ProtFlags::WRITE)?,
        })
    }

    /// A copy of the oldest entry, which stays until [`Self::advance`].
    pub fn first(&self) -> Option<Vec<u8>> {
        let position = self.consumer.number(0).load(Relaxed);
        if position == self.producer.number(0).load(Acquire) {
            return None;
        }
        let offset = usize::try_from(position % RING_BYTES as u64).expect("it is small");
        // SAFETY: entries are aligned to 8 bytes, and the offset lies in the first copy of the data.
        let (entry, header) = unsafe {
            let entry = self.producer.0.add(self.consumer.1 + offset);
            (entry, &*entry.cast::<AtomicU32>())
        };
        let length = Some(header.load(Acquire)).filter(|it| it & IS_BEING_WRITTEN == 0)?;
        let length = (length as usize).min(RING_BYTES - HEADER_BYTES);
        // SAFETY: it ends within the second copy, and the kernel leaves it alone until we advance.
        Some(unsafe { std::slice::from_raw_parts(entry.add(HEADER_BYTES), length) }.to_vec())
    }

    pub fn advance(&self, past: &[u8]) {
        let length = (HEADER_BYTES + past.len()).next_multiple_of(8);
        self.consumer.number(0).fetch_add(length as u64, Release);
        // The kernel wakes us only if it sees that we have caught up, so the next look must come after this.
        std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
    }

    pub fn stop(&self) {
        self.counts
            .number(Counter::IsUnread as usize)
            .store(1, Relaxed);
    }

    pub fn take_count(&self, counter: Counter) -> u64 {
        self.counts.number(counter as usize).swap(0, Relaxed)
    }
}
