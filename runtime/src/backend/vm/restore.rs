//! Whether a saved KVM guest fits a new container.

use std::fs::File;

use runtier_vmm::Image;

use crate::backend::guest::checkpoint::Opened;
use crate::model::{Bounds, Error, Layout, Result, Size};
use crate::state::Checkpoint;
use crate::state::manifest::Part;

pub struct Saved {
    pub image: Image,
    pub disk: Option<File>,
    pub size: Size,
    pub unsent: [Vec<u8>; 3],
}

/// Refuses a bundle that the saved guest does not fit, and lowers `bounds` to what it can grow to.
pub fn open(checkpoint: &Checkpoint, layout: &Layout, bounds: &mut Bounds) -> Result<Saved> {
    let Checkpoint { dir, manifest } = checkpoint;
    let unfit = |reason: String| Err(Error::file(dir, reason));
    let opened = Opened::of(checkpoint, layout)?;
    let Some((size, before)) = manifest.size.zip(manifest.bounds) else {
        return unfit("the checkpoint does not say how large its guest is".into());
    };
    (bounds.check_saved(size, before)).map_err(|reason| Error::file(dir, reason))?;
    bounds.narrow_to(before);

    let open = |part| opened.part(part);
    let disk = bounds.disk_mib.map(|_| open(Part::Disk)).transpose()?;
    let length = disk.as_ref().and_then(|disk| disk.metadata().ok());
    if length.map(|disk| disk.len()) != bounds.disk_mib.map(|mib| mib << 20) {
        return unfit("the checkpoint's scratch disk is truncated".into());
    }
    let image = Image {
        state: open(Part::State)?.into(),
        memory: open(Part::Memory)?.into(),
    };
    Ok(Saved {
        image,
        disk,
        size,
        unsent: opened.unsent()?,
    })
}
