//! Makes a machine from an image.

use std::fs::File;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};

use runtier_fs::HostFiles;
use serde::{Deserialize, Serialize};

use super::Machine;
use super::parts::{Parts, devices, vsock};
use crate::devices::BusState;
use crate::devices::fs::Fs;
use crate::error::{During, ImageError};
use crate::image::{Image, Reader, damaged};
use crate::limits::IMAGE_VERSION;
use crate::memory::Ram;
use crate::notes::Notes;
use crate::{Config, Error, Resources, arch, probe};

/// Bytes that differ between any two hosts, or versions of this crate, where an image made by one
/// might be refused by the other for its processor or format.
pub fn processor_fingerprint(kvm: impl AsFd) -> Result<Vec<u8>, Error> {
    let kvm = kvm.as_fd().try_clone_to_owned();
    let kvm = probe::into_kvm(kvm.during("duplicate /dev/kvm")?);
    let mut bytes = arch::Processor::supported_by(&kvm)?.fingerprint(&kvm)?;
    bytes.extend(IMAGE_VERSION.to_le_bytes());
    Ok(bytes)
}

#[derive(Serialize, Deserialize)]
pub(super) struct Sizes {
    pub boot_mib: u64,
    pub max_mib: u64,
    pub present_vcpus: u8,
    pub possible_vcpus: u8,
}

/// What a suspended guest has left beside its image.
#[derive(Debug)]
pub struct Suspension {
    pub notes: OwnedFd,
    /// The file that its memory was mapped from, if the image has only the changes.
    pub base: Option<OwnedFd>,
    /// A copy of each stream and of each file that the notes list.
    pub streams: Vec<OwnedFd>,
    pub files: Vec<OwnedFd>,
}

/// What is known of the pages that a guest is about to use.
enum Forecast {
    None,
    ToBeMade,
    Known {
        written: Vec<Range<usize>>,
        read: Vec<Range<usize>>,
    },
}

/// The host's ends of a saved guest's devices.
pub struct Ends {
    pub offers: OwnedFd,
    pub tap: Option<OwnedFd>,
    pub disk: Option<OwnedFd>,
    pub files: HostFiles,
}

/// An image that has been read and checked, and of which KVM has seen nothing.
pub(super) struct Saved {
    pub parts: Parts,
    pub snapshot: arch::Snapshot,
    pub bus: BusState,
}

impl Saved {
    pub fn read(
        input: &mut Reader,
        memory: File,
        host: arch::Processor,
        ends: Ends,
        suspended: Option<(Notes, Suspension)>,
    ) -> Result<Self, Error> {
        for (architecture, first) in arch::FIRST_RECORDS {
            if architecture != std::env::consts::ARCH && input.is_at(first) {
                return Err(ImageError::Architecture(architecture).into());
            }
        }
        let processor = host.restore(input)?;
        let config = Config::from(input.get::<Sizes>("sizes")?);
        config
            .validate(arch::max_memory_mib(processor.address_limit()))
            .map_err(damaged)?;
        let mut vsock = vsock(ends.offers)?;
        let (mut changes, mut files) = (None, None);
        if let Some((notes, suspension)) = suspended {
            let streams = notes.kept.streams.iter().zip(suspension.streams);
            streams.for_each(|(stream, socket)| vsock.take_over(stream, socket));
            let base = suspension.base.ok_or_else(|| damaged("it lacks its base"));
            changes = (notes.changes.map(|it| base.map(|base| (it, base.into())))).transpose()?;
            files = Some(suspension.files);
        }
        let mut ram = Ram::map(&config, processor.address_limit())?;
        ram.restore(input, &memory, changes)?;
        drop(memory);
        let snapshot = arch::Snapshot::read(input, config.vcpus)?;
        let mut devices = devices(vsock, ends.tap, ends.disk, &ram)?;
        let bus = BusState::read(input, &mut devices)?;
        devices.push(Box::new(Fs::restore(ends.files, input, files)?));
        let parts = Parts {
            processor,
            config,
            ram,
            devices,
        };
        Ok(Self {
            parts,
            snapshot,
            bus,
        })
    }
}

impl Machine {
    /// Like [`Machine::new`], for a guest that carries on from where it was saved.
    ///
    /// Its size comes from the image, and the kernel and initrd are not used. Its RAM is a private
    /// mapping of the memory file. Each saved vsock connection takes the offer that has been made
    /// for its port by now, or else is reset. All of the image's descriptors are closed.
    pub fn restore(image: Image, resources: Resources) -> Result<Self, Error> {
        Self::carry_on(image, resources, None, Forecast::None)
    }

    /// The same, but slower, for a guest whose notes are meant for [`Machine::repeat`].
    pub fn rehearse(image: Image, resources: Resources) -> Result<Self, Error> {
        Self::carry_on(image, resources, None, Forecast::ToBeMade)
    }

    /// The same for a guest that will do much as an earlier copy did, whose
    /// [`Controller::snapshot`](crate::Controller::snapshot) left `notes`. The pages that were used
    /// there are made ready at once. Notes that tell nothing cost only time.
    pub fn repeat(image: Image, resources: Resources, notes: OwnedFd) -> Result<Self, Error> {
        let Notes { changes, read, .. } = Notes::read(&notes.into()).unwrap_or_default();
        let forecast = changes.map_or(Forecast::None, |changes| Forecast::Known {
            written: changes.changed,
            read,
        });
        Self::carry_on(image, resources, None, forecast)
    }

    /// The same after [`Controller::suspend`](crate::Controller::suspend). The guest keeps its
    /// streams and open files, and its clocks make up for the time that has passed.
    pub fn wake(image: Image, resources: Resources, suspension: Suspension) -> Result<Self, Error> {
        Self::carry_on(image, resources, Some(suspension), Forecast::None)
    }

    fn carry_on(
        image: Image,
        resources: Resources,
        suspension: Option<Suspension>,
        forecast: Forecast,
    ) -> Result<Self, Error> {
        // They may be on a writable mount, so they go before anything untrusted is read.
        drop((resources.kernel, resources.initrd));
        let input = &mut Reader::open(image.state.into())?;
        let kvm = probe::into_kvm(resources.kvm);
        let host = arch::Processor::supported_by(&kvm)?;
        let ends = Ends {
            offers: resources.offers,
            tap: Some(resources.tap),
            disk: resources.disk,
            files: resources.files,
        };
        let read = |it: &Suspension| Notes::read(&it.notes.try_clone()?.into());
        let notes = suspension.as_ref().map(read).transpose();
        let notes = notes.during("read the notes on a suspended guest")?;
        let since = notes.as_ref().and_then(|notes| notes.time);
        let suspended = notes.zip(suspension);
        let mut saved = Saved::read(input, image.memory.into(), host, ends, suspended)?;
        let mut busy = Vec::new();
        match forecast {
            Forecast::None => {}
            Forecast::ToBeMade => saved.parts.ram.watch_reads(),
            Forecast::Known { written, read } => {
                saved.parts.ram.copy_ahead(&written);
                busy = [written, read].concat();
            }
        }
        let links = [resources.console, resources.control, resources.pagemap];
        (saved.parts).assemble(&kvm, links, resources.executions, |blank| {
            (saved.snapshot).apply(blank.platform, blank.vcpus, blank.processor, since)?;
            blank.ram.map_ahead(&blank.vcpus[0], busy);
            // After the interrupt controllers, which would forget what the devices raise.
            blank.bus.restore(saved.bus)
        })
    }
}

impl From<Sizes> for Config {
    fn from(sizes: Sizes) -> Self {
        Self {
            memory_mib: sizes.boot_mib,
            max_memory_mib: sizes.max_mib,
            vcpus: sizes.present_vcpus,
            max_vcpus: sizes.possible_vcpus,
        }
    }
}
