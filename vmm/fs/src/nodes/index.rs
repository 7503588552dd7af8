//! Finding the node for a host file. All of this can be rebuilt from the nodes themselves.

use std::collections::HashMap;

use super::NodeId;
use super::node::{Location, Node};
use crate::host::Identity;
use crate::name::Name;

#[derive(Default)]
pub struct Index {
    by_identity: HashMap<Identity, NodeId>,
    by_location: HashMap<Location, NodeId>,
}

impl Index {
    /// A candidate, which the caller has to check against the file.
    pub fn get(&self, identity: Identity, parent: NodeId, name: Name) -> Option<NodeId> {
        self.by_identity
            .get(&identity)
            .or_else(|| self.by_location.get(&Location::new(parent, name)))
            .copied()
    }

    pub fn insert(&mut self, id: NodeId, node: &Node) {
        if !node.stands_for_one_link {
            self.by_identity.insert(node.identity, id);
        } else if let Some(location) = &node.location {
            self.by_location.insert(location.clone(), id);
        }
    }

    /// Leaves alone a newer node that has taken this one's place.
    pub fn remove(&mut self, id: NodeId, node: &Node) {
        if self.by_identity.get(&node.identity) == Some(&id) {
            self.by_identity.remove(&node.identity);
        } else if let Some(location) = &node.location
            && self.by_location.get(location) == Some(&id)
        {
            self.by_location.remove(location);
        }
    }
}
