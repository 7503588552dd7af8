//! Judges what the root and the binds show of the host.

use std::collections::BTreeSet;
use std::path::Path;

use super::guarded::Guarded;
use super::mount_table::{Inode, Place};
use crate::host::kernel_files;
use crate::model::{Finding, Rule};

/// As paths in devtmpfs.
const HARMLESS_DEVICES: [&str; 5] = ["/null", "/zero", "/full", "/random", "/urandom"];

pub const ROOT_FIELD: &str = "root.path";

/// One tree of the host's files that the container gets.
#[derive(Clone, Debug)]
pub struct View {
    pub field: String,
    pub place: Place,
    pub inode: Option<Inode>,
    pub kind: String,
    pub writable: bool,
}

pub fn source_field(index: usize) -> String {
    format!("mounts[{index}].source")
}

/// At most one for each rule and field.
pub fn refusals(views: &[View], guarded: &[Guarded]) -> Vec<Finding> {
    let (mut found, mut known) = (Vec::new(), BTreeSet::new());
    for view in views {
        let exposed = guarded.iter().filter_map(|each| view.exposes(each));
        for (rule, detail) in exposed.chain(view.kernel_files()) {
            if known.insert((rule as usize, &view.field)) {
                found.push(Finding::new(rule, &view.field, detail));
            }
        }
    }
    found
}

impl View {
    fn exposes(&self, guarded: &Guarded) -> Option<(Rule, String)> {
        let whole = self.place.contains(&guarded.place)
            || self.inode.is_some() && self.inode == guarded.inode;
        // An image may well be unpacked somewhere in /usr.
        let part =
            guarded.with_parts && self.field != ROOT_FIELD && guarded.place.contains(&self.place);
        if !whole && !part {
            return None;
        }
        let name = guarded.name.display();
        let detail = match guarded.rule {
            Rule::HostRoot => "exposes the host's root".into(),
            Rule::SystemFiles if !self.writable => return None,
            Rule::SystemFiles => format!("can write in the host's {name}"),
            _ => format!("exposes the host's {name}"),
        };
        Some((guarded.rule, detail))
    }

    /// Binding /dev/null over a file is a common way to hide it.
    pub fn is_harmless_device(&self) -> bool {
        self.kind == "devtmpfs" && HARMLESS_DEVICES.map(Path::new).contains(&&*self.place.path)
    }

    fn kernel_files(&self) -> Option<(Rule, String)> {
        (kernel_files::is_type(&self.kind) && !self.is_harmless_device()).then(|| {
            let detail = format!("exposes the host's {} file system", self.kind);
            (Rule::KernelFiles, detail)
        })
    }
}
