//! Finding the node for a host file. All of this can be rebuilt from the nodes themselves.

use std::collections::HashMap;

use super::NodeId;
use super::node::{Location, Node};
use crate::host::Identity;
use crate::name::Name;

/// It gives candidates, which the caller has to check against the file.
#[derive(Default)]
pub struct Index {
    by_identity: HashMap<Identity, NodeId>,
    by_location: HashMap<Location, NodeId>,
}

impl Index {
    pub fn with(&self, identity: Identity) -> Option<NodeId> {
        self.by_identity.get(&identity).copied()
    }

    /// Knows only the nodes that stand for one link, or have no identity yet.
    pub fn at(&self, parent: NodeId, name: Name) -> Option<NodeId> {
        if self.by_location.is_empty() {
            return None;
        }
        self.by_location.get(&Location::new(parent, name)).copied()
    }

    pub fn insert(&mut self, id: NodeId, node: &Node) {
        if let Some(identity) = node.identity
            && !node.stands_for_one_link
        {
            self.by_identity.insert(identity, id);
        } else if let Some(location) = &node.location {
            self.by_location.insert(location.clone(), id);
        }
    }

    /// Leaves alone a newer node that has taken this one's place, and then returns false.
    pub fn remove(&mut self, id: NodeId, node: &Node) -> bool {
        if let Some(identity) = node.identity
            && self.with(identity) == Some(id)
        {
            self.by_identity.remove(&identity).is_some()
        } else if let Some(location) = &node.location
            && self.by_location.get(location) == Some(&id)
        {
            self.by_location.remove(location).is_some()
        } else {
            false
        }
    }
}
