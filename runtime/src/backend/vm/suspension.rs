//! A guest that has no VMM: its image, and the VMM's descriptors, which stay open here.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use runtier_container::Context;
use runtier_jail::Start;
use runtier_protocol::CONTROL_PORT;
use runtier_vmm::{Budget, Image, KeptStream, Suspension};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::fs::{MemfdFlags, Mode, OFlags, fstatfs, fstatvfs, memfd_create, open};
use rustix::io::retry_on_intr;

use super::running::Running;
use crate::host::large_files::unnamed_file;
use crate::model::VmConfig;
use crate::model::guest_error::{Error, Result};

/// Changes are read back before the guest runs, where a whole image is only mapped.
const MOST_CHANGES_MIB: u32 = 32;

pub struct Suspended {
    state: File,
    memory: File,
    notes: File,
    base: Option<OwnedFd>,
    disk: Option<File>,
    inbox: OwnedFd,
    streams: Vec<(KeptStream, OwnedFd)>,
    files: Vec<OwnedFd>,
    /// Readable once it has woken or stopped.
    ended: OwnedFd,
}

/// Where suspended guests are written.
pub fn folder(config: &VmConfig) -> Result<OwnedFd> {
    let path: &Path = config.disk_dir();
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let folder =
        open(path, flags, Mode::empty()).with_action(|| format!("open {}", path.display()))?;
    if fstatfs(&folder).is_ok_and(|system| system.f_type == libc::TMPFS_MAGIC) {
        return Err(Error::Reported(format!(
            "a guest cannot be suspended to {}, which is in memory: set `disk_dir` under [vm]",
            path.display()
        )));
    }
    Ok(folder)
}

pub fn new_notes() -> Result<File> {
    Ok((memfd_create("notes", MemfdFlags::CLOEXEC).action("create a file in memory")?).into())
}

impl Suspended {
    /// Leaves the guest paused. `None` if its traffic is no longer `traffic`.
    pub fn take(running: &Running, folder: &OwnedFd, traffic: Option<u64>) -> Result<Option<Self>> {
        const ACTION: &str = "suspend the guest";
        let new = || unnamed_file(folder.as_fd()).action(ACTION);
        let (state, memory, notes, controller) =
            (new()?, new()?, new_notes()?, &running.controller);
        controller.pause().action("pause the guest")?;
        if traffic.is_some() && traffic != Some(controller.traffic(CONTROL_PORT).action(ACTION)?) {
            return Ok(None);
        }
        let write = || {
            let system = fstatvfs(&memory)?;
            let budget = Budget {
                changes_mib: if running.base.is_some() {
                    MOST_CHANGES_MIB
                } else {
                    0
                },
                // Engines do not count these files, and a tenant can ask for one.
                room_mib: mib_in(system.f_bavail.saturating_mul(system.f_frsize) / 2),
            };
            let said = match controller.suspend(&image_of(&state, &memory)?, &notes, budget) {
                Err(error) if Budget::is_exceeded(&error) => Err(io::Error::other(
                    "it would take over half of the disk's free space",
                )),
                other => other,
            }?;
            // Some file systems say only now that they are full.
            state.sync_data().and_then(|()| memory.sync_data())?;
            let base = running.base.as_ref().filter(|_| said.changes.is_some());
            let take = |number| running.vmm.descriptor(number);
            let stream = |it: KeptStream| take(it.descriptor).map(|socket| (it, socket));
            io::Result::Ok(Self {
                base: base.map(OwnedFd::try_clone).transpose()?,
                disk: running.disk.as_ref().map(File::try_clone).transpose()?,
                inbox: take(said.kept.inbox)?,
                streams: (said.kept.streams.into_iter().map(stream)).collect::<io::Result<_>>()?,
                files: (said.kept.files.into_iter().map(take)).collect::<io::Result<_>>()?,
                ended: eventfd(0, EventfdFlags::CLOEXEC)?,
                state,
                memory,
                notes,
            })
        };
        Ok(Some(write().action(ACTION)?))
    }

    /// Waits until something has come for the guest, or can leave it. False once it has woken or stopped.
    pub fn is_needed(&self, tap: BorrowedFd<'_>) -> bool {
        let always = [self.ended.as_fd(), self.inbox.as_fd(), tap];
        let mut waits = Vec::from(always.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)));
        for (stream, socket) in &self.streams {
            let mut wanted = PollFlags::empty();
            wanted.set(PollFlags::IN, stream.awaits_input);
            wanted.set(PollFlags::OUT, stream.awaits_room);
            waits.extend((!wanted.is_empty()).then(|| PollFd::new(socket, wanted)));
        }
        let has_work = self.streams.iter().any(|(stream, _)| stream.has_work);
        let limit = has_work.then(Timespec::default);
        let _ = retry_on_intr(|| poll(&mut waits, limit.as_ref()));
        waits[0].revents().is_empty()
    }

    /// What a new VMM needs, with its half of the offers and its disk.
    pub fn start(&self) -> Result<(Start, OwnedFd, Option<File>)> {
        let copy = || {
            let streams = self.streams.iter().map(|(_, socket)| socket.try_clone());
            let suspension = Suspension {
                notes: self.notes.try_clone()?.into(),
                base: self.base.as_ref().map(OwnedFd::try_clone).transpose()?,
                streams: streams.collect::<io::Result<_>>()?,
                files: (self.files.iter().map(OwnedFd::try_clone)).collect::<io::Result<_>>()?,
            };
            let start = Start::Wake(image_of(&self.state, &self.memory)?, suspension);
            let disk = self.disk.as_ref().map(File::try_clone).transpose()?;
            io::Result::Ok((start, self.inbox.try_clone()?, disk))
        };
        Ok(copy().action("duplicate a descriptor")?)
    }

    pub fn end(&self) {
        let _ = rustix::io::write(&self.ended, &1_u64.to_ne_bytes());
    }
}

fn image_of(state: &File, memory: &File) -> io::Result<Image> {
    Ok(Image {
        state: state.try_clone()?.into(),
        memory: memory.try_clone()?.into(),
    })
}

pub fn mib_in(bytes: u64) -> u32 {
    (bytes >> 20).try_into().unwrap_or(u32::MAX)
}
