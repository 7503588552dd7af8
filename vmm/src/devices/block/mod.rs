//! virtio-blk: a scratch disk in a sparse file. It has no state but the file's contents.

#[cfg(test)]
mod tests;

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{FallocateFlags, OFlags, fallocate, fcntl_getfl};
use rustix::io::{Errno, retry_on_intr};
use virtio_bindings::virtio_blk::{
    VIRTIO_BLK_F_DISCARD, VIRTIO_BLK_F_SEG_MAX, VIRTIO_BLK_F_WRITE_ZEROES, VIRTIO_BLK_T_DISCARD,
    VIRTIO_BLK_T_FLUSH, VIRTIO_BLK_T_IN, VIRTIO_BLK_T_OUT, VIRTIO_BLK_T_WRITE_ZEROES,
};
use virtio_bindings::virtio_ids::VIRTIO_ID_BLOCK;

use super::virtio::{Buffers, Description, Device, Request, Ring};
use crate::Error;
use crate::error::{DeviceError, ImageError};
use crate::image::{Reader, Writer};

const SECTOR: u64 = 512;
const QUEUE_SIZE: u16 = 256;
/// With no cache to flush on offer, Linux spares us the requests.
const FEATURES: u64 =
    1 << VIRTIO_BLK_F_SEG_MAX | 1 << VIRTIO_BLK_F_DISCARD | 1 << VIRTIO_BLK_F_WRITE_ZEROES;
/// A request clears one range of up to 1 GiB, best aligned to a page.
const MAX_CLEARED_SECTORS: u32 = 1 << 21;
const SECTORS_PER_PAGE: u32 = 8;
const RANGE_SIZE: usize = 16;

#[derive(Clone, Copy)]
enum Status {
    Done = 0,
    Failed = 1,
    Unsupported = 2,
}

pub struct Block {
    file: File,
    sectors: u64,
}

impl Block {
    pub fn new(file: OwnedFd) -> io::Result<Self> {
        let file = File::from(file);
        let metadata = file.metadata()?;
        let mode = fcntl_getfl(&file)? & (OFlags::ACCMODE | OFlags::APPEND);
        if !metadata.is_file() || mode != OFlags::RDWR {
            return Err(io::Error::other(
                "it must be a regular file, open for reading and writing",
            ));
        }
        Ok(Self {
            file,
            sectors: metadata.len() / SECTOR,
        })
    }

    /// Returns how many bytes the guest may take as written.
    fn answer(&self, request: Request<'_>) -> Result<usize, DeviceError> {
        let Request {
            mut readable,
            mut writable,
            ..
        } = request;
        let kind = u32::from_le_bytes(readable.take_bytes()?);
        let _priority = readable.take(4)?;
        let sector = u64::from_le_bytes(readable.take_bytes()?);
        let size = writable.size();
        let data = writable.take(size.saturating_sub(1))?;
        // Before the work, so that a request with no room for its status has no effect.
        let mut reply = writable.take(1)?;
        let status = match kind {
            VIRTIO_BLK_T_IN => self.transfer(sector, data, Buffers::read_from)?,
            VIRTIO_BLK_T_OUT => self.transfer(sector, readable, Buffers::write_to)?,
            // The disk does not outlive its guest, so nothing need be durable.
            VIRTIO_BLK_T_FLUSH => Status::Done,
            VIRTIO_BLK_T_DISCARD | VIRTIO_BLK_T_WRITE_ZEROES => self.clear(readable)?,
            _ => Status::Unsupported,
        };
        reply.put(&[status as u8])?;
        Ok(size)
    }

    /// The offset of `size` bytes at `sector`, if they are whole sectors within the disk.
    fn locate(&self, sector: u64, size: u64) -> Option<u64> {
        let end = sector.checked_add(size / SECTOR)?;
        (size.is_multiple_of(SECTOR) && end <= self.sectors).then(|| sector * SECTOR)
    }

    fn transfer<'a>(
        &self,
        sector: u64,
        mut data: Buffers<'a>,
        step: fn(&Buffers<'a>, BorrowedFd<'_>, Option<u64>) -> io::Result<usize>,
    ) -> Result<Status, DeviceError> {
        let Some(mut offset) = self.locate(sector, data.size() as u64) else {
            return Ok(Status::Failed);
        };
        while data.size() > 0 {
            match step(&data, self.file.as_fd(), Some(offset)) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                // The host's trouble, such as a full disk, is the guest's I/O error.
                Ok(0) | Err(_) => return Ok(Status::Failed),
                Ok(done) => offset += data.take(done)?.size() as u64,
            }
        }
        Ok(Status::Done)
    }

    /// A hole both frees the host's space and reads as zeros.
    fn clear(&self, mut range: Buffers<'_>) -> Result<Status, DeviceError> {
        if range.size() != RANGE_SIZE {
            return Ok(Status::Failed);
        }
        let sector = u64::from_le_bytes(range.take_bytes()?);
        let count = u32::from_le_bytes(range.take_bytes()?);
        let size = u64::from(count) * SECTOR;
        let Some(offset) = self
            .locate(sector, size)
            .filter(|_| count <= MAX_CLEARED_SECTORS)
        else {
            return Ok(Status::Failed);
        };
        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        Ok(
            match retry_on_intr(|| fallocate(&self.file, punch, offset, size)) {
                Ok(()) => Status::Done,
                // Linux then writes the zeros itself.
                Err(Errno::OPNOTSUPP) => Status::Unsupported,
                Err(_) => Status::Failed,
            },
        )
    }
}

impl Device for Block {
    fn describe(&self) -> Description {
        Description {
            name: "blk",
            id: VIRTIO_ID_BLOCK,
            queue_sizes: &[QUEUE_SIZE],
            features: FEATURES,
        }
    }

    fn config(&self) -> Vec<u8> {
        // A chain also holds a header and a status.
        let segments = u32::from(QUEUE_SIZE) - 2;
        let clearing = [MAX_CLEARED_SECTORS, 1].map(u32::to_le_bytes).concat();
        let fields: [&[u8]; _] = [
            &self.sectors.to_le_bytes(),
            &[0; 4], // No limit on a segment's size.
            &segments.to_le_bytes(),
            &[0; 20], // No geometry, topology or cache.
            &clearing,
            &SECTORS_PER_PAGE.to_le_bytes(),
            &clearing,
            &[1], // Writing zeros may free the space.
        ];
        fields.concat()
    }

    fn save(&mut self, out: &mut Writer<'_>) -> io::Result<()> {
        out.put("sectors", &self.sectors)
    }

    fn restore(&mut self, input: &mut Reader) -> Result<(), Error> {
        let saved: u64 = input.get("sectors")?;
        if saved != self.sectors {
            let [saved, given] =
                [saved, self.sectors].map(|size| format!("a disk of {size} sectors"));
            return Err(ImageError::Devices { saved, given }.into());
        }
        Ok(())
    }

    fn serve(&mut self, rings: &mut [Ring<'_>]) -> Result<(), DeviceError> {
        let requests = &mut rings[0];
        while let Some(request) = requests.pop_request()? {
            requests.complete(request.head, self.answer(request)?)?;
            requests.notify()?;
        }
        Ok(())
    }
}
