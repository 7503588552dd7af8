//! The mark on the root of a fork.
//!
//! An engine restarts a container by creating it again, with the same annotations and root. That must
//! not take its files back to the snapshot. The mark lasts as long as the root, and no guest sees it.

use oci_spec::runtime::Spec;
use runtier_container::Context;
use runtier_container::spec::SpecExt;
use rustix::fs::{XattrFlags, getxattr, setxattr};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::model::Result;

const ATTRIBUTE: &str = "trusted.runtier.fork";

#[derive(Serialize, Deserialize)]
pub struct ForkMark {
    id: String,
    snapshot: String,
    /// It may have come from the snapshot, and not from an annotation.
    pub policy: Option<String>,
}

impl ForkMark {
    pub fn new(id: &str, snapshot: &str, policy: Option<String>) -> Self {
        let (id, snapshot) = (id.into(), snapshot.into());
        Self {
            id,
            snapshot,
            policy,
        }
    }

    /// If this container has been started from this snapshot before.
    pub fn find(spec: &Spec, id: &str, snapshot: &str) -> Result<Option<Self>> {
        let (root, mut bytes) = (spec.rootfs()?, [0; 4096]);
        let length = match getxattr(root, ATTRIBUTE, &mut bytes) {
            Err(Errno::NODATA | Errno::OPNOTSUPP) => return Ok(None),
            other => other.with_action(|| format!("read the attributes of {}", root.display()))?,
        };
        let mark = serde_json::from_slice::<Self>(&bytes[..length]).ok();
        Ok(mark.filter(|it| it.id == id && it.snapshot == snapshot))
    }

    pub fn write(&self, spec: &Spec) -> Result<()> {
        let (root, json) = (
            spec.rootfs()?,
            serde_json::to_vec(self).action("encode a mark")?,
        );
        // Such a root has nothing to lose, and may be shared.
        if spec.root().as_ref().and_then(|it| it.readonly()) == Some(true) {
            let _ = setxattr(root, ATTRIBUTE, &json, XattrFlags::empty());
            return Ok(());
        }
        let written = setxattr(root, ATTRIBUTE, &json, XattrFlags::empty());
        Ok(written.with_action(|| format!("mark {} as a fork's root", root.display()))?)
    }
}
