//! What a supervisor and `runtier-vmm` say to each other, on the VMM's standard input.
//!
//! The VMM sends a [`Greeting`], and gets a [`Handover`]. It sends an empty message once it is sure
//! to die with the supervisor, and at the end the reason why the guest stopped.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;

use runtier_container::channel::Channel;
use runtier_container::{Context, Result};
use runtier_vmm::{Config, Image};
use rustix::io::Errno;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The two programs are installed together, so each knows only its own.
pub const VERSION: u32 = 1;
/// In the root that the VMM is started in, the folder that the guest mounts.
pub const SHARE: &str = "/share";

/// The VMM's [`VERSION`], or why it could not be executed.
pub type Greeting = Result<u32, String>;

/// All that enters the jail.
pub struct Handover {
    /// The supervisor's pid.
    pub supervisor: u32,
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
}

/// The host's ends of the guest's devices.
pub struct Ends {
    pub offers: OwnedFd,
    pub control: OwnedFd,
    pub tap: OwnedFd,
    pub disk: Option<OwnedFd>,
}

/// The descriptors follow, a message for each.
#[derive(Serialize, Deserialize)]
struct Header {
    supervisor: u32,
    kernel_path: String,
    has_disk: bool,
    boot: Option<Config>,
}

impl Start {
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let image = match self {
            Self::Boot(_) => None,
            Self::Restore(image) => Some([image.state.as_fd(), image.memory.as_fd()]),
        };
        image.into_iter().flatten()
    }
}

impl Handover {
    pub fn send(self, channel: &Channel) -> Result<()> {
        channel.send(&Header {
            supervisor: self.supervisor,
            kernel_path: self.kernel_path.display().to_string(),
            has_disk: self.ends.disk.is_some(),
            boot: match &self.start {
                Start::Boot(config) => Some(config.clone()),
                Start::Restore(_) => None,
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
        let all = always.into_iter().chain(&ends.disk).map(AsFd::as_fd);
        (all.chain(self.start.descriptors())).try_for_each(|fd| channel.send_with(&(), fd))
    }

    pub fn receive(channel: &Channel) -> Result<Self> {
        let (header, _) = message::<Header>(channel)?;
        let next = || (message::<()>(channel)?.1.ok_or(Errno::BADF)).action("receive a descriptor");
        Ok(Self {
            supervisor: header.supervisor,
            kernel_path: header.kernel_path.into(),
            kvm: next()?,
            kernel: next()?,
            initrd: next()?,
            ends: Ends {
                offers: next()?,
                control: next()?,
                tap: next()?,
                disk: header.has_disk.then(next).transpose()?,
            },
            start: match header.boot {
                Some(config) => Start::Boot(config),
                None => Start::Restore(Image {
                    state: next()?,
                    memory: next()?,
                }),
            },
        })
    }
}

fn message<T: DeserializeOwned>(channel: &Channel) -> Result<(T, Option<OwnedFd>)> {
    (channel.receive()?.ok_or(Errno::PIPE)).action("hear from the supervisor")
}
