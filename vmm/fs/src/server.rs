//! The entry point: from a descriptor chain to a reply in guest memory.

use std::io::{Read, Write};
use std::os::fd::{OwnedFd, RawFd};
use std::sync::Arc;

use fuse_backend_rs::abi::fuse_abi::{InHeader, Opcode, OutHeader};
use fuse_backend_rs::api::server::Server;
use fuse_backend_rs::transport::{Reader, VirtioFsWriter};
use virtio_queue::DescriptorChain;
use vm_memory::{ByteValued, GuestMemoryMmap};

use crate::host::HostFiles;
use crate::limits::{Limits, MAX_MESSAGE_BYTES};
use crate::share::Share;
use crate::{Error, extensions};

const HEADER_BYTES: usize = size_of::<OutHeader>();

/// Serves one directory to one guest. Any number of threads may call [`Self::handle`], and at
/// least two have to: one request waits for events.
pub struct FileServer {
    server: Server<Arc<Share>>,
    share: Arc<Share>,
}

impl FileServer {
    pub fn new(files: HostFiles) -> Result<Self, Error> {
        Self::with_limits(files, Limits::of_this_process())
    }

    pub(crate) fn with_limits(files: HostFiles, limits: Limits) -> Result<Self, Error> {
        let share = Arc::new(Share::new(files, limits)?);
        let server = Server::new(Arc::clone(&share));
        Ok(Self { server, share })
    }

    /// While it is suspended, no request waits for events.
    pub fn set_suspended(&self, is_suspended: bool) {
        self.share.watches.set_suspended(is_suspended);
    }

    /// Writes all that the guest relies on, including the contents of files that are open but
    /// removed. No request may be in progress. The server is unchanged, whether or not this
    /// succeeds. `out` is not flushed.
    pub fn save(&self, out: &mut dyn Write) -> Result<(), Error> {
        // The decoder keeps only the protocol's version, which changes none of our replies.
        self.share.save(out, None, false)
    }

    /// Like [`Self::save`], if the root is saved too. It reads no file that comes back with that.
    pub fn snapshot(&self, out: &mut dyn Write) -> Result<(), Error> {
        self.share.save(out, None, true)
    }

    /// Like [`Self::save`], for a guest that is to wake on the very same files. Returns the
    /// descriptors that have to stay open until [`Self::wake`].
    pub fn suspend(&self, out: &mut dyn Write) -> Result<Vec<RawFd>, Error> {
        let mut kept = Vec::new();
        self.share.save(out, Some(&mut kept), true).map(|()| kept)
    }

    /// Like [`Self::restore`], after [`Self::suspend`].
    pub fn wake(files: HostFiles, input: &mut dyn Read, kept: Vec<OwnedFd>) -> Result<Self, Error> {
        let server = Self::new(files)?;
        server.share.restore(input, Some(kept)).map(|()| server)
    }

    /// Lets go of the guest's locks, so that a copy of it can have them, or takes them again.
    pub fn set_locks_held(&self, are_held: bool) -> std::io::Result<()> {
        Ok(self.share.set_locks_held(are_held)?)
    }

    /// Like [`Self::new`], but carries on from a saved state, on the same files or a copy.
    /// It distrusts `input`, and reads no further than [`Self::save`] wrote. Its system calls go
    /// beyond [`SYSCALLS`](crate::SYSCALLS).
    pub fn restore(files: HostFiles, input: &mut dyn Read) -> Result<Self, Error> {
        Self::new(files)?.restored(input)
    }

    pub(crate) fn restored(self, input: &mut dyn Read) -> Result<Self, Error> {
        self.share.restore(input, None).map(|()| self)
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
        let reply = VirtioFsWriter::new(memory, chain).map_err(bad_chain)?;

        // Overlapping descriptors can add up to 4 GiB, and the decoder would allocate that
        // much for a FUSE_IOCTL.
        let room = reply.available_bytes();
        let longest = request.available_bytes().max(room);
        if longest > MAX_MESSAGE_BYTES {
            return Err(Error::Oversized(longest));
        }

        let mut body = request.clone();
        let header = body.read_obj::<InHeader>().unwrap_or_default();
        let written = if extensions::knows(header.opcode) {
            self.answer(&header, body, reply)?
        } else {
            let written = self
                .server
                .handle_message(request, reply.into(), None, None);
            // The decoder answers DESTROY but leaves that reply out of its count.
            let is_uncounted = header.opcode == Opcode::Destroy as u32 && room >= HEADER_BYTES;
            (written.map_err(Error::Request)?).max(HEADER_BYTES * usize::from(is_uncounted))
        };
        u32::try_from(written).map_err(|_| Error::Oversized(written))
    }

    fn answer(
        &self,
        request: &InHeader,
        body: Reader<'_>,
        mut reply: VirtioFsWriter<'_>,
    ) -> Result<usize, Error> {
        let room = reply.available_bytes().saturating_sub(HEADER_BYTES);
        let (error, body) = match extensions::answer(&self.share, request, body, room) {
            Ok(body) => (0, body),
            Err(error) => (-error.raw_os_error().unwrap_or(libc::EINVAL), Vec::new()),
        };
        let length = HEADER_BYTES + body.len();
        let header = OutHeader {
            len: length.try_into().map_err(|_| Error::Oversized(length))?,
            error,
            unique: request.unique,
        };
        (reply.write_all(&[header.as_slice(), &body].concat()))
            .map_err(|error| Error::Request(fuse_backend_rs::Error::EncodeMessage(error)))?;
        Ok(length)
    }
}
