use std::fs::File;
use std::io::{Read, Write};

use super::devices;
use super::snapshot::Saved;
use crate::arch::Processor;
use crate::devices::BusState;
use crate::devices::fs::Fs;
use crate::image::tests::refusal;
use crate::image::{ImageError, Reader};
use crate::vsock::Offers;

/// A real guest with a disk of 1 MiB and a connection to port 1, grown from 128 to 160 MiB.
/// Images outlive releases: add a file for each new version, and keep reading the old ones.
const VERSION_1: &[u8] = include_bytes!("../../tests/version-1.state");

fn file_of(length: u64) -> File {
    let file = tempfile::tempfile().unwrap();
    file.set_len(length).unwrap();
    file
}

/// Reads as far as the devices, on the processor that made the image.
fn read_machine() -> (Saved, Reader) {
    let open = || {
        let mut file = file_of(0);
        file.write_all(VERSION_1).unwrap();
        Reader::open(file).unwrap()
    };
    let (host, mut input) = (Processor::that_saved(&mut open()), open());
    let saved = Saved::read(&mut input, host, &file_of(160 << 20)).unwrap();
    (saved, input)
}

#[test]
fn the_first_released_format_is_read_to_its_end() {
    let (saved, mut input) = read_machine();
    assert_eq!((saved.config.vcpus, saved.config.max_vcpus), (1, 2));
    assert_eq!((saved.ram.total_mib(), saved.ram.max_mib()), (160, 8192));

    let disk = Some(file_of(1 << 20).into());
    let mut devices = devices(Offers::pair().unwrap().1, None, disk, &saved.ram).unwrap();
    BusState::read(&mut input, &mut devices).unwrap();
    let share = tempfile::tempdir().unwrap();
    let [root, proc_self_fd] = [share.path(), "/proc/self/fd".as_ref()].map(File::open);
    Fs::restore(
        root.unwrap().into(),
        proc_self_fd.unwrap().into(),
        &mut input,
    )
    .unwrap();
    assert_eq!(input.read(&mut [0]).unwrap(), 0);
}

#[test]
fn a_missing_disk_and_one_of_another_size_are_refused() {
    for disk in [None, Some(file_of(2 << 20).into())] {
        let (saved, mut input) = read_machine();
        let mut devices = devices(Offers::pair().unwrap().1, None, disk, &saved.ram).unwrap();
        let cause = refusal(BusState::read(&mut input, &mut devices));
        assert!(matches!(cause, ImageError::Devices { .. }), "{cause}");
    }
}
