//! What is replicated about a node. Heartbeats that change none of it write nothing.

use protocol::link::{Health, NodeProfile};
use protocol::records::{NodeState, Timestamp};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct NodeRecord {
    pub(crate) profile: NodeProfile,
    pub(crate) state: NodeState,
    pub(crate) health: Health,
    /// When the record last changed.
    pub(crate) changed: Timestamp,
}

impl NodeRecord {
    /// Whether the scheduler counts the node's capacity.
    pub(crate) fn is_usable(&self) -> bool {
        matches!(self.state, NodeState::Running | NodeState::Decommissioning)
    }
}
