//! The changes of nodes that AMs are told of. Each is logged once, and each attempt has a cursor into them.

use std::ops::Range;

use imbl::OrdMap;
use model::records::{NodeChange, NodeId};
use serde::{Deserialize, Serialize};

/// The log keeps only each node's latest change, so it is never longer than the list of nodes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeChangeLog {
    /// How many changes there have been, which is also the number of the next.
    pub count: u64,
    by_number: OrdMap<u64, (NodeId, NodeChange)>,
    numbers: OrdMap<NodeId, u64>,
}

impl NodeChangeLog {
    pub(crate) fn add(&mut self, node: NodeId, change: NodeChange) {
        self.forget(&node);
        self.numbers.insert(node.clone(), self.count);
        self.by_number.insert(self.count, (node, change));
        self.count += 1;
    }

    pub(crate) fn forget(&mut self, node: &NodeId) {
        if let Some(number) = self.numbers.remove(node) {
            self.by_number.remove(&number);
        }
    }

    /// Returns the changes with these numbers, except those that a later change of the same node has replaced.
    pub fn read(&self, numbers: Range<u64>) -> impl Iterator<Item = &(NodeId, NodeChange)> {
        self.by_number.range(numbers).map(|(_, change)| change)
    }
}
