//! Whether a root that has no layers is of the image that a capture was made on.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use crate::folder::{Folder, at};
use crate::index::{Entry, Index};
use crate::tree::Tree;

/// A file that the saved container had not changed, and that `tree` lacks or has otherwise.
pub fn first_difference(
    tree: &Tree,
    index: &Index,
    data: Option<&File>,
) -> io::Result<Option<PathBuf>> {
    let mut waiting = vec![(PathBuf::new(), 0)];
    while let Some((path, place)) = waiting.pop() {
        let folder = Folder::find(&tree.root, &path).map_err(|errno| at(&path, errno))?;
        for (name, entry) in &index.0[place].entries {
            let path = path.join(name);
            let saved = match entry {
                Entry::File(file) if file.is_original => &file.contents,
                Entry::Folder(place) => {
                    waiting.push((path, *place));
                    continue;
                }
                _ => continue,
            };
            let is_same = match (folder.as_ref().and_then(|it| it.file(name).ok()), data) {
                (None, _) => false,
                (Some((_, status)), None) => status.st_size.unsigned_abs() == saved.size,
                (Some((file, _)), Some(data)) => {
                    saved
                        .equals(data, &file)
                        .map_err(|error| at(&path, error))?
                        != Some(false)
                }
            };
            if !is_same {
                return Ok(Some(path));
            }
        }
    }
    Ok(None)
}
