use crate::machine::rig::{Ends, restore, version_1};
use crate::vsock::Offers;

#[test]
fn an_image_from_x86_64_is_refused_by_name() {
    let share = tempfile::tempdir().unwrap();
    let ends = Ends {
        offers: Offers::pair().unwrap().1,
        tap: None,
        disk: None,
        files: runtier_fs::HostFiles::open(share.path()),
    };
    let error = restore(&mut version_1(), ends).err().unwrap();
    assert_eq!(
        error.to_string(),
        "the image was made on x86_64, another architecture"
    );
}
