//! The admin protocol.

use std::collections::{BTreeMap, BTreeSet};

use crate::calls;
use crate::records::{NodeId, NodeLabel};

calls! {
    /// Applies the queue file in the leader's configuration folder.
    "refreshQueues": pub struct RefreshQueues {} -> ();

    "addToClusterNodeLabels": pub struct AddLabels { pub labels: Vec<NodeLabel> } -> ();

    "removeFromClusterNodeLabels": pub struct RemoveLabels { pub names: BTreeSet<String> } -> ();

    /// Port 0 stands for every node on the host.
    "replaceLabelsOnNodes": pub struct ReplaceLabels {
        pub nodes: BTreeMap<NodeId, BTreeSet<String>>,
        pub fail_on_unknown_nodes: bool,
    } -> ();
}
