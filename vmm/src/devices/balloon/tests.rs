use virtio_bindings::virtio_mmio::VIRTIO_MMIO_CONFIG;
use virtio_bindings::virtio_ring::VRING_DESC_F_WRITE;
use vm_memory::{Bytes, GuestAddress};

use super::*;
use crate::page::page_size;
use crate::rig::{Driver, MEMORY_SIZE};

const PAGES: u64 = 62 << 20;

fn page() -> u32 {
    page_size().try_into().unwrap()
}

/// Marks four pages, queues one run, and returns which of them have kept their mark.
fn kept_after(queue: usize, address: u64, size: u32) -> Result<[bool; 4], DeviceError> {
    let mut driver = Driver::new(Balloon::default());
    let pages = [0, 1, 2, 3].map(|index| GuestAddress(PAGES + u64::from(index * page())));
    for page in pages {
        driver.memory.write_obj(1u8, page).unwrap();
    }
    let head = driver.describe(queue, address, size, VRING_DESC_F_WRITE, 0);
    driver.publish(queue, head);
    driver.serve()?;
    assert_eq!(driver.take(queue), Some(Vec::new()));
    Ok(pages.map(|page| driver.memory.read_obj::<u8>(page).unwrap() == 1))
}

#[test]
fn reported_pages_are_dropped_and_no_others() {
    assert_eq!(
        kept_after(REPORTS, PAGES + u64::from(page()), 2 * page()).unwrap(),
        [true, false, false, true]
    );
    assert_eq!(kept_after(0, PAGES, 2 * page()).unwrap(), [true; 4]);
}

#[test]
fn a_report_of_part_of_a_page_or_outside_memory_is_an_error() {
    let last_page = u64::from(MEMORY_SIZE - page());
    for (address, size) in [
        (PAGES + 1, page()),
        (PAGES, page() + 1),
        (last_page, 2 * page()),
        (!u64::from(page() - 1), 2 * page()),
    ] {
        assert!(
            kept_after(REPORTS, address, size).is_err(),
            "{address:#x} + {size}"
        );
    }
}

#[test]
fn the_driver_can_write_only_its_own_field() {
    let driver = Driver::new(Balloon::default());
    let fields = [0, 4, 8].map(|offset| VIRTIO_MMIO_CONFIG + offset);
    for field in fields {
        driver.write(field, 9).unwrap();
    }
    assert_eq!(fields.map(|field| driver.read(field)), [0, 9, 0]);
}
