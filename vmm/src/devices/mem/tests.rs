use std::io::Write;
use std::ops::Range;
use std::os::fd::AsRawFd;

use virtio_bindings::virtio_mmio::{
    VIRTIO_MMIO_CONFIG, VIRTIO_MMIO_CONFIG_GENERATION, VIRTIO_MMIO_STATUS,
};

use super::*;
use crate::arch::GrowthArea;
use crate::rig::Driver;

const START: u64 = 4 << 30;
const BLOCK: u64 = 2 << 20;

struct Guest {
    driver: Driver,
    region: Arc<Mutex<Region>>,
}

impl Guest {
    /// With a TiB to grow into.
    fn asked_for(mib: u64) -> Self {
        let area = GrowthArea::above(128, 1 << 20, 1 << 46).unwrap();
        let region = Arc::new(Mutex::new(Region::new(&area).unwrap()));
        let guest = Self {
            driver: Driver::new(Mem(region.clone())),
            region,
        };
        guest.request(mib);
        guest
    }

    /// Returns the new slot in MiB, if one was needed.
    fn request(&self, mib: u64) -> Option<Range<usize>> {
        let mut slot = None;
        let register = |_: &_, part: Range<usize>| {
            slot = Some(part.start >> 20..part.end >> 20);
            Ok(())
        };
        self.region.lock().unwrap().request(mib, register).unwrap();
        slot
    }

    fn ask_at(&mut self, kind: u16, address: u64, count: u16) -> Reply {
        let request = [kind.into(), address, count.into()].map(u64::to_le_bytes);
        let reply = self.driver.ask(request.as_flattened(), 10).unwrap();
        std::array::from_fn(|word| u16::from_le_bytes(reply.as_chunks().0[word]))
    }

    fn ask(&mut self, kind: u16, block: u64, count: u16) -> Reply {
        self.ask_at(kind, START + block * BLOCK, count)
    }

    /// What the driver reads as the usable, the plugged and the requested size.
    fn sizes_mib(&self) -> [u32; 3] {
        [32, 40, 48].map(|offset| self.driver.read(VIRTIO_MMIO_CONFIG + offset) >> 20)
    }

    /// Swaps a block's first byte through a pipe, so that no access is an error and not a fault.
    fn swap(&self, block: usize, new: u8) -> Option<u8> {
        let mapping = self.region.lock().unwrap().mapping();
        let byte = mapping.as_ptr().wrapping_add(block << 21).cast();
        let (reader, mut writer) = io::pipe().unwrap();
        writer.write_all(&[new]).unwrap();
        // SAFETY: the byte lies in the mapping, to which there are no references.
        let swapped = unsafe {
            libc::write(writer.as_raw_fd(), byte, 1) == 1
                && libc::read(reader.as_raw_fd(), byte, 1) == 1
        };
        let mut old = [0];
        (swapped && rustix::io::read(&reader, &mut old) == Ok(1)).then_some(old[0])
    }
}

#[test]
fn a_guest_can_plug_what_was_requested_and_no_more() {
    let mut guest = Guest::asked_for(7);
    assert_eq!(guest.sizes_mib(), [128, 0, 8]);
    assert_eq!(guest.ask(PLUG, 0, 5), REFUSED);
    assert_eq!(guest.ask(PLUG, 0, 3), DONE);
    assert_eq!(guest.ask(PLUG, 10, 2), REFUSED);
    assert_eq!(guest.ask(PLUG, 10, 1), DONE);
    guest.request(2);
    assert_eq!(guest.ask(UNPLUG, 10, 1), DONE);
    assert_eq!(guest.ask(PLUG, 10, 1), REFUSED);
    assert_eq!(guest.sizes_mib(), [128, 6, 2]);
    assert_eq!(
        [0, 2, 3].map(|block| guest.ask(STATE, block, 2)),
        [ALL_PLUGGED, SOME_PLUGGED, NONE_PLUGGED]
    );
}

#[test]
fn only_plugged_blocks_can_be_touched_and_unplugging_drops_their_pages() {
    let mut guest = Guest::asked_for(4);
    guest.ask(PLUG, 1, 2);
    assert_eq!(
        [0, 1, 2, 3].map(|block| guest.swap(block, 7)),
        [None, Some(0), Some(0), None]
    );
    guest.ask(UNPLUG, 1, 1);
    assert_eq!(guest.swap(1, 7), None);
    guest.ask(PLUG, 1, 1);
    assert_eq!([1, 2].map(|block| guest.swap(block, 7)), [Some(0), Some(7)]);
    assert_eq!(guest.ask(UNPLUG_ALL, 0, 0), DONE);
    assert_eq!((guest.swap(2, 7), guest.sizes_mib()), (None, [128, 0, 4]));
}

#[test]
fn bad_requests_change_nothing() {
    let mut guest = Guest::asked_for(128);
    guest.ask(PLUG, 1, 1);
    let outside = [
        (0, 1),
        (START - BLOCK, 2),
        (START + 4096, 1),
        (START, 0),
        (START + 63 * BLOCK, 2),
        (START, u16::MAX),
        (!(BLOCK - 1), 1),
    ];
    for (address, count) in outside {
        for kind in [PLUG, UNPLUG, STATE] {
            assert_eq!(guest.ask_at(kind, address, count), INVALID, "{address:#x}");
        }
    }
    for kind in [PLUG, UNPLUG, 4] {
        assert_eq!(guest.ask(kind, 0, 2), INVALID);
    }
    assert!(guest.driver.ask(&[0; 17], 10).is_err());
    assert!(guest.driver.ask(&[0; 24], 9).is_err());
    assert_eq!(guest.sizes_mib(), [128, 2, 128]);
}

#[test]
fn slots_are_made_only_on_request_and_stay_few() {
    let mut guest = Guest::asked_for(0);
    assert_eq!(guest.ask(PLUG, 0, 1), INVALID);
    assert_eq!(guest.ask(UNPLUG_ALL, 0, 0), DONE);
    let slots = [1, 128, 130, 2, 258, 2000].map(|mib| guest.request(mib));
    assert_eq!(
        slots,
        [
            Some(0..128),
            None,
            Some(128..256),
            None,
            Some(256..512),
            Some(512..2048)
        ]
    );

    for mib in [4096, u64::MAX] {
        let no_slot = |_: &_, _| Err(io::ErrorKind::OutOfMemory.into());
        assert!(guest.region.lock().unwrap().request(mib, no_slot).is_err());
    }
    assert_eq!(guest.sizes_mib(), [2048, 0, 2000]);
}

#[test]
fn the_generation_follows_the_configuration_and_a_reset_unplugs_nothing() {
    let mut guest = Guest::asked_for(4);
    let before = guest.driver.read(VIRTIO_MMIO_CONFIG_GENERATION);
    assert_eq!(guest.driver.read(VIRTIO_MMIO_CONFIG_GENERATION), before);
    guest.ask(PLUG, 0, 1);
    assert_ne!(guest.driver.read(VIRTIO_MMIO_CONFIG_GENERATION), before);
    guest.driver.write(VIRTIO_MMIO_STATUS, 0).unwrap();
    assert_eq!(guest.sizes_mib(), [128, 2, 4]);
}
