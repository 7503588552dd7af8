//! Before a save, finding out by which name a copy of the share will have each node.
//!
//! The host may have moved or removed a file since the guest looked it up. That matters where
//! the guest can still reach it, through a descriptor. Nothing here changes the table.

use std::collections::{HashMap, HashSet};
use std::ffi::CString;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use fuse_backend_rs::api::filesystem::ROOT_ID;
use rustix::io::{Errno, Result};

use super::{NodeId, Nodes};
use crate::host::{self, Identity, ProcSelfFd, Status};
use crate::name::Name;

#[derive(Default)]
pub struct Survey {
    /// All but the root, each after its parent.
    pub order: Vec<NodeId>,
    /// The present paths of those that are not where they were recorded.
    pub moved: HashMap<NodeId, Vec<CString>>,
    pub nameless: HashSet<NodeId>,
    /// The node at the root of each mount.
    pub mount_roots: HashMap<u64, NodeId>,
}

impl Nodes {
    pub fn survey(&self, proc_self_fd: &ProcSelfFd) -> Result<Survey> {
        let mut survey = Survey {
            order: self.parents_first(),
            ..Survey::default()
        };
        let contested = self.sharing_a_location();
        let root_mount = self.identity(ROOT_ID)?.mount;
        survey.mount_roots.insert(root_mount, ROOT_ID);
        for &id in &survey.order {
            let (node, file) = (self.get(id)?, self.held_descriptor(id));
            let to_check = match &file {
                // An overlay may have changed the identity, by a copy-up.
                Some(file) => Some(Status::of(file)?.identity()),
                None => node.identity.filter(|_| contested.contains(&id)),
            };
            let in_place = match &node.location {
                Some(at) if !survey.nameless.contains(&at.parent) => {
                    to_check.map_or(Ok(true), |identity| self.is_still_at_home(id, identity))?
                }
                _ => false,
            };
            if !in_place {
                let path = file.map(|file| self.present_path(&file, proc_self_fd));
                let Some(path) = path.transpose()?.flatten() else {
                    survey.nameless.insert(id);
                    continue;
                };
                survey.moved.insert(id, path);
            }
            if let Some(identity) = node
                .identity
                .filter(|_| node.is_submount && node.is_mount_root)
            {
                survey.mount_roots.insert(identity.mount, id);
            }
        }
        Ok(survey)
    }

    /// The entry of the share that the node lies in.
    pub fn top_name<'a>(&'a self, id: NodeId, survey: &'a Survey) -> Option<&'a CString> {
        self.upwards_from(id).find_map(|id| {
            let at = self.location(id).ok().filter(|at| at.parent == ROOT_ID);
            (survey.moved.get(&id)).map_or(at.map(|at| &at.name), |path| path.first())
        })
    }

    /// The descriptor that the node has now, if any, without counting as a use.
    pub fn held_descriptor(&self, id: NodeId) -> Option<Arc<OwnedFd>> {
        self.descriptors.get(id)
    }

    fn parents_first(&self) -> Vec<NodeId> {
        let mut ids: Vec<_> = self.nodes.keys().copied().collect();
        ids.sort_unstable();
        let mut order = Vec::with_capacity(ids.len());
        let mut seen = HashSet::from([ROOT_ID]);
        for id in ids {
            let start = order.len();
            order.extend(self.upwards_from(id).take_while(|&id| seen.insert(id)));
            order[start..].reverse();
        }
        order
    }

    /// When the host replaces a file, the old node keeps its location beside the new one.
    fn sharing_a_location(&self) -> HashSet<NodeId> {
        let mut occupants = HashMap::with_capacity(self.nodes.len());
        let pairs = self
            .nodes
            .iter()
            .filter_map(|(&id, node)| Some([id, occupants.insert(node.location.as_ref()?, id)?]));
        pairs.flatten().collect()
    }

    /// Whether the recorded names lead to `identity`, from the nearest ancestor that is held.
    fn is_still_at_home(&self, mut id: NodeId, identity: Identity) -> Result<bool> {
        let mut names = Vec::new();
        loop {
            let at = self.location(id)?;
            names.push(at.name()?);
            id = at.parent;
            if let Some(start) = self.held_descriptor(id) {
                return leads_to(start, names.into_iter().rev(), identity);
            }
        }
    }

    /// The host's kernel knows where an open file has gone. Its answer is only a hint.
    fn present_path(&self, file: &OwnedFd, proc: &ProcSelfFd) -> Result<Option<Vec<CString>>> {
        let root = self.held_descriptor(ROOT_ID).ok_or(Errno::STALE)?;
        let (Some(above), Some(whole)) = (proc.path(&root), proc.path(file)) else {
            return Ok(None);
        };
        let Some(path) = whole.strip_prefix(&above[..]).filter(|it| !it.is_empty()) else {
            return Ok(None);
        };
        let Ok(names) = (path.iter().map(|name| Name::new(name))).collect::<Result<Vec<_>>>()
        else {
            return Ok(None);
        };
        let found = leads_to(root, names.into_iter(), Status::of(file)?.identity())?;
        Ok(found.then(|| path.to_vec()))
    }
}

fn leads_to<'a>(
    start: Arc<OwnedFd>,
    mut names: impl Iterator<Item = Name<'a>>,
    identity: Identity,
) -> Result<bool> {
    match names.try_fold(start, |at, name| host::open_path(at, name).map(Arc::new)) {
        Ok(file) => Ok(Status::of(file)?.identity() == identity),
        Err(Errno::NOENT | Errno::NOTDIR | Errno::STALE) => Ok(false),
        Err(errno) => Err(errno),
    }
}
