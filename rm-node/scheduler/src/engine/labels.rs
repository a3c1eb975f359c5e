//! Labels, which divide the nodes into partitions.

use std::collections::BTreeSet;

use model::calls::ReplaceLabels;
use model::records::{NodeId, NodeLabel, Refusal};
use model::text::shown;

use super::Scheduler;
use crate::Label;
use crate::index::Node;
use crate::queues::Labels;
use crate::state::Entry;

const MAX_LABELS: usize = 1000;
const MAX_LABEL_BYTES: usize = 255;
const MAX_LABELLED_NODES: usize = 200_000;

impl Scheduler {
    /// A label that exists may be added again, but not with another exclusivity.
    pub fn add_labels(&mut self, labels: &[NodeLabel]) -> Result<(), Refusal> {
        self.check_labels_enabled()?;
        let mut known = self.ledger.labels.clone();
        let mut added = Vec::new();
        for NodeLabel { name, exclusive } in labels {
            let name = name.trim();
            check_label_name(name)?;
            match known.insert(name.into(), *exclusive) {
                None => added.push(NodeLabel { name: name.to_owned(), exclusive: *exclusive }),
                Some(was) if was == *exclusive => {}
                Some(was) => {
                    let text = format!("Label {name} has exclusive={was}; to change that, remove it first");
                    return Err(Refusal::general(text));
                }
            }
            if known.len() > MAX_LABELS {
                return Err(Refusal::general(format!("A cluster may have at most {MAX_LABELS} labels")));
            }
        }
        for label in added {
            self.open_partition(&label.name.as_str().into());
            self.decide(Entry::LabelAdded(label));
        }
        Ok(())
    }

    /// Their nodes return to the default partition.
    pub fn remove_labels(&mut self, names: &BTreeSet<String>) -> Result<(), Refusal> {
        self.check_labels_enabled()?;
        let labels: BTreeSet<Label> =
            names.iter().map(|name| self.known_label(name)).collect::<Result<_, _>>()?;
        for label in &labels {
            let lists_it = |labels: &Labels| matches!(labels, Labels::Only(only) if only.contains(&**label));
            if let Some(queue) = self.tree.iter().find(|queue| lists_it(&queue.labels)) {
                let key = queue.key("accessible-node-labels");
                return Err(Refusal::general(format!("Cannot remove label {label} while {key} names it")));
            }
        }
        labels.into_iter().for_each(|label| self.decide(Entry::LabelRemoved(label)));
        self.follow_labels(self.nodes.iter().map(|node| node.id.clone()).collect());
        Ok(())
    }

    /// Port 0 stands for every node on the host. A node need not have registered.
    pub fn replace_labels(&mut self, call: &ReplaceLabels) -> Result<(), Refusal> {
        self.check_labels_enabled()?;
        let checked = call.nodes.iter().map(|(id, names)| {
            if call.fail_on_unknown_nodes && self.nodes_meant_by(id).next().is_none() {
                return Err(Refusal::general(format!(
                    "Cannot label {}: it is an unknown node",
                    shown(&id.to_string())
                )));
            }
            Ok((id, self.only_label(id, names)?))
        });
        let changes: Vec<(&NodeId, Option<Label>)> = checked.collect::<Result<_, Refusal>>()?;
        let added = changes
            .iter()
            .filter(|(id, label)| label.is_some() && !self.ledger.node_labels.contains_key(*id));
        if self.ledger.node_labels.len() + added.count() > MAX_LABELLED_NODES {
            return Err(Refusal::general(format!("At most {MAX_LABELLED_NODES} nodes may have labels")));
        }
        for (id, label) in changes {
            self.label_node(id, label);
            self.follow_labels(self.nodes_meant_by(id).map(|node| node.id.clone()).collect());
        }
        Ok(())
    }

    fn label_node(&mut self, id: &NodeId, mut label: Option<Label>) {
        let host = NodeId { port: 0, ..id.clone() };
        if *id == host {
            let own =
                self.ledger.node_labels.range(NodeId { port: 1, ..host.clone() }..).map(|(id, _)| id.clone());
            let own: Vec<NodeId> = own.take_while(|node| node.host == host.host).collect();
            own.into_iter().for_each(|node| self.decide(Entry::NodeLabelled(node, None)));
        } else if self.ledger.node_labels.contains_key(&host) {
            label.get_or_insert_default();
        }
        if self.ledger.node_labels.get(id) != label.as_ref() {
            self.decide(Entry::NodeLabelled(id.clone(), label));
        }
    }

    fn follow_labels(&mut self, nodes: Vec<NodeId>) {
        for id in nodes {
            if self.nodes[&id].partition != self.ledger.label_of(&id).unwrap_or_default() {
                self.reseat_node(&id);
            }
        }
    }

    fn nodes_meant_by(&self, id: &NodeId) -> impl Iterator<Item = &Node> {
        let last = NodeId { port: if id.port == 0 { u16::MAX } else { id.port }, ..id.clone() };
        self.nodes.range(id.clone()..=last)
    }

    fn only_label(&self, id: &NodeId, names: &BTreeSet<String>) -> Result<Option<Label>, Refusal> {
        let mut names = names.iter().filter(|name| !name.trim().is_empty());
        match (names.next(), names.next()) {
            (name, None) => name.map(|name| self.known_label(name)).transpose(),
            _ => Err(Refusal::general(format!(
                "A node has at most one label, and {} is given more",
                shown(&id.to_string())
            ))),
        }
    }

    fn known_label(&self, name: &str) -> Result<Label, Refusal> {
        let known = self.ledger.labels.get_key_value(name.trim()).map(|(label, _)| label.clone());
        known.ok_or_else(|| Refusal::general(format!("The cluster has no label {}", shown(name))))
    }

    fn check_labels_enabled(&self) -> Result<(), Refusal> {
        let text = "Node labels are not enabled; set yarn.node-labels.enabled to true";
        if self.tree.settings().labels_enabled { Ok(()) } else { Err(Refusal::general(text)) }
    }
}

fn check_label_name(name: &str) -> Result<(), Refusal> {
    if name.len() <= MAX_LABEL_BYTES
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.chars().all(|other| other.is_ascii_alphanumeric() || "-_".contains(other))
    {
        return Ok(());
    }
    Err(Refusal::general(format!(
        "Invalid label {}: a label has 1 to {MAX_LABEL_BYTES} letters, digits, `-` and `_`, and starts with a \
         letter or a digit",
        shown(name)
    )))
}
