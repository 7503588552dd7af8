//! Opening a checkpoint for a new container.

use std::fs::File;
use std::io::{Read, Seek};

use runtier_container::Context;
use runtier_vmm::Image;

use super::verify::is_intact;
use crate::host::large_files::ReadOnlyFolder;
use crate::model::{Bounds, Error, Layout, Result, Size};
use crate::state::Checkpoint;
use crate::state::manifest::Part;

const DAMAGED: &str = "this part of the checkpoint is truncated or damaged: its checksum is wrong";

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
    if let Some(difference) = manifest.layout.difference(layout) {
        return unfit(format!(
            "the bundle differs from the checkpoint's: {difference}"
        ));
    }
    if manifest.bounds.disk_mib != bounds.disk_mib {
        return unfit("the bundle's scratch disk differs from the checkpoint's".into());
    }
    let size = manifest.size;
    // A guest that has shrunk may hold a little more than its bound.
    if size.within(manifest.bounds.most).covering(bounds.most) != bounds.most {
        let (memory, vcpus) = (size.memory_mib, size.vcpus);
        return unfit(format!(
            "the checkpoint has {memory} MiB and {vcpus} vCPU(s), more than this container may"
        ));
    }
    bounds.most = bounds.most.within(manifest.bounds.most);
    bounds.least = bounds.least.within(bounds.most);

    let folder = ReadOnlyFolder::open(dir).with_action(|| format!("open {}", dir.display()))?;
    let open = |part: Part| {
        let name = part.name(manifest.generation);
        let path = dir.join(&name);
        let file = (folder.file(&name)).with_action(|| format!("open {}", path.display()))?;
        let check = (manifest.checksums.get(&part)).map(|sum| is_intact(&file, *sum));
        match (check.transpose()).with_action(|| format!("read {}", path.display()))? {
            Some(false) => Err(Error::file(path, DAMAGED)),
            _ => Ok(file),
        }
    };
    let disk = bounds.disk_mib.map(|_| open(Part::Disk)).transpose()?;
    let length = disk.as_ref().and_then(|disk| disk.metadata().ok());
    if length.map(|disk| disk.len()) != bounds.disk_mib.map(|mib| mib << 20) {
        return unfit("the checkpoint's scratch disk is truncated".into());
    }
    let image = Image {
        state: open(Part::State)?.into(),
        memory: open(Part::Memory)?.into(),
    };
    let mut unsent: [Vec<u8>; 3] = Default::default();
    for (part, bytes) in Part::STREAMS.into_iter().zip(&mut unsent) {
        if manifest.checksums.contains_key(&part) {
            let mut file = open(part)?;
            (file.rewind().and_then(|()| file.read_to_end(bytes)))
                .action("read the checkpoint's standard streams")?;
        }
    }
    Ok(Saved {
        image,
        disk,
        size,
        unsent,
    })
}
