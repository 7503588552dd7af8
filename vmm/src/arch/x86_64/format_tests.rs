use std::io::Read;

use crate::Error;
use crate::error::ImageError;
use crate::image::Reader;
use crate::image::tests::refusal;
use crate::machine::rig::{Ends, Restored, restore, version_1};
use crate::rig::file_of;
use crate::vsock::Offers;

fn restore_with(input: &mut Reader, disk_bytes: Option<u64>) -> Result<Restored, Error> {
    let share = tempfile::tempdir().unwrap();
    let ends = Ends {
        offers: Offers::pair().unwrap().1,
        tap: None,
        disk: disk_bytes.map(|length| file_of(length).into()),
        files: runtier_fs::HostFiles::open(share.path()),
    };
    restore(input, ends)
}

#[test]
fn the_first_released_format_is_read_to_its_end() {
    let mut input = version_1();
    let Restored { config, ram, .. } = restore_with(&mut input, Some(1 << 20)).unwrap();
    assert_eq!((config.vcpus, config.max_vcpus), (1, 2));
    assert_eq!((ram.total_mib(), ram.max_mib()), (160, 8192));
    assert_eq!(input.read(&mut [0]).unwrap(), 0);
}

#[test]
fn a_missing_disk_and_one_of_another_size_are_refused() {
    for disk_bytes in [None, Some(2 << 20)] {
        let cause = refusal(restore_with(&mut version_1(), disk_bytes));
        assert!(matches!(cause, ImageError::Devices { .. }), "{cause}");
    }
}
