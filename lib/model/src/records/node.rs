//! A node, as clients and application masters see it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Attributes, NodeId, Resources, Timestamp, Utilization, named_enum};

named_enum! {
    /// A node's state in the RM.
    NodeState {
        New = "NEW",
        Running = "RUNNING",
        Unhealthy = "UNHEALTHY",
        Decommissioning = "DECOMMISSIONING",
        Decommissioned = "DECOMMISSIONED",
        Lost = "LOST",
        Rebooted = "REBOOTED",
        Shutdown = "SHUTDOWN",
    }
}

impl NodeState {
    /// Whether the RM expects heartbeats from the node.
    pub fn is_live(self) -> bool {
        matches!(self, Self::Running | Self::Unhealthy | Self::Decommissioning)
    }
}

named_enum! {
    /// What an AM is told about a node whose state changed.
    NodeChange {
        Usable = "NODE_USABLE",
        Unusable = "NODE_UNUSABLE",
        Decommissioning = "NODE_DECOMMISSIONING",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeReport {
    pub id: NodeId,
    pub state: NodeState,
    /// `host:port` of its web server.
    pub web: String,
    pub rack: String,
    pub capacity: Resources,
    pub used: Resources,
    pub containers: u32,
    pub labels: BTreeSet<String>,
    /// The attributes of the node's host.
    pub attributes: Attributes,
    pub health_report: String,
    pub last_heard: Timestamp,
    /// The total measured use of the node's containers.
    pub utilization: Utilization,
    pub decommissioning_timeout_seconds: Option<i32>,
    /// Set only in an allocate reply.
    pub change: Option<NodeChange>,
    /// Extension: the agent's process id.
    pub pid: u32,
    /// Extension: how the agent enforces limits, in words.
    pub enforcement: String,
}

/// The name of a partition.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct NodeLabel {
    pub name: String,
    /// An exclusive partition serves only the asks that name it.
    pub exclusive: bool,
}
