//! What a saved guest remembers of its bundle, and a bundle that restores it must match.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use oci_spec::runtime::Spec;
use runtier_container::spec::SpecExt;
use runtier_protocol::SHARE;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    terminal: bool,
    /// Where each bind is in the container, and in the share.
    binds: BTreeMap<PathBuf, PathBuf>,
}

/// How many keys of processes and names in the share a guest has been given. None may be given again.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Counters {
    pub processes: u32,
    pub entries: usize,
}

impl Layout {
    /// Where in the share the bind at this place is.
    pub fn source_of(&self, at: &Path) -> Option<&Path> {
        self.binds.get(at).map(PathBuf::as_path)
    }

    /// From a spec in the guest's terms.
    pub fn of(spec: &Spec) -> Self {
        let binds = spec.mount_list().iter().filter_map(|mount| {
            let source = mount
                .source()
                .clone()
                .filter(|path| path.starts_with(SHARE))?;
            Some((mount.destination().clone(), source))
        });
        Self {
            terminal: spec.process().as_ref().and_then(|it| it.terminal()) == Some(true),
            binds: binds.collect(),
        }
    }

    pub fn difference(&self, other: &Self) -> Option<String> {
        if self.terminal != other.terminal {
            return Some("only one has a terminal".into());
        }
        let places = || self.binds.keys().chain(other.binds.keys());
        let lacking =
            places().find(|at| self.binds.contains_key(*at) != other.binds.contains_key(*at));
        let moved = places().find(|at| self.binds.get(*at) != other.binds.get(*at));
        (lacking.map(|at| format!("only one has a bind at {at:?}"))).or(moved
            .map(|at| format!("the bind at {at:?} shares its source with other binds than before")))
    }
}
