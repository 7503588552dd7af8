//! Saves a machine to an image, and makes one from an image.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use runtier_fs::HostFiles;
use serde::{Deserialize, Serialize};

use super::Machine;
use super::parts::{Parts, devices};
use crate::devices::BusState;
use crate::devices::fs::Fs;
use crate::error::During;
use crate::image::{Image, Reader, Writer, damaged};
use crate::limits::IMAGE_VERSION;
use crate::memory::Ram;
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
struct Sizes {
    boot_mib: u64,
    max_mib: u64,
    present_vcpus: u8,
    possible_vcpus: u8,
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
    ) -> Result<Self, Error> {
        let processor = host.restore(input)?;
        let config = Config::from(input.get::<Sizes>("sizes")?);
        config
            .validate(processor.max_memory_mib())
            .map_err(damaged)?;
        let mut ram = Ram::map(&config, processor.address_limit())?;
        ram.restore(input, &memory)?;
        drop(memory);
        let snapshot = arch::Snapshot::read(input, config.vcpus)?;
        let mut devices = devices(ends.offers, ends.tap, ends.disk, &ram)?;
        let bus = BusState::read(input, &mut devices)?;
        devices.push(Box::new(Fs::restore(ends.files, input)?));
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
        let saved = Saved::read(input, image.memory.into(), host, ends)?;
        (saved.parts).assemble(&kvm, resources.console, resources.control, |blank| {
            (saved.snapshot).apply(blank.vm, blank.vcpus, blank.processor)?;
            // After the interrupt controllers, which would forget what the devices raise.
            blank.bus.restore(saved.bus)
        })
    }

    /// The vCPUs and devices must be paused. They can carry on afterwards, even after a failure.
    pub(super) fn save(&self, image: Image) -> io::Result<()> {
        let (state, memory) = (File::from(image.state), File::from(image.memory));
        for file in [&state, &memory] {
            let metadata = file.metadata()?;
            if !metadata.is_file() || metadata.len() > 0 {
                return Err(io::Error::other("an image needs two empty regular files"));
            }
        }
        // A limit on the size of files is then an error like any other, and not the guest's end.
        // SAFETY: no handler is installed.
        unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
        let snapshot = self
            .vcpus
            .inspect(|vcpus| arch::Snapshot::take(&self.vm, vcpus, &self.processor))?;
        let sizes = Sizes {
            boot_mib: self.ram.boot_mib(),
            max_mib: self.ram.max_mib(),
            present_vcpus: self.vcpus.present(),
            possible_vcpus: self.vcpus.possible(),
        };
        let mut out = Writer::new(&state);
        self.processor.save(&mut out)?;
        out.put("sizes", &sizes)?;
        self.ram.save(&mut out, &memory)?;
        snapshot.save(&mut out)?;
        self.bus.save(&mut out, &self.ram.all)?;
        out.finish()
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
