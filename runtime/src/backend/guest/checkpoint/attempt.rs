//! A note in the state folder of the checkpoint that is being written. If its writer is killed, the
//! container's next checkpoint or its deletion finds the files.

use std::path::{Path, PathBuf};

use runtier_container::Context;
use serde::{Deserialize, Serialize};

use crate::model::Result;
use crate::state::Container;
use crate::state::manifest::{Manifest, remove_parts};

const FILE: &str = "checkpoint-attempt.json";

#[derive(Serialize, Deserialize)]
struct Attempt {
    dir: PathBuf,
    generation: u64,
    /// The checkpoint that it is to replace.
    previous: Option<u64>,
}

pub fn record(container: &Container, dir: &Path, generation: u64) -> Result<()> {
    let attempt = Attempt {
        dir: (dir.canonicalize()).with_action(|| format!("resolve {}", dir.display()))?,
        generation,
        previous: Manifest::read(dir).ok().map(|manifest| manifest.generation),
    };
    container.folder().write(FILE, &attempt)
}

/// Removes whichever of the two checkpoints the manifest does not name. Nobody can publish either
/// of them any more, so this needs only the container's lock.
pub fn sweep(container: &Container) {
    let Ok(attempt) = container.folder().read::<Attempt>(FILE) else {
        return;
    };
    let current = Manifest::read(&attempt.dir).map(|manifest| manifest.generation);
    remove_parts(&attempt.dir, |other| match current {
        Ok(current) if other == current => false,
        Ok(_) => other == attempt.generation || Some(other) == attempt.previous,
        Err(_) => other == attempt.generation,
    });
    let _ = std::fs::remove_file(container.dir().join(FILE));
}
