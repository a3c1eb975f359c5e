//! The nodes that may have containers, and what each holds.

use std::sync::Arc;

use imbl::{OrdMap, Vector};
use model::records::{NodeId, Resources};
use serde::{Deserialize, Serialize};

use super::Lease;
use crate::NodeSpec;
use crate::resources::Sign;

/// Where a node's use is counted. Each grant and end is booked on every RM, and this spares them a search by
/// name. It is given to another node only after its own has left, which ends its containers first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Berth(usize);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct NodeEntry {
    pub spec: Arc<NodeSpec>,
    pub berth: Berth,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct NodeTable {
    pub entries: OrdMap<NodeId, NodeEntry>,
    /// For each berth, the guaranteed resources in use and the number of containers.
    uses: Vector<(Resources, u32)>,
    vacant: Vector<Berth>,
    pub(super) memory_mb: i64,
}

impl NodeTable {
    pub(super) fn set(&mut self, id: &NodeId, spec: &NodeSpec) {
        let old = self.entries.get(id);
        let gain = spec.capacity.memory_mb.saturating_sub(old.map_or(0, |old| old.spec.capacity.memory_mb));
        self.memory_mb = self.memory_mb.saturating_add(gain);
        let berth = old.map(|old| old.berth).or_else(|| self.vacant.pop_back()).unwrap_or_else(|| {
            self.uses.push_back(Default::default());
            Berth(self.uses.len() - 1)
        });
        self.entries.insert(id.clone(), NodeEntry { spec: Arc::new(spec.clone()), berth });
    }

    pub(super) fn remove(&mut self, id: &NodeId) {
        if let Some(old) = self.entries.remove(id) {
            self.memory_mb = self.memory_mb.saturating_sub(old.spec.capacity.memory_mb);
            self.vacant.push_back(old.berth);
        }
    }

    pub(super) fn book(&mut self, lease: &Lease, sign: Sign) {
        if let Some((used, containers)) = self.uses.get_mut(lease.berth.0) {
            lease.charge().inspect(|charge| sign.add(used, charge));
            sign.count(containers);
        }
    }

    pub(super) fn use_of(&self, id: &NodeId) -> (Resources, u32) {
        self.entries.get(id).and_then(|entry| self.uses.get(entry.berth.0)).cloned().unwrap_or_default()
    }
}
