//! Whether a container can carry on from a saved one. Each refusal names the difference.

use runtier_changes::{Index, first_difference};
use runtier_container::Context;

use super::root::Root;
use crate::model::{Layout, Result};
use crate::state::Container;
use crate::state::snapshots::{Part, Shape, Snapshot};

/// `place` is the saved container's.
pub fn check(
    snapshot: &Snapshot,
    place: usize,
    container: &Container,
    layout: &Layout,
    root: &Root,
) -> Result<()> {
    let (saved, shape) = (
        &snapshot.manifest.containers[place],
        Shape::of(container.spec()),
    );
    let difference = match saved
        .shape
        .difference(&shape)
        .or_else(|| saved.layout.difference(layout))
    {
        None => other_image(snapshot, place, root)?,
        found => found,
    };
    let who = shape.name.unwrap_or_else(|| container.id().into());
    difference.map_or(Ok(()), |it| {
        Err(snapshot.error(format_args!(
            "container {who} differs from the saved one: {it}"
        )))
    })
}

fn other_image(snapshot: &Snapshot, place: usize, root: &Root) -> Result<Option<String>> {
    let saved = &snapshot.manifest.containers[place];
    let Some(layers) = &saved.layers else {
        if saved.root == root.inode {
            return Ok(None);
        }
        let list = snapshot.part(Part::Files(place))?;
        let data = (!root.is_read_only)
            .then(|| snapshot.part(Part::Data(place)))
            .transpose()?;
        let found = Index::read(&list)
            .and_then(|index| first_difference(&root.tree, &index, data.as_ref()));
        let found = found.action("compare the root with the snapshot's")?;
        return Ok(found.map(|path| {
            format!(
                "it has another image, where {:?} differs",
                std::path::Path::new("/").join(path)
            )
        }));
    };
    let Some(own) = root.layers()? else {
        return Ok(Some("its root is not an overlay".into()));
    };
    let differs = layers
        .iter()
        .rev()
        .zip(own.iter().rev())
        .position(|(one, other)| one != other);
    let count = layers.len();
    Ok(match differs {
        _ if own.len() != count => Some(format!(
            "it has another image, of {} layers and not {count}",
            own.len()
        )),
        Some(index) => Some(format!(
            "it has another image, whose layer {} of {count} differs",
            index + 1
        )),
        None => None,
    })
}
