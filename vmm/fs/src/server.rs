//! The entry point: from a descriptor chain to a reply in guest memory.

use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use fuse_backend_rs::abi::fuse_abi::{InHeader, Opcode, OutHeader};
use fuse_backend_rs::api::server::Server;
use fuse_backend_rs::transport::{Reader, VirtioFsWriter};
use virtio_queue::DescriptorChain;
use vm_memory::GuestMemoryMmap;

use crate::Error;
use crate::limits::{Limits, MAX_MESSAGE_BYTES};
use crate::share::Share;

/// Serves one directory to one guest. Any number of threads may call [`Self::handle`].
pub struct FileServer {
    server: Server<Arc<Share>>,
    share: Arc<Share>,
}

impl FileServer {
    /// Shares the directory `root`. `proc_self_fd` is `/proc/self/fd`, opened by this very
    /// process. Either may be an `O_PATH` descriptor.
    pub fn new(root: OwnedFd, proc_self_fd: OwnedFd) -> Result<Self, Error> {
        Self::with_limits(root, proc_self_fd, Limits::of_this_process())
    }

    pub(crate) fn with_limits(
        root: OwnedFd,
        proc_self_fd: OwnedFd,
        limits: Limits,
    ) -> Result<Self, Error> {
        let share = Arc::new(Share::new(root, proc_self_fd, limits)?);
        let server = Server::new(Arc::clone(&share));
        Ok(Self { server, share })
    }

    /// Writes all that the guest relies on, including the contents of files that are open but
    /// removed. The server is unchanged, whether or not this succeeds. `out` is not flushed.
    pub fn save(&mut self, out: &mut dyn Write) -> Result<(), Error> {
        // The decoder keeps only the protocol's version, which changes none of our replies.
        self.share.save(out)
    }

    /// Like [`Self::new`], but carries on from a saved state, on the same files or a copy.
    /// It distrusts `input`, and reads no further than [`Self::save`] wrote. Its system calls go
    /// beyond [`SYSCALLS`](crate::SYSCALLS).
    pub fn restore(
        root: OwnedFd,
        proc_self_fd: OwnedFd,
        input: &mut dyn Read,
    ) -> Result<Self, Error> {
        Self::new(root, proc_self_fd)?.restored(input)
    }

    pub(crate) fn restored(self, input: &mut dyn Read) -> Result<Self, Error> {
        self.share.restore(input).map(|()| self)
    }

    /// Carries out the request in `chain` and returns the length of the reply, which is zero
    /// for the requests that have none. The server stays usable after an error.
    pub fn handle(
        &self,
        memory: &GuestMemoryMmap,
        chain: DescriptorChain<&GuestMemoryMmap>,
    ) -> Result<u32, Error> {
        // The transport's error is not `Send`, so only its text is kept.
        let bad_chain = |error: fuse_backend_rs::transport::Error| Error::Chain(error.to_string());
        let request = Reader::from_descriptor_chain(memory, chain.clone()).map_err(bad_chain)?;
        let reply = VirtioFsWriter::new(memory, chain.clone()).map_err(bad_chain)?;

        // Overlapping descriptors can add up to 4 GiB, and the decoder would allocate that
        // much for a FUSE_IOCTL.
        let room = reply.available_bytes();
        let longest = request.available_bytes().max(room);
        if longest > MAX_MESSAGE_BYTES {
            return Err(Error::Oversized(longest));
        }

        let mut written = self
            .server
            .handle_message(request, reply.into(), None, None)
            .map_err(Error::Request)?;
        // The decoder answers DESTROY but leaves that reply out of its count.
        if written == 0 && room >= size_of::<OutHeader>() && is_destroy(memory, chain) {
            written = size_of::<OutHeader>();
        }
        u32::try_from(written).map_err(|_| Error::Oversized(written))
    }
}

fn is_destroy(memory: &GuestMemoryMmap, chain: DescriptorChain<&GuestMemoryMmap>) -> bool {
    Reader::from_descriptor_chain(memory, chain)
        .ok()
        .and_then(|mut request| request.read_obj::<InHeader>().ok())
        .is_some_and(|header| header.opcode == Opcode::Destroy as u32)
}
