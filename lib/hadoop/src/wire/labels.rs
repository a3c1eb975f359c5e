//! Node labels, and which nodes have them.

use std::collections::{BTreeMap, BTreeSet};

use model::calls::ReplaceLabels;
use model::records::{NodeId, NodeLabel};

use super::ids::NodeIdProto;
use super::{Carries, Decoded, need, pack, pack_all, some, unpack_all};

type LabelsByNode = BTreeMap<NodeId, BTreeSet<String>>;
type NodesByLabel = BTreeMap<String, BTreeSet<NodeId>>;

mapped_messages! {
    struct LabelProto for NodeLabel {
        1 (string, required) name: String,
        2 (bool, required, default = "true") exclusive: bool,
    }

    struct ReplaceLabelsProto for ReplaceLabels {
        1 (message, repeated) nodes: Vec<NodeLabelsProto>,
        2 (bool, required) fail_on_unknown_nodes: bool,
    }
}

messages! {
    struct LabelsProto {
        /// The form from before labels could be non-exclusive. It is read only if `labels` is empty.
        1 (string, repeated) names: Vec<String>,
        2 (message, repeated) labels: Vec<LabelProto>,
    }

    struct NodeLabelsProto {
        1 (message, optional) node: Option<NodeIdProto>,
        2 (string, repeated) labels: Vec<String>,
    }

    struct LabelNodesProto {
        1 (string, required) label: String,
        2 (message, repeated) nodes: Vec<NodeIdProto>,
    }
}

impl Carries<Vec<NodeLabel>> for LabelsProto {
    fn pack(labels: &Vec<NodeLabel>) -> Self {
        Self { names: labels.iter().map(|label| label.name.clone()).collect(), labels: pack_all(labels) }
    }

    fn unpack(self) -> Decoded<Vec<NodeLabel>> {
        if self.labels.is_empty() {
            return Ok(self.names.into_iter().map(|name| NodeLabel { name, exclusive: true }).collect());
        }
        unpack_all(self.labels)
    }
}

impl Carries<LabelsByNode> for Vec<NodeLabelsProto> {
    fn pack(nodes: &LabelsByNode) -> Self {
        nodes
            .iter()
            .map(|(node, labels)| NodeLabelsProto { node: some(node), labels: pack(labels) })
            .collect()
    }

    fn unpack(self) -> Decoded<LabelsByNode> {
        let entry = |NodeLabelsProto { node, labels }| {
            Ok((need(node, "the node to label")?, BTreeSet::from_iter(labels)))
        };
        self.into_iter().map(entry).collect()
    }
}

impl Carries<NodesByLabel> for Vec<LabelNodesProto> {
    fn pack(labels: &NodesByLabel) -> Self {
        labels
            .iter()
            .map(|(label, nodes)| LabelNodesProto { label: label.clone(), nodes: pack_all(nodes) })
            .collect()
    }

    fn unpack(self) -> Decoded<NodesByLabel> {
        self.into_iter().map(|entry| Ok((entry.label, unpack_all(entry.nodes)?))).collect()
    }
}
