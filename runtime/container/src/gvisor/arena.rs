//! Memory for a child that shares the agent's until it executes a program.
//!
//! Such a child never frees what it holds last, and may be killed inside `malloc` with the lock
//! held. So it allocates from an arena that takes no lock, and that goes as a whole.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr;

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

/// Only address space. The longest /etc/passwd that is read takes the most.
const SIZE: usize = 1 << 30;

thread_local! {
    /// The start of what is free in the arena in use, and its end.
    static FREE: Cell<Option<(*mut u8, usize)>> = const { Cell::new(None) };
}

/// The program that runs [`Container`](super::Container)s must make this its global allocator.
pub struct Allocator;

/// Runs `work`, with all of this thread's allocations in an arena and no log.
///
/// # Safety
/// Nothing that `work` allocates may be used afterwards.
pub(super) unsafe fn with_arena<T: Copy>(work: impl FnOnce() -> T) -> rustix::io::Result<T> {
    let (access, flags) = (
        ProtFlags::READ | ProtFlags::WRITE,
        MapFlags::PRIVATE | MapFlags::NORESERVE,
    );
    // SAFETY: the kernel chooses a place that is free.
    let arena = unsafe { mmap_anonymous(ptr::null_mut(), SIZE, access, flags) }?;
    // A logger keeps what it allocates.
    let level = log::max_level();
    log::set_max_level(log::LevelFilter::Off);
    FREE.set(Some((arena.cast(), arena.addr() + SIZE)));
    let first = std::hint::black_box(Box::into_raw(Box::new(0_u8)));
    assert_eq!(first, arena.cast(), "the global allocator is another");
    let outcome = work();
    FREE.set(None);
    log::set_max_level(level);
    // SAFETY: the caller vouches that nothing in it is in use.
    unsafe { munmap(arena, SIZE) }.map(|()| outcome)
}

// SAFETY: an arena gives out each byte once. Its blocks never reach the system's allocator, since
// none is used after it. A block of the system's that is freed meanwhile is only leaked.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let Some((free, end)) = FREE.get() else {
            // SAFETY: the caller's promises are the same.
            return unsafe { System.alloc(layout) };
        };
        let block = free.map_addr(|at| at.next_multiple_of(layout.align()));
        if layout.size() > end.saturating_sub(block.addr()) {
            return ptr::null_mut();
        }
        FREE.set(Some((block.wrapping_add(layout.size()), end)));
        block
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are the same, and an arena starts as zeroes.
        unsafe {
            match FREE.get() {
                Some(_) => self.alloc(layout),
                None => System.alloc_zeroed(layout),
            }
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if FREE.get().is_none() {
            // SAFETY: outside an arena's time, each block is the system's.
            unsafe { System.dealloc(block, layout) }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;

    #[global_allocator]
    static ALLOCATOR: Allocator = Allocator;

    #[test]
    fn blocks_are_aligned_and_apart_and_no_more_than_fit() {
        let work = || {
            let (byte, wide) = (black_box(Box::new(1_u8)), black_box(Box::new(u128::MAX)));
            let grown: Vec<u32> = (0..10_000).filter(|it| it % 2 == 0).collect();
            let zeroes = vec![0_u8; 4096];
            [
                *byte == 1 && *wide == u128::MAX && ptr::from_ref(&*wide).is_aligned(),
                grown.iter().sum::<u32>() == 24_995_000,
                zeroes.iter().all(|it| *it == 0),
                black_box(&mut Vec::<u8>::new()).try_reserve(SIZE).is_err(),
            ]
        };
        // SAFETY: only flags leave it.
        assert_eq!(unsafe { with_arena(work) }, Ok([true; 4]));
        assert!(black_box(&mut Vec::<u8>::new()).try_reserve(SIZE).is_ok());
    }
}
