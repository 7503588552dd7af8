//! virtio-fs: carries FUSE requests to the file server, which holds all of the state.

use std::io;
use std::os::fd::OwnedFd;

use runtier_fs::FileServer;
use virtio_bindings::virtio_ids::VIRTIO_ID_FS;

use super::virtio::{Description, Device, DeviceError, Ring};
use crate::Error;
use crate::image::{Reader, Writer};

/// The source to name when mounting the share as `virtiofs`.
pub const SHARE_TAG: &str = "share";

pub const NAME: &str = "fs";
const TAG_FIELD_SIZE: usize = 36;
const REQUEST_QUEUES: u32 = 1;
/// The priority queue, then the request queue. Linux caps a request's pages at the queue's size,
/// and 256 would fall just short of 1 MiB.
const QUEUE_SIZES: &[u16] = &[128, 512];

pub struct Fs {
    server: FileServer,
    /// A server that has had no request has no state, and can be restored on any directory.
    used: bool,
}

impl Fs {
    pub fn new(root: OwnedFd, proc_self_fd: OwnedFd) -> Result<Self, Error> {
        Self::with(FileServer::new(root, proc_self_fd), false)
    }

    /// It takes the rest of `input`.
    pub fn restore(
        root: OwnedFd,
        proc_self_fd: OwnedFd,
        input: &mut Reader,
    ) -> Result<Self, Error> {
        if input.get("fs")? {
            return Self::with(FileServer::restore(root, proc_self_fd, input), true);
        }
        Self::new(root, proc_self_fd)
    }

    fn with(server: Result<FileServer, runtier_fs::Error>, used: bool) -> Result<Self, Error> {
        let server = server.map_err(|cause| Error::Device {
            device: NAME,
            cause: cause.into(),
        })?;
        Ok(Self { server, used })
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
        out.put("fs", &self.used)?;
        if self.used {
            self.server.save(out).map_err(io::Error::other)?;
        }
        Ok(())
    }

    fn serve(&mut self, rings: &mut [Ring<'_>]) -> Result<(), DeviceError> {
        for ring in rings {
            while let Some(chain) = ring.pop()? {
                let head = chain.head_index();
                self.used = true;
                let written = self.server.handle(ring.memory(), chain)?;
                ring.complete(head, written as usize)?;
                // The next request may take long, and this one's caller should not wait for it.
                ring.notify()?;
            }
        }
        Ok(())
    }
}
