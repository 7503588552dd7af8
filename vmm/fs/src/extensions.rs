//! The requests that the decoder does not know: FUSE's newer ones, and those that
//! `guest-kernel/share` adds.

use std::ffi::CStr;
use std::io;
use std::time::SystemTime;

use fuse_backend_rs::abi::fuse_abi::{CreateIn, EntryOut, InHeader, OpenOut, WriteOut};
use fuse_backend_rs::api::filesystem::Context;
use fuse_backend_rs::transport::Reader;
use rustix::fs::Statx;
use rustix::fs::inotify::ReadFlags;
use rustix::io::Errno;
use vm_memory::ByteValued;

use crate::share::{Extent, NewEntry, Share};
use crate::watches::Event;

pub const COPY_FILE_RANGE: u32 = 47;
pub const SYNCFS: u32 = 50;
pub const TMPFILE: u32 = 51;
pub const STATX: u32 = 52;
/// Answered with 1 if the file's cached pages are out of date, and else with 0.
pub const REVALIDATE: u32 = 0x7000;
pub const WATCH: u32 = 0x7001;
pub const UNWATCH: u32 = 0x7002;
/// Answered once there are events.
pub const EVENTS: u32 = 0x7003;
/// Answered with the nanoseconds since 1970.
pub const CLOCK: u32 = 0x7004;

/// An event's node, mask, cookie and length of name.
const EVENT_BYTES: usize = 24;

pub fn knows(opcode: u32) -> bool {
    matches!(opcode, COPY_FILE_RANGE | SYNCFS..=STATX | REVALIDATE..=CLOCK)
}

/// Returns the body of the reply, for which the guest has `room` bytes.
pub fn answer(
    share: &Share,
    header: &InHeader,
    mut body: Reader<'_>,
    room: usize,
) -> io::Result<Vec<u8>> {
    let node = header.nodeid;
    Ok(match header.opcode {
        COPY_FILE_RANGE => copy(share, node, body.read_obj()?)?,
        SYNCFS => share.sync_all(node).map(|()| Vec::new())?,
        TMPFILE => make_unnamed(share, header, body.read_obj()?)?,
        STATX => statx(share, node)?,
        REVALIDATE => u64::from(share.revalidate(node)?).to_le_bytes().into(),
        WATCH => share.watch(node).map(|()| Vec::new())?,
        UNWATCH => {
            share.watches.remove(node);
            Vec::new()
        }
        EVENTS => events(share, room)?,
        CLOCK => {
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            let now = i64::try_from(now.as_nanos()).map_err(|_| Errno::OVERFLOW)?;
            now.to_le_bytes().into()
        }
        _ => Err(Errno::NOSYS)?,
    })
}

fn copy(share: &Share, node: u64, request: [u64; 7]) -> io::Result<Vec<u8>> {
    let [source, from, other, target, to, length, _flags] = request;
    let extent = |node, handle, offset| Extent {
        node,
        handle,
        offset,
        length,
    };
    let size = share.copy(extent(node, source, from), extent(other, target, to))?;
    let size = size.try_into().map_err(|_| Errno::OVERFLOW)?;
    Ok(WriteOut { size, padding: 0 }.as_slice().into())
}

fn make_unnamed(share: &Share, header: &InHeader, request: CreateIn) -> io::Result<Vec<u8>> {
    const UNUSED: &CStr = c"unnamed";
    let caller = Context::from(header);
    let new = NewEntry::new(&caller, header.nodeid, UNUSED, request.mode)?;
    let (entry, fh) = share.make_unnamed(new.under(request.umask), request.flags)?;
    let opened = OpenOut {
        fh,
        ..OpenOut::default()
    };
    Ok([EntryOut::from(entry).as_slice(), opened.as_slice()].concat())
}

fn statx(share: &Share, node: u64) -> io::Result<Vec<u8>> {
    let (attributes, valid) = share.extended_attributes(node)?;
    // SAFETY: the kernel has filled all of the structure, which has no padding.
    let attributes = unsafe { std::mem::transmute::<Statx, [u8; 256]>(attributes) };
    let (seconds, nanoseconds) = (valid.as_secs(), valid.subsec_nanos());
    let time = [&seconds.to_le_bytes()[..], &nanoseconds.to_le_bytes()].concat();
    Ok([&time[..], &[0; 20], &attributes].concat())
}

fn events(share: &Share, mut room: usize) -> io::Result<Vec<u8>> {
    let name_bytes = |event: &Event| {
        let name = event.place.1.as_ref();
        name.map_or(0, |name| (name.count_bytes() + 1).next_multiple_of(8))
    };
    // An event without a name may turn into two.
    let events = share.watches.wait(|event| {
        let left = room.checked_sub(EVENT_BYTES + name_bytes(event).max(EVENT_BYTES));
        left.map(|left| room = left).is_some()
    })?;
    let mut reply = Vec::new();
    for event in &events {
        let removal = share.is_removal(event).then_some(ReadFlags::DELETE_SELF);
        for flags in [event.flags].into_iter().chain(removal) {
            reply.extend(event.place.0.to_le_bytes());
            reply.extend([flags.bits(), event.cookie].map(u32::to_le_bytes).concat());
            reply.extend((name_bytes(event) as u64).to_le_bytes());
            let end = reply.len() + name_bytes(event);
            reply.extend(event.place.1.iter().flat_map(|name| name.as_bytes()));
            reply.resize(end, 0);
        }
    }
    Ok(reply)
}
