//! Two VMMs for a moment: the guest's, paused, and that of the snapshot that is to take its place.

use std::fs::File;
use std::os::fd::OwnedFd;

use runtier_container::Context;
use runtier_jail::Start;
use runtier_vmm::{Image, Kept};
use rustix::net::{RecvFlags, recv};

use super::hardware::Hardware;
use super::runner::Awake;
use super::running::Running;
use super::suspension::new_notes;
use crate::backend::guest::supervisor::{Monitor, Succession};
use crate::model::Size;
use crate::model::guest_error::{Error, Result};

pub struct VmSuccession<'a> {
    hardware: &'a Hardware,
    earlier: Awake<'a>,
    kept: Kept,
    inbox: OwnedFd,
    saved: Option<(Image, Option<File>)>,
    successor: Option<Running>,
}

impl<'a> VmSuccession<'a> {
    /// `next` gives the state, the memory, and the disk if the guest has one.
    pub fn begin(hardware: &'a Hardware, next: impl Fn() -> Result<OwnedFd>) -> Result<Self> {
        let earlier = hardware.runner().awake()?;
        let (state, memory) = (next()?, next()?);
        let disk = earlier.disk.as_ref().map(|_| next().map(File::from));
        let (disk, notes, controller) = (disk.transpose()?, new_notes()?, &earlier.controller);
        let paused = (controller
            .pause()
            .and_then(|()| controller.give_way(&notes)))
        .and_then(|notes| Ok((earlier.vmm.descriptor(notes.kept.inbox)?, notes.kept)));
        let (inbox, kept) =
            (paused.inspect_err(|_| drop(controller.resume()))).action("pause the guest")?;
        Ok(Self {
            hardware,
            earlier,
            kept,
            inbox,
            saved: Some((Image { state, memory }, disk)),
            successor: None,
        })
    }
}

impl Succession for VmSuccession<'_> {
    fn stream(&self, port: u32) -> Result<Option<OwnedFd>> {
        let found = self.kept.streams.iter().find(|it| it.port == port);
        let socket = found.map(|it| self.earlier.vmm.descriptor(it.descriptor));
        Ok(socket.transpose().action("take over a stream")?)
    }

    fn start(&mut self) -> Result<()> {
        let (image, disk) = self.saved.take().expect("it is started once");
        let inbox = self.inbox.try_clone().action("duplicate a descriptor")?;
        let launched = self
            .hardware
            .runner()
            .launch(Start::Restore(image), inbox, disk)?;
        self.successor = Some(launched.once_it_answers()?);
        Ok(())
    }

    fn explain(&mut self, error: Error) -> Error {
        match self.successor.take() {
            Some(successor) => Box::new(successor.vmm).explain(error),
            None => error,
        }
    }

    fn commit(mut self: Box<Self>, size: Size) {
        *self.earlier = self.successor.take().expect("it has been started");
        self.hardware.set_size(size);
    }

    fn abandon(mut self: Box<Self>) -> Result<()> {
        self.successor = None;
        // The offers that were meant for the other. Unread, their sockets are closed.
        while matches!(
            recv(&self.inbox, &mut [0; 4], RecvFlags::DONTWAIT),
            Ok((1.., _))
        ) {}
        Ok((self.earlier.controller.resume()).action("take the guest's file locks again")?)
    }
}
