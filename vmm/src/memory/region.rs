//! The addresses that a guest can grow into. Only plugged blocks can be touched or hold pages.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use rustix::mm::{Advice, MprotectFlags, madvise, mprotect};
use vm_memory::{GuestMemoryRegion, GuestRegionMmap, MmapRegion};

use super::plugs::{MemState, Plugs};
use super::runs::runs;
use crate::Error;
use crate::arch::GrowthArea;
use crate::error::During;
use crate::image::{Writer, damaged};

/// A huge page, which is also the least that Linux plugs.
const BLOCK_MIB: u64 = 2;
const BLOCK: usize = 2 << 20;

pub struct Region {
    mapping: Arc<GuestRegionMmap>,
    /// Linux uses only whole sections, of this many blocks.
    section: usize,
    state: MemState,
}

impl Region {
    /// Reserves the addresses. Being inaccessible, they count against no overcommit limit.
    pub fn new(area: &GrowthArea) -> io::Result<Self> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        let mapping =
            MmapRegion::build(None, area.size, libc::PROT_NONE, flags).map_err(io::Error::other)?;
        let mapping =
            GuestRegionMmap::new(mapping, area.start).expect("the processor can address it");
        Ok(Self {
            mapping: Arc::new(mapping),
            section: area.section / BLOCK,
            state: MemState::default(),
        })
    }

    pub fn mapping(&self) -> Arc<GuestRegionMmap> {
        self.mapping.clone()
    }

    pub fn plugged_mib(&self) -> u64 {
        self.state.plugged as u64 * BLOCK_MIB
    }

    /// Sets how much the guest should plug, and returns that rounded up to blocks.
    ///
    /// KVM keeps records for every page of a slot, used or not, so `register` is given the offsets
    /// of a new slot only when the host first asks for that much. Doubling keeps the slots few.
    pub fn request(
        &mut self,
        mib: u64,
        register: impl FnOnce(&GuestRegionMmap, Range<usize>) -> io::Result<()>,
    ) -> io::Result<u64> {
        let (usable, all) = (self.state.blocks.len(), self.mapping.size() / BLOCK);
        let wanted = usize::try_from(mib.div_ceil(BLOCK_MIB)).ok();
        let wanted = wanted
            .filter(|&wanted| wanted <= all)
            .ok_or(io::ErrorKind::InvalidInput)?;
        if wanted > usable {
            let end = wanted
                .next_multiple_of(self.section)
                .max(2 * usable)
                .min(all);
            register(&self.mapping, usable * BLOCK..end * BLOCK)?;
            self.state.blocks.resize(end, false);
        }
        self.state.requested = wanted;
        Ok(wanted as u64 * BLOCK_MIB)
    }

    /// Before KVM knows the region: lets it grow by `mib` without a new slot.
    pub fn make_room(&mut self, mib: u64) {
        let more = usize::try_from(mib.div_ceil(BLOCK_MIB)).expect("a 64-bit host");
        let end = (self.state.requested + more).next_multiple_of(self.section);
        let end = end.clamp(self.state.blocks.len(), self.mapping.size() / BLOCK);
        self.state.blocks.resize(end, false);
    }

    /// How much of it KVM is to know.
    pub fn usable_size(&self) -> usize {
        self.state.blocks.len() * BLOCK
    }

    /// The offsets of what is plugged.
    pub fn plugged_parts(&self) -> Vec<Range<usize>> {
        runs(self.state.blocks.iter().copied(), BLOCK)
    }

    pub fn save(&self, out: &mut Writer<'_>) -> io::Result<()> {
        let plugs = Plugs {
            requested: self.state.requested,
            usable: self.state.blocks.len(),
            plugged: runs(self.state.blocks.iter().copied(), 1),
        };
        out.put("plugs", &plugs)
    }

    /// For a new region, before KVM knows it.
    pub fn restore(&mut self, plugs: Plugs) -> Result<(), Error> {
        let edges = plugs.plugged.iter().flat_map(|run| [run.start, run.end]);
        let limits = [plugs.usable, self.mapping.size() / BLOCK];
        if !edges.chain(limits).is_sorted() || plugs.requested > plugs.usable {
            return Err(damaged("its plugged memory is impossible"));
        }
        self.state.requested = plugs.requested;
        self.state.blocks = vec![false; plugs.usable];
        for blocks in plugs.plugged {
            self.protect(&blocks, MprotectFlags::READ | MprotectFlags::WRITE)
                .during("restore the guest's plugged memory")?;
            self.state.plugged += blocks.len();
            self.state.blocks[blocks].fill(true);
        }
        Ok(())
    }

    /// After parts of it have been mapped anew, and so without access.
    pub fn open_plugged(&self) -> io::Result<()> {
        let access = MprotectFlags::READ | MprotectFlags::WRITE;
        let plugged = runs(self.state.blocks.iter().copied(), 1);
        plugged.iter().try_for_each(|it| self.protect(it, access))
    }

    pub fn config(&self) -> Vec<u8> {
        let bytes = |blocks: usize| (blocks * BLOCK) as u64;
        let numa_node = 0;
        let fields = [
            bytes(1),
            numa_node,
            self.mapping.start_addr().0,
            self.mapping.len(),
            bytes(self.state.blocks.len()),
            bytes(self.state.plugged),
            bytes(self.state.requested),
        ];
        fields.map(u64::to_le_bytes).concat()
    }

    /// The numbers of `count` blocks at `address`, if they are all usable.
    pub fn locate(&self, address: u64, count: u16) -> Option<Range<usize>> {
        let offset = usize::try_from(address.checked_sub(self.mapping.start_addr().0)?).ok()?;
        let blocks = offset / BLOCK..offset / BLOCK + usize::from(count);
        (offset.is_multiple_of(BLOCK) && count > 0 && blocks.end <= self.state.blocks.len())
            .then_some(blocks)
    }

    pub fn usable(&self) -> Range<usize> {
        0..self.state.blocks.len()
    }

    pub fn plugged_among(&self, blocks: &Range<usize>) -> usize {
        self.state.blocks[blocks.clone()]
            .iter()
            .filter(|&&plugged| plugged)
            .count()
    }

    /// Takes blocks that are all unplugged. Returns false if the guest may not have them now.
    pub fn plug(&mut self, blocks: Range<usize>) -> io::Result<bool> {
        if self.state.plugged + blocks.len() > self.state.requested {
            return Ok(false);
        }
        if self
            .protect(&blocks, MprotectFlags::READ | MprotectFlags::WRITE)
            .is_err()
        {
            // The host is short of memory or of mappings, and may have done a part.
            return self
                .protect(&blocks, MprotectFlags::empty())
                .map(|()| false);
        }
        self.state.plugged += blocks.len();
        self.state.blocks[blocks].fill(true);
        Ok(true)
    }

    pub fn unplug(&mut self, blocks: Range<usize>) -> io::Result<()> {
        // First, so that the guest cannot bring a page back.
        self.protect(&blocks, MprotectFlags::empty())?;
        let (start, size) = self.on_host(&blocks);
        // SAFETY: the range is guest memory, to which there are no references.
        unsafe { madvise(start.cast(), size, Advice::LinuxDontNeed) }?;
        self.state.plugged -= self.plugged_among(&blocks);
        self.state.blocks[blocks].fill(false);
        Ok(())
    }

    fn protect(&self, blocks: &Range<usize>, access: MprotectFlags) -> io::Result<()> {
        let (start, size) = self.on_host(blocks);
        // SAFETY: the range is guest memory, to which there are no references. A guest that points
        // a device at an unplugged block gets a failed system call or a fault that ends its VMM.
        Ok(unsafe { mprotect(start.cast(), size, access) }?)
    }

    fn on_host(&self, blocks: &Range<usize>) -> (*mut u8, usize) {
        assert!(blocks.end * BLOCK <= self.mapping.size());
        (
            self.mapping.as_ptr().wrapping_add(blocks.start * BLOCK),
            blocks.len() * BLOCK,
        )
    }
}
