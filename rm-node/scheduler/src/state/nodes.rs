//! The nodes that may have containers, and the usage of each.

use std::sync::Arc;

use imbl::{OrdMap, Vector};
use model::records::{NodeId, Resources};
use serde::{Deserialize, Serialize};

use super::{ContainerAllocation, NodeSpec};
use crate::resources::Sign;

/// A node's position in the table of usage. Every manager counts each grant and each end, and this saves it a search by
/// the node's name. A position is reused only after its node has left, which ends the node's containers first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct NodeUseIndex(usize);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct NodeEntry {
    pub spec: Arc<NodeSpec>,
    pub use_index: NodeUseIndex,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct NodeTable {
    pub entries: OrdMap<NodeId, NodeEntry>,
    /// For each [`NodeUseIndex`], the guaranteed resources in use and the number of containers.
    uses: Vector<(Resources, u32)>,
    vacant: Vector<NodeUseIndex>,
    pub(super) memory_mb: i64,
}

impl NodeTable {
    pub(super) fn set(&mut self, id: &NodeId, spec: &NodeSpec) {
        let old = self.entries.get(id);
        let gain = spec.capacity.memory_mb.saturating_sub(old.map_or(0, |old| old.spec.capacity.memory_mb));
        self.memory_mb = self.memory_mb.saturating_add(gain);
        let use_index = match old {
            Some(old) => old.use_index,
            None => self.take_use_index(),
        };
        self.entries.insert(id.clone(), NodeEntry { spec: Arc::new(spec.clone()), use_index });
    }

    fn take_use_index(&mut self) -> NodeUseIndex {
        if let Some(vacant) = self.vacant.pop_back() {
            return vacant;
        }
        self.uses.push_back(Default::default());
        NodeUseIndex(self.uses.len() - 1)
    }

    pub(super) fn remove(&mut self, id: &NodeId) {
        if let Some(old) = self.entries.remove(id) {
            self.memory_mb = self.memory_mb.saturating_sub(old.spec.capacity.memory_mb);
            self.vacant.push_back(old.use_index);
        }
    }

    pub(super) fn count_allocation(&mut self, allocation: &ContainerAllocation, sign: Sign) {
        if let Some((used, containers)) = self.uses.get_mut(allocation.use_index.0) {
            if let Some(charge) = allocation.charge() {
                sign.add(used, charge);
            }
            sign.count(containers);
        }
    }

    pub(super) fn use_of(&self, id: &NodeId) -> (Resources, u32) {
        self.entries.get(id).and_then(|entry| self.uses.get(entry.use_index.0)).cloned().unwrap_or_default()
    }
}
