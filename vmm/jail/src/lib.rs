//! What a supervisor and `runtier-vmm` say to each other, on the VMM's standard input.
//!
//! The VMM sends a [`Greeting`] with an unbound socket, and gets a [`Handover`]. It sends an empty message once it is sure
//! to die with the supervisor, and at the end the reason why the guest stopped.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::path::PathBuf;

use runtier_container::channel::Channel;
use runtier_container::{Context, Result};
use runtier_vmm::{Config, Image, Suspension};
use rustix::io::Errno;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The two programs are installed together, so each knows only its own.
pub const VERSION: u32 = 5;
/// In the root that the VMM is started in, the folder that the guest mounts.
pub const SHARE: &str = "/share";

/// Once the VMM has set KVM's machine up, it has that in place of its standard input.
pub const MACHINE: RawFd = 0;

/// The VMM's [`VERSION`], or the `errno` with which it could not be executed.
pub type Greeting = Result<u32, i32>;

/// All that enters the jail.
pub struct Handover {
    /// The supervisor's pid.
    pub supervisor: u32,
    /// In place of the supervisor's.
    pub oom_score: Option<i32>,
    /// For messages.
    pub kernel_path: PathBuf,
    pub kvm: OwnedFd,
    pub kernel: OwnedFd,
    pub initrd: OwnedFd,
    pub ends: Ends,
    pub start: Start,
}

pub enum Start {
    Boot(Config),
    Restore(Image),
    /// To make the notes for `Repeat`.
    Rehearse(Image),
    /// With the notes on an earlier copy.
    Repeat(Image, OwnedFd),
    Wake(Image, Suspension),
}

/// The host's ends of the guest's devices.
pub struct Ends {
    pub offers: OwnedFd,
    pub control: OwnedFd,
    pub tap: OwnedFd,
    pub disk: Option<OwnedFd>,
    pub executions: Option<OwnedFd>,
}

/// The descriptors follow, a message for each.
#[derive(Serialize, Deserialize)]
struct Header {
    supervisor: u32,
    oom_score: Option<i32>,
    kernel_path: String,
    has_disk: bool,
    reports_executions: bool,
    start: Kind,
}

#[derive(Serialize, Deserialize)]
enum Kind {
    Boot(Config),
    Restore,
    Rehearse,
    Repeat,
    Wake {
        has_base: bool,
        streams: usize,
        files: usize,
    },
}

impl Start {
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let (image, notes, suspension) = match self {
            Self::Boot(_) => (None, None, None),
            Self::Restore(image) | Self::Rehearse(image) => (Some(image), None, None),
            Self::Repeat(image, notes) => (Some(image), Some(notes), None),
            Self::Wake(image, suspension) => (Some(image), None, Some(suspension)),
        };
        let image = image.into_iter().flat_map(|it| [&it.state, &it.memory]);
        let kept = suspension.into_iter().flat_map(|it| {
            let first = [&it.notes].into_iter().chain(&it.base);
            first.chain(&it.streams).chain(&it.files)
        });
        image.chain(notes).chain(kept).map(AsFd::as_fd)
    }
}

impl Handover {
    pub fn send(self, channel: &Channel) -> Result<()> {
        channel.send(&Header {
            supervisor: self.supervisor,
            oom_score: self.oom_score,
            kernel_path: self.kernel_path.display().to_string(),
            has_disk: self.ends.disk.is_some(),
            reports_executions: self.ends.executions.is_some(),
            start: match &self.start {
                Start::Boot(config) => Kind::Boot(config.clone()),
                Start::Restore(_) => Kind::Restore,
                Start::Rehearse(_) => Kind::Rehearse,
                Start::Repeat(..) => Kind::Repeat,
                Start::Wake(_, suspension) => Kind::Wake {
                    has_base: suspension.base.is_some(),
                    streams: suspension.streams.len(),
                    files: suspension.files.len(),
                },
            },
        })?;
        let ends = &self.ends;
        let always = [
            &self.kvm,
            &self.kernel,
            &self.initrd,
            &ends.offers,
            &ends.control,
            &ends.tap,
        ];
        let optional = ends.disk.iter().chain(&ends.executions);
        let all = always.into_iter().chain(optional).map(AsFd::as_fd);
        (all.chain(self.start.descriptors())).try_for_each(|fd| channel.send_with(&(), fd))
    }

    pub fn receive(channel: &Channel) -> Result<Self> {
        let (header, _) = message::<Header>(channel)?;
        let next = || (message::<()>(channel)?.1.ok_or(Errno::BADF)).action("receive a descriptor");
        let image = || {
            let (state, memory) = (next()?, next()?);
            Result::<_>::Ok(Image { state, memory })
        };
        let several = |count| (0..count).map(|_| next()).collect::<Result<_>>();
        Ok(Self {
            supervisor: header.supervisor,
            oom_score: header.oom_score,
            kernel_path: header.kernel_path.into(),
            kvm: next()?,
            kernel: next()?,
            initrd: next()?,
            ends: Ends {
                offers: next()?,
                control: next()?,
                tap: next()?,
                disk: header.has_disk.then(next).transpose()?,
                executions: header.reports_executions.then(next).transpose()?,
            },
            start: match header.start {
                Kind::Boot(config) => Start::Boot(config),
                Kind::Restore => Start::Restore(image()?),
                Kind::Rehearse => Start::Rehearse(image()?),
                Kind::Repeat => Start::Repeat(image()?, next()?),
                Kind::Wake {
                    has_base,
                    streams,
                    files,
                } => Start::Wake(
                    image()?,
                    Suspension {
                        notes: next()?,
                        base: has_base.then(next).transpose()?,
                        streams: several(streams)?,
                        files: several(files)?,
                    },
                ),
            },
        })
    }
}

fn message<T: DeserializeOwned>(channel: &Channel) -> Result<(T, Option<OwnedFd>)> {
    (channel.receive()?.ok_or(Errno::PIPE)).action("hear from the supervisor")
}
