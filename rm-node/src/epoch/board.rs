//! What reports show but the log does not hold. A failover empties it.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::OrdMap;
use model::records::{ApplicationId, ContainerId, NodeId, Timestamp, Utilization};
use model::wait::Wait;
use scheduler::DerivedUsage;

use crate::machine::Bulletin;

#[derive(Clone, Default)]
pub(crate) struct Board {
    pub(crate) waits: Arc<BTreeMap<ApplicationId, Vec<Wait>>>,
    pub(crate) usage: Arc<DerivedUsage>,
    pub(crate) vitals: OrdMap<NodeId, Arc<Vitals>>,
}

pub(crate) struct Vitals {
    pub(crate) heard: Timestamp,
    pub(crate) utilization: Vec<(ContainerId, Utilization)>,
}

impl Board {
    pub(super) fn post(&mut self, bulletin: Bulletin) {
        match bulletin {
            Bulletin::Waits(waits) => self.waits = Arc::new(waits),
            Bulletin::Usage(usage) => self.usage = Arc::new(usage),
            Bulletin::Vitals { node, heard, utilization } => {
                self.vitals.insert(node, Arc::new(Vitals { heard, utilization }));
            }
            Bulletin::NodeGone(node) => drop(self.vitals.remove(&node)),
        }
    }
}
