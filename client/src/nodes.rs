//! Lists, drains and resumes nodes.

use std::collections::BTreeSet;

use anyhow::Result;
use model::api::{DrainNodes, ResumeNodes};
use model::calls::GetNodes;
use model::records::{NodeId, NodeReport, NodeState};

use crate::cluster::Cluster;

impl Cluster {
    /// Every node that the cluster knows, in any state, ordered by id.
    pub async fn nodes(&self) -> Result<Vec<NodeReport>> {
        let mut nodes = self.call(&GetNodes { states: NodeState::ALL.iter().copied().collect() }).await?;
        nodes.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(nodes)
    }

    /// Returns the timeout that applies, in seconds. A negative number means no timeout, and 0 means at once.
    pub async fn drain(&self, nodes: BTreeSet<NodeId>, timeout_seconds: Option<i32>) -> Result<i32> {
        self.request("POST", "/api/v1/nodes/drain", Some(&DrainNodes { nodes, timeout_seconds })).await
    }

    pub async fn resume(&self, nodes: BTreeSet<NodeId>) -> Result<()> {
        self.request("POST", "/api/v1/nodes/resume", Some(&ResumeNodes { nodes })).await
    }
}
