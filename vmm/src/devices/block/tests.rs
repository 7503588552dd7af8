use std::os::unix::fs::{FileExt, MetadataExt};

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use virtio_bindings::virtio_blk::VIRTIO_BLK_T_GET_ID;
use virtio_bindings::virtio_mmio::VIRTIO_MMIO_CONFIG;

use super::*;
use crate::rig::Driver;

const SECTORS: u64 = 2048;
const DONE: u8 = Status::Done as u8;
const FAILED: u8 = Status::Failed as u8;

/// The file ends with part of a sector, which is not the guest's.
fn disk() -> (Driver, File) {
    let file = File::from(memfd_create("disk", MemfdFlags::ALLOW_SEALING).unwrap());
    file.set_len(SECTORS * SECTOR + 100).unwrap();
    (
        Driver::new(Block::new(file.try_clone().unwrap().into()).unwrap()),
        file,
    )
}

fn request(kind: u32, sector: u64, data: &[u8]) -> Vec<u8> {
    [&u64::from(kind).to_le_bytes(), &sector.to_le_bytes(), data].concat()
}

fn status(driver: &mut Driver, kind: u32, sector: u64, data: &[u8]) -> u8 {
    driver.ask(&request(kind, sector, data), 1).unwrap()[0]
}

fn range(sector: u64, count: u32) -> Vec<u8> {
    [sector, count.into()].map(u64::to_le_bytes).concat()
}

#[test]
fn what_is_written_is_in_the_file_and_reads_back() {
    let (mut driver, file) = disk();
    assert_eq!(u64::from(driver.read(VIRTIO_MMIO_CONFIG)), SECTORS);
    assert_eq!(
        status(&mut driver, VIRTIO_BLK_T_OUT, SECTORS - 1, &[7; 512]),
        DONE
    );
    assert_eq!(status(&mut driver, VIRTIO_BLK_T_FLUSH, 0, &[]), DONE);
    let mut edge = [1; 2];
    file.read_exact_at(&mut edge, SECTORS * SECTOR - 1).unwrap();
    assert_eq!(edge, [7, 0]);
    let reply = driver.ask(&request(VIRTIO_BLK_T_IN, SECTORS - 2, &[]), 1025);
    assert_eq!(reply.unwrap(), [&[0; 512][..], &[7; 512], &[DONE]].concat());
}

#[test]
fn clearing_gives_zeros_and_frees_the_hosts_space() {
    for kind in [VIRTIO_BLK_T_DISCARD, VIRTIO_BLK_T_WRITE_ZEROES] {
        let (mut driver, file) = disk();
        file.write_all_at(&[7; 1024], 0).unwrap();
        assert_eq!(status(&mut driver, kind, 0, &range(1, 1)), DONE);
        let mut edge = [1; 2];
        file.read_exact_at(&mut edge, 511).unwrap();
        assert_eq!(edge, [7, 0]);
        assert_eq!(status(&mut driver, kind, 0, &range(0, 2048)), DONE);
        assert_eq!(file.metadata().unwrap().blocks(), 0);
    }
}

#[test]
fn requests_past_the_end_or_in_parts_of_sectors_fail_and_change_nothing() {
    let (mut driver, file) = disk();
    for (sector, size) in [
        (SECTORS, 512),
        (SECTORS - 1, 1024),
        (1 << 55, 512),
        (u64::MAX, 512),
        (0, 511),
    ] {
        assert_eq!(
            status(
                &mut driver,
                VIRTIO_BLK_T_OUT,
                sector,
                &vec![7; size as usize]
            ),
            FAILED
        );
        let reply = driver.ask(&request(VIRTIO_BLK_T_IN, sector, &[]), size + 1);
        assert_eq!(
            reply.unwrap(),
            [vec![0xff; size as usize], vec![FAILED]].concat()
        );
    }
    for ranges in [
        range(SECTORS, 1),
        range(u64::MAX, 2),
        range(0, u32::MAX),
        range(0, 1).repeat(2),
        Vec::new(),
    ] {
        assert_eq!(
            status(&mut driver, VIRTIO_BLK_T_DISCARD, 0, &ranges),
            FAILED
        );
    }
    assert_eq!(
        status(&mut driver, VIRTIO_BLK_T_GET_ID, 0, &[]),
        Status::Unsupported as u8
    );
    let metadata = file.metadata().unwrap();
    assert_eq!(
        (metadata.len(), metadata.blocks()),
        (SECTORS * SECTOR + 100, 0)
    );
}

#[test]
fn a_write_that_the_host_refuses_is_only_an_io_error() {
    let (mut driver, file) = disk();
    fcntl_add_seals(&file, SealFlags::WRITE).unwrap();
    assert_eq!(status(&mut driver, VIRTIO_BLK_T_OUT, 0, &[7; 512]), FAILED);
    let reply = driver.ask(&request(VIRTIO_BLK_T_IN, 0, &[]), 513);
    assert_eq!(reply.unwrap(), [0; 513]);
}

#[test]
fn a_request_without_a_header_or_a_status_is_an_error() {
    assert!(disk().0.ask(&[0; 15], 1).is_err());
    assert!(
        disk()
            .0
            .ask(&request(VIRTIO_BLK_T_OUT, 0, &[7; 512]), 0)
            .is_err()
    );
}

#[test]
fn only_a_writable_regular_file_is_a_disk() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let appending = File::options().read(true).append(true).open(&file);
    let device = File::options().read(true).write(true).open("/dev/null");
    for wrong in [File::open(&file), appending, device] {
        assert!(Block::new(wrong.unwrap().into()).is_err());
    }
}
