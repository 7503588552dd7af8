//! Attaching an eBPF program to an interface's traffic.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use libc::{RTM_DELQDISC, RTM_DELTFILTER, RTM_GETTFILTER, RTM_NEWQDISC, RTM_NEWTFILTER};
use netlink_packet_core::{NLM_F_CREATE, NLM_F_EXCL, NLM_F_REPLACE};
use netlink_packet_route::tc::{
    TcAttribute, TcBpfFlags, TcFilterBpfOption, TcHandle, TcMessage, TcOption,
};

use super::{Netlink, bytes_of};

/// After the filters of a network plugin, which may enforce its policy there.
const PRIORITY: u32 = 0xfe52;

#[derive(Clone, Copy)]
#[repr(u16)]
pub enum Direction {
    In = TcHandle::MIN_INGRESS,
    Out = TcHandle::MIN_EGRESS,
}

impl Netlink {
    /// Replaces the program that an earlier call attached.
    pub fn attach(&self, index: u32, way: Direction, program: BorrowedFd<'_>) -> io::Result<()> {
        self.add_filter(index, our_filter(index, way, PRIORITY), program)
    }

    /// Before every other, and apart from the one that [`Self::attach`] replaces.
    pub fn attach_first(
        &self,
        index: u32,
        way: Direction,
        program: BorrowedFd<'_>,
    ) -> io::Result<()> {
        self.add_filter(index, our_filter(index, way, 1), program)
    }

    fn add_filter(
        &self,
        index: u32,
        mut filter: TcMessage,
        program: BorrowedFd<'_>,
    ) -> io::Result<()> {
        match self.change(RTM_NEWQDISC, NLM_F_CREATE | NLM_F_EXCL, &hooks(index)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            other => other?,
        }
        filter.header.handle = 1.into();
        let options = [
            TcFilterBpfOption::ProgFd(program.as_raw_fd().unsigned_abs()),
            TcFilterBpfOption::ProgName("runtier".into()),
            TcFilterBpfOption::Flags(TcBpfFlags::DirectAction),
        ];
        let options = options.map(TcOption::Bpf).into();
        filter.attributes.push(TcAttribute::Options(options));
        let flags = NLM_F_CREATE | NLM_F_REPLACE;
        self.change(RTM_NEWTFILTER, flags, &bytes_of(&filter))
    }

    /// Undoes [`Self::attach`], and fails if there is nothing to undo.
    pub fn detach(&self, index: u32, way: Direction) -> io::Result<()> {
        self.change(
            RTM_DELTFILTER,
            0,
            &bytes_of(&our_filter(index, way, PRIORITY)),
        )?;
        if self.has_filters(index, Direction::In)? || self.has_filters(index, Direction::Out)? {
            return Ok(());
        }
        self.change(RTM_DELQDISC, 0, &hooks(index))
    }

    pub fn has_filters(&self, index: u32, way: Direction) -> io::Result<bool> {
        Ok(!self.dump(RTM_GETTFILTER, &filters(index, way))?.is_empty())
    }
}

/// The `clsact` queueing discipline, which only holds filters.
fn hooks(index: u32) -> Vec<u8> {
    let mut message = TcMessage::with_index(index.cast_signed());
    message.header.parent = TcHandle::CLSACT;
    message.header.handle.major = TcHandle::CLSACT.major;
    message.attributes.push(TcAttribute::Kind("clsact".into()));
    bytes_of(&message)
}

fn filters(index: u32, way: Direction) -> TcMessage {
    let mut message = TcMessage::with_index(index.cast_signed());
    message.header.parent = TcHandle {
        minor: way as u16,
        ..TcHandle::CLSACT
    };
    message
}

fn our_filter(index: u32, way: Direction, priority: u32) -> TcMessage {
    const EVERY_PROTOCOL: u16 = 3;
    let mut message = filters(index, way);
    message.header.info = priority << 16 | u32::from(EVERY_PROTOCOL.to_be());
    message.attributes.push(TcAttribute::Kind("bpf".into()));
    message
}
