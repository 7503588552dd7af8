//! CRI-O's image volumes, which are overlays of the image on an empty folder.
//!
//! An overlay's layers would bypass the rules on binds. This one shows just what a read-only bind
//! of the image does, so it becomes that bind and is judged as one.

use std::path::Path;

use oci_spec::runtime::{Mount, Spec};

/// CRI-O has the image mounted `noexec`, which an overlay does not inherit.
const OPTIONS: [&str; 5] = ["bind", "ro", "nosuid", "nodev", "exec"];

pub fn turn_into_binds(spec: &mut Spec) {
    for mount in spec.mounts_mut().iter_mut().flatten() {
        if let Some(image) = image_of(mount).map(Path::to_owned) {
            mount.set_typ(Some("bind".into())).set_source(Some(image));
            mount.set_options(Some(OPTIONS.map(String::from).into()));
        }
    }
}

fn image_of(mount: &Mount) -> Option<&Path> {
    let (Some("overlay"), Some([option])) = (mount.typ().as_deref(), mount.options().as_deref())
    else {
        return None;
    };
    let (image, below) = option.strip_prefix("lowerdir=")?.split_once(':')?;
    let is_plain = |path: &str| path.starts_with('/') && !path.contains([':', ',', '\\']);
    let is_empty = || {
        Path::new(below)
            .read_dir()
            .is_ok_and(|mut it| it.next().is_none())
    };
    (is_plain(image) && is_plain(below) && is_empty()).then(|| Path::new(image))
}
