//! The guest's RAM: what it boots with, and what it can grow into.

mod file;
mod pagemap;
mod plugs;
mod prefault;
mod region;
mod runs;
mod snapshot;
#[cfg(test)]
mod tests;

use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use kvm_bindings::kvm_userspace_memory_region;
use kvm_ioctls::VmFd;
use vm_memory::{GuestMemory, GuestMemoryMmap, GuestMemoryRegion, GuestRegionMmap};

pub use self::region::Region;

use crate::error::During;
use crate::extents::Extents;
use crate::{Config, Error, arch};

pub struct Ram {
    /// What the guest's memory map lists.
    pub at_boot: GuestMemoryMmap,
    /// With the region for growth, which is what devices see.
    pub all: GuestMemoryMmap,
    region: Option<Arc<Mutex<Region>>>,
    boot_mib: u64,
    max_mib: u64,
    slots: u32,
    /// The parts that are mapped from an image.
    from_file: Extents,
    /// Those of the file that all of it has just been saved to.
    saved: Option<Extents>,
    is_watched: bool,
}

impl Ram {
    pub fn map(config: &Config, address_limit: u64) -> Result<Self, Error> {
        let boot_mib = config.memory_mib;
        let at_boot =
            GuestMemoryMmap::from_ranges(&arch::ram_ranges(boot_mib)).map_err(Error::MapMemory)?;
        let mut ram = Self {
            all: at_boot.clone(),
            at_boot,
            region: None,
            boot_mib,
            max_mib: boot_mib,
            slots: 0,
            from_file: Extents::default(),
            saved: None,
            is_watched: false,
        };
        let more_mib = config.max_memory_mib - boot_mib;
        if let Some(area) = arch::GrowthArea::above(boot_mib, more_mib, address_limit) {
            let region =
                Region::new(&area).during("reserve addresses for the guest to grow into")?;
            ram.all = ram
                .all
                .insert_region(region.mapping())
                .expect("it lies above the rest");
            ram.max_mib += more_mib.min(area.size as u64 >> 20);
            ram.region = Some(Arc::new(Mutex::new(region)));
        }
        Ok(ram)
    }

    pub fn give_to(&mut self, vm: &VmFd) -> Result<(), Error> {
        let known = self
            .region
            .as_ref()
            .map_or(0, |region| region.lock().unwrap().usable_size());
        let sizes = self.at_boot.iter().map(|piece| piece.size()).chain([known]);
        let mut pieces = self.all.iter().zip(sizes).filter(|&(_, size)| size > 0);
        pieces
            .try_for_each(|(piece, size)| add_slot(vm, &mut self.slots, piece, 0..size))
            .during("give the guest its memory")
    }

    /// What it grows into, if it can.
    pub fn region(&self) -> Option<Arc<Mutex<Region>>> {
        self.region.clone()
    }

    pub fn boot_mib(&self) -> u64 {
        self.boot_mib
    }

    pub fn max_mib(&self) -> u64 {
        self.max_mib
    }

    pub fn total_mib(&self) -> u64 {
        let plugged = |region: &Arc<Mutex<Region>>| region.lock().unwrap().plugged_mib();
        self.boot_mib + self.region.as_ref().map_or(0, plugged)
    }

    /// Returns the total that the guest will aim for, once it is told to look.
    pub fn request(&mut self, vm: &VmFd, total_mib: u64) -> io::Result<u64> {
        let Some(region) = &self.region else {
            return Ok(self.boot_mib);
        };
        let register =
            |mapping: &GuestRegionMmap, part| add_slot(vm, &mut self.slots, mapping, part);
        let more_mib = total_mib.saturating_sub(self.boot_mib);
        Ok(self.boot_mib + region.lock().unwrap().request(more_mib, register)?)
    }
}

fn add_slot(
    vm: &VmFd,
    slots: &mut u32,
    mapping: &GuestRegionMmap,
    part: Range<usize>,
) -> io::Result<()> {
    assert!(part.end <= mapping.size());
    let slot = kvm_userspace_memory_region {
        slot: *slots,
        flags: 0,
        guest_phys_addr: mapping.start_addr().0 + part.start as u64,
        memory_size: part.len() as u64,
        userspace_addr: mapping.as_ptr() as u64 + part.start as u64,
    };
    // SAFETY: the slot lies within the mapping, which every thread that runs a vCPU holds.
    unsafe { vm.set_user_memory_region(slot) }?;
    *slots += 1;
    Ok(())
}
