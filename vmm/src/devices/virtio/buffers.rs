//! A request's buffers as pieces of guest memory, which system calls read and fill with no copy.

use std::ffi::c_int;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::mm::{Advice, madvise};
use virtio_queue::DescriptorChain;
use vm_memory::{Bytes, GuestMemory, GuestMemoryMmap, VolatileSlice};

use crate::error::DeviceError;
use crate::page::page_size;

/// The most that one system call takes.
const MAX_PIECES: usize = libc::UIO_MAXIOV as usize;
/// The offset that stands for a descriptor's own position.
const CURRENT: i64 = -1;

/// A chain that has been read once, so the guest can no longer change where it points.
pub struct Request<'a> {
    pub head: u16,
    pub readable: Buffers<'a>,
    pub writable: Buffers<'a>,
}

impl<'a> Request<'a> {
    pub(super) fn new(
        memory: &'a GuestMemoryMmap,
        chain: DescriptorChain<&GuestMemoryMmap>,
    ) -> Result<Self, DeviceError> {
        let mut request = Self {
            head: chain.head_index(),
            readable: Buffers::default(),
            writable: Buffers::default(),
        };
        for descriptor in chain {
            let side = if descriptor.is_write_only() {
                &mut request.writable
            } else {
                &mut request.readable
            };
            for piece in memory.get_slices(descriptor.addr(), descriptor.len() as usize) {
                side.push(piece?)?;
            }
        }
        Ok(request)
    }
}

/// Bytes that follow each other, wherever they lie.
#[derive(Default)]
pub struct Buffers<'a>(Vec<VolatileSlice<'a>>);

impl<'a> Buffers<'a> {
    fn push(&mut self, piece: VolatileSlice<'a>) -> Result<(), DeviceError> {
        if self.0.len() == MAX_PIECES {
            return Err(DeviceError::Protocol("a buffer is in too many pieces"));
        }
        self.0.push(piece);
        Ok(())
    }

    pub fn append(&mut self, other: &Self) -> Result<(), DeviceError> {
        other.0.iter().try_for_each(|piece| self.push(*piece))
    }

    pub fn size(&self) -> usize {
        self.0.iter().map(VolatileSlice::len).sum()
    }

    pub fn byte(&self, mut index: usize) -> Option<u8> {
        for piece in &self.0 {
            match index.checked_sub(piece.len()) {
                Some(rest) => index = rest,
                None => return piece.read_obj(index).ok(),
            }
        }
        None
    }

    /// Removes the first `count` bytes and returns them.
    pub fn take(&mut self, mut count: usize) -> Result<Self, DeviceError> {
        let mut whole = 0;
        while let Some(piece) = self.0.get(whole).filter(|piece| piece.len() <= count) {
            count -= piece.len();
            whole += 1;
        }
        let mut front: Vec<_> = self.0.drain(..whole).collect();
        if count > 0 {
            let halves = self.0.first().and_then(|piece| piece.split_at(count).ok());
            let (taken, left) = halves.ok_or(DeviceError::Protocol("a buffer is too short"))?;
            front.push(taken);
            self.0[0] = left;
        }
        Ok(Self(front))
    }

    /// Removes the first bytes and returns a copy, which the guest cannot change once it is checked.
    pub fn take_bytes<const N: usize>(&mut self) -> Result<[u8; N], DeviceError> {
        let (mut bytes, mut done) = ([0; N], 0);
        for piece in self.take(N)?.0 {
            done += piece.copy_to(&mut bytes[done..]);
        }
        Ok(bytes)
    }

    /// Fills the first bytes and removes them.
    pub fn put(&mut self, mut bytes: &[u8]) -> Result<(), DeviceError> {
        for piece in self.take(bytes.len())?.0 {
            piece.copy_from(bytes);
            bytes = &bytes[piece.len()..];
        }
        Ok(())
    }

    /// Gives the pages back to the host. What they hold afterwards is unspecified.
    pub fn discard(&self) -> Result<(), DeviceError> {
        for piece in &self.0 {
            let start = piece.ptr_guard_mut().as_ptr();
            if !(start.addr() | piece.len()).is_multiple_of(page_size()) {
                return Err(DeviceError::Protocol("free memory is not in whole pages"));
            }
            // SAFETY: these are whole pages of guest memory, to which there are no references.
            unsafe { madvise(start.cast(), piece.len(), Advice::LinuxDontNeed) }
                .map_err(io::Error::from)?;
        }
        Ok(())
    }

    /// One read, at `offset` if the descriptor has positions.
    pub fn read_from(&self, fd: BorrowedFd<'_>, offset: Option<u64>) -> io::Result<usize> {
        self.transfer(libc::preadv2, fd, offset)
    }

    /// One write, at `offset` if the descriptor has positions.
    pub fn write_to(&self, fd: BorrowedFd<'_>, offset: Option<u64>) -> io::Result<usize> {
        self.transfer(libc::pwritev2, fd, offset)
    }

    fn transfer(
        &self,
        call: unsafe extern "C" fn(c_int, *const libc::iovec, c_int, i64, c_int) -> isize,
        fd: BorrowedFd<'_>,
        offset: Option<u64>,
    ) -> io::Result<usize> {
        let offset = offset
            .map_or(Ok(CURRENT), i64::try_from)
            .map_err(io::Error::other)?;
        let vector = |piece: &VolatileSlice<'_>| libc::iovec {
            iov_base: piece.ptr_guard_mut().as_ptr().cast(),
            iov_len: piece.len(),
        };
        let vectors: Vec<_> = self.0.iter().map(vector).collect();
        let count = c_int::try_from(vectors.len()).expect("at most MAX_PIECES");
        // SAFETY: each vector lies in guest memory, which is mapped for 'a and has no references.
        let done = unsafe { call(fd.as_raw_fd(), vectors.as_ptr(), count, offset, 0) };
        usize::try_from(done).map_err(|_| io::Error::last_os_error())
    }
}
