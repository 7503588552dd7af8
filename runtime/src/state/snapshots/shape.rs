//! What a container has to have in common with a saved one, as far as its spec says.

use std::collections::BTreeMap;
use std::path::PathBuf;

use oci_spec::runtime::{Linux, LinuxIdMapping, Mount, Spec};
use runtier_container::spec::SpecExt;
use runtier_container::spec::mount_options::MountOptions;
use serde::{Deserialize, Serialize};

use crate::model::name_in_pod;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Shape {
    /// In its pod, if the engine says.
    pub name: Option<String>,
    /// It tells apart the members that have no name.
    pub command: Vec<String>,
    pub is_read_only: bool,
    /// What is at each place, in words.
    mounts: BTreeMap<PathBuf, String>,
    id_maps: [Vec<LinuxIdMapping>; 2],
}

impl Shape {
    pub fn of(spec: &Spec) -> Self {
        let mounts = spec.mount_list().iter();
        let args = spec.process().as_ref().and_then(|it| it.args().clone());
        Self {
            name: name_in_pod(spec).map(String::from),
            command: args.unwrap_or_default(),
            is_read_only: spec.root().as_ref().and_then(|it| it.readonly()) == Some(true),
            mounts: mounts
                .map(|it| (it.destination().clone(), describe(it)))
                .collect(),
            id_maps: [Linux::uid_mappings, Linux::gid_mappings]
                .map(|map| spec.linux_list(map).into()),
        }
    }

    /// How `other` differs from this one.
    pub fn difference(&self, other: &Self) -> Option<String> {
        if self.is_read_only != other.is_read_only {
            return Some("only one has a read-only root".into());
        }
        if self.id_maps != other.id_maps {
            return Some("its user namespace maps other ids".into());
        }
        let mut places = self.mounts.keys().chain(other.mounts.keys());
        let at = places.find(|at| self.mounts.get(*at) != other.mounts.get(*at))?;
        let [saved, own] =
            [self, other].map(|it| it.mounts.get(at).map_or("no mount", String::as_str));
        Some(format!(
            "at {at:?} it has {own}, and the saved one has {saved}"
        ))
    }
}

fn describe(mount: &Mount) -> String {
    let options = MountOptions::of(mount);
    let access = if options.is_read_only() {
        "read-only"
    } else {
        "writable"
    };
    match mount.typ().as_deref().filter(|_| !options.is_bind()) {
        Some(kind) => format!("a {access} {kind}"),
        None => format!("a {access} bind"),
    }
}
