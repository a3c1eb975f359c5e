//! Every node: found by hash, since each grant and each end looks one up, and listed in order.

use std::collections::BTreeSet;
use std::ops::{Index, RangeInclusive};

use model::records::NodeId;
use rustc_hash::FxHashMap;

use super::Node;

#[derive(Debug, Default)]
pub(crate) struct Nodes {
    by_id: FxHashMap<NodeId, Node>,
    order: BTreeSet<NodeId>,
}

impl Nodes {
    pub(crate) fn len(&self) -> usize {
        self.by_id.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub(crate) fn get(&self, id: &NodeId) -> Option<&Node> {
        self.by_id.get(id)
    }

    pub(crate) fn get_mut(&mut self, id: &NodeId) -> Option<&mut Node> {
        self.by_id.get_mut(id)
    }

    pub(crate) fn insert(&mut self, node: Node) {
        self.order.insert(node.id.clone());
        self.by_id.insert(node.id.clone(), node);
    }

    pub(crate) fn remove(&mut self, id: &NodeId) -> Option<Node> {
        self.order.remove(id);
        self.by_id.remove(id)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Node> {
        self.order.iter().map(|id| &self[id])
    }

    pub(crate) fn range(&self, ids: RangeInclusive<NodeId>) -> impl Iterator<Item = &Node> {
        self.order.range(ids).map(|id| &self[id])
    }
}

impl Index<&NodeId> for Nodes {
    type Output = Node;

    fn index(&self, id: &NodeId) -> &Node {
        &self.by_id[id]
    }
}
