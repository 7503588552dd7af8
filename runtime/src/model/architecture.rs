//! The processor's architecture, as what is saved records it.

use std::env::consts::ARCH;

use serde::{Deserialize, Serialize};

/// What was saved without one is from x86-64.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Architecture(String);

impl Default for Architecture {
    fn default() -> Self {
        Self("x86_64".into())
    }
}

impl Architecture {
    pub fn own() -> Self {
        Self(ARCH.into())
    }

    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }

    pub fn check(&self) -> Result<(), String> {
        let refusal = || format!("it was made on {:?}, another architecture", self.0);
        (self.0 == ARCH).then_some(()).ok_or_else(refusal)
    }
}
