//! The node agents that are connected to this leader, and which program each runs.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use model::records::NodeId;
use schema::Version;

#[derive(Default)]
pub(crate) struct ConnectedAgents(Mutex<BTreeMap<NodeId, Vec<Arc<Version>>>>);

/// Keeps one connection in the list of agents until it is dropped.
pub(crate) struct ListedAgent<'a> {
    agents: &'a ConnectedAgents,
    node: NodeId,
    version: Arc<Version>,
}

impl ConnectedAgents {
    /// A node has several connections for a moment when its agent dials again.
    fn by_node(&self) -> MutexGuard<'_, BTreeMap<NodeId, Vec<Arc<Version>>>> {
        self.0.lock().expect("a panic ends the process")
    }

    pub(crate) fn add(&self, node: NodeId, version: Version) -> ListedAgent<'_> {
        let version = Arc::new(version);
        self.by_node().entry(node.clone()).or_default().push(version.clone());
        ListedAgent { agents: self, node, version }
    }

    pub(crate) fn count(&self) -> usize {
        self.by_node().len()
    }

    /// The version of the oldest program among the node's connections.
    pub(crate) fn version_of(&self, node: &NodeId) -> Option<Version> {
        let by_node = self.by_node();
        let oldest = by_node.get(node)?.iter().min_by_key(|version| version.newest_format)?;
        Some(Version::clone(oldest))
    }
}

impl Drop for ListedAgent<'_> {
    fn drop(&mut self) {
        let mut by_node = self.agents.by_node();
        let Some(versions) = by_node.get_mut(&self.node) else { return };
        versions.retain(|version| !Arc::ptr_eq(version, &self.version));
        if versions.is_empty() {
            by_node.remove(&self.node);
        }
    }
}
