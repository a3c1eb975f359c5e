//! What reports show but the log does not hold. A failover empties it.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::OrdMap;
use model::records::{ApplicationId, ContainerId, NodeId, Timestamp, Utilization};
use model::wait::Wait;
use rm_core::events::StatusUpdate;
use scheduler::DerivedUsage;

#[derive(Clone, Default)]
pub(crate) struct LiveStatus {
    pub(crate) waits: Arc<BTreeMap<ApplicationId, Vec<Wait>>>,
    pub(crate) usage: Arc<DerivedUsage>,
    pub(crate) heartbeats: OrdMap<NodeId, Arc<LastHeartbeat>>,
}

pub(crate) struct LastHeartbeat {
    pub(crate) heard: Timestamp,
    pub(crate) utilization: Vec<(ContainerId, Utilization)>,
}

impl LiveStatus {
    pub(super) fn apply(&mut self, update: StatusUpdate) {
        match update {
            StatusUpdate::Waits(waits) => self.waits = Arc::new(waits),
            StatusUpdate::Usage(usage) => self.usage = Arc::new(usage),
            StatusUpdate::NodeHeard { node, heard, utilization } => {
                self.heartbeats.insert(node, Arc::new(LastHeartbeat { heard, utilization }));
            }
            StatusUpdate::NodeGone(node) => {
                self.heartbeats.remove(&node);
            }
        }
    }
}
