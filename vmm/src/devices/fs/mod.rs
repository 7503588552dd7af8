//! virtio-fs: carries FUSE requests to the file server, which holds all of the state.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use runtier_fs::{FileServer, HostFiles};
use virtio_bindings::virtio_ids::VIRTIO_ID_FS;
use virtio_queue::DescriptorChain;
use vm_memory::GuestMemoryMmap;

use super::virtio::{Description, Device, Handler};
use crate::Error;
use crate::error::DeviceError;
use crate::image::{Reader, Writer};
use crate::kept::Kept;

/// The source to name when mounting the share as `virtiofs`.
pub const SHARE_TAG: &str = "share";

/// Turns on `guest-kernel/share`, whose requests only this server knows.
pub const CMDLINE: &str = "fuse.share=1";

pub const NAME: &str = "fs";
const TAG_FIELD_SIZE: usize = 36;
const REQUEST_QUEUES: u32 = 1;
/// The priority queue, then the request queue. Linux caps a request's pages at the queue's size,
/// and 256 would fall just short of 1 MiB.
const QUEUE_SIZES: &[u16] = &[128, 512];

pub struct Fs(Arc<Requests>);

struct Requests {
    server: FileServer,
    /// A server that has had no request has no state, and can be restored on any directory.
    used: AtomicBool,
}

impl Fs {
    pub fn new(files: HostFiles) -> Result<Self, Error> {
        Self::with(FileServer::new(files), false)
    }

    /// It takes the rest of `input`, and after a suspension the files that were `kept` open.
    pub fn restore(
        files: HostFiles,
        input: &mut Reader,
        kept: Option<Vec<OwnedFd>>,
    ) -> Result<Self, Error> {
        match (input.get("fs")?, kept) {
            (false, _) => Self::new(files),
            (true, None) => Self::with(FileServer::restore(files, input), true),
            (true, Some(kept)) => Self::with(FileServer::wake(files, input, kept), true),
        }
    }

    fn with(server: Result<FileServer, runtier_fs::Error>, used: bool) -> Result<Self, Error> {
        let server = server.map_err(|cause| Error::Device {
            device: NAME,
            cause: cause.into(),
        })?;
        let used = used.into();
        Ok(Self(Arc::new(Requests { server, used })))
    }
}

impl Handler for Requests {
    fn handle(
        &self,
        memory: &GuestMemoryMmap,
        chain: DescriptorChain<&GuestMemoryMmap>,
    ) -> Result<usize, DeviceError> {
        self.used.store(true, Relaxed);
        Ok(self.server.handle(memory, chain)? as usize)
    }

    /// Linux sends only FORGET on the priority queue.
    fn is_urgent(&self, queue: usize) -> bool {
        queue > 0
    }

    fn set_suspended(&self, is_suspended: bool) {
        self.server.set_suspended(is_suspended);
    }
}

impl Device for Fs {
    fn describe(&self) -> Description {
        Description {
            name: NAME,
            id: VIRTIO_ID_FS,
            queue_sizes: QUEUE_SIZES,
            features: 0,
        }
    }

    fn config(&self) -> Vec<u8> {
        let mut config = SHARE_TAG.as_bytes().to_vec();
        config.resize(TAG_FIELD_SIZE, 0);
        config.extend(REQUEST_QUEUES.to_le_bytes());
        config
    }

    fn save(&mut self, out: &mut Writer<'_>) -> io::Result<()> {
        let used = self.0.used.load(Relaxed);
        out.put("fs", &used)?;
        let server = &self.0.server;
        let saved = match out.kept.take() {
            _ if !used => Ok(()),
            Some(kept) => server.suspend(out).map(|files| kept.files = files),
            None if out.has_roots => server.snapshot(out),
            None => server.save(out),
        };
        saved.map_err(io::Error::other)
    }

    fn give_way(&mut self, _: &mut Kept) -> io::Result<()> {
        self.0.server.set_locks_held(false)
    }

    fn take_back(&mut self) -> io::Result<()> {
        self.0.server.set_locks_held(true)
    }

    fn handler(&self) -> Option<Arc<dyn Handler>> {
        Some(self.0.clone())
    }
}
