//! The mark on each container whose network `policy apply` has cut off.

use serde::{Deserialize, Serialize};

use super::container::Container;
use crate::model::{Error, Result};

const FILE: &str = "cut-off.json";

#[derive(Serialize, Deserialize)]
pub struct CutOff {
    pub policy: String,
    /// The namespace's cookie, which is also the token of its denial.
    pub network: u64,
}

impl CutOff {
    pub fn of(container: &Container) -> Result<Option<Self>> {
        match container.folder().read(FILE) {
            Err(Error::NotFound) => Ok(None),
            other => other.map(Some),
        }
    }

    pub fn save(&self, container: &Container) -> Result<()> {
        container.folder().write(FILE, self)
    }
}
