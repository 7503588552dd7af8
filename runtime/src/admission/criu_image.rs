//! What the runtime records beside CRIU's images.

use std::path::{Path, PathBuf};

use crate::model::{Error, Result, Tier};
use crate::state::SavedPolicy;

pub struct CriuImage {
    pub dir: PathBuf,
}

impl CriuImage {
    pub fn read(dir: &Path, tier: Tier) -> Result<Self> {
        let image = Self { dir: dir.into() };
        Err(Error::file(
            image.dir,
            format!("the {tier} tier cannot restore it"),
        ))
    }

    pub fn policy(&self) -> Option<SavedPolicy> {
        None
    }
}
