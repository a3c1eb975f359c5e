//! The calls about labels, which divide the nodes into partitions.

use std::collections::BTreeSet;

use model::calls::ReplaceLabels;
use model::records::{NodeId, NodeLabel, Refusal};
use model::text::shown;

use super::Scheduler;
use crate::queues::Labels;
use crate::state::{Label, SchedulerChange};

const MAX_LABELS: usize = 1000;
const MAX_LABEL_BYTES: usize = 255;
const MAX_LABELLED_NODES: usize = 200_000;

impl Scheduler {
    /// A label that exists may be added again, but not with another exclusivity.
    pub fn add_labels(&mut self, labels: &[NodeLabel]) -> Result<(), Refusal> {
        self.check_labels_enabled()?;
        let mut known = self.state().labels.clone();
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
        self.index.commit_all(added.into_iter().map(SchedulerChange::LabelAdded));
        Ok(())
    }

    /// The nodes that had these labels return to the default partition.
    pub fn remove_labels(&mut self, names: &BTreeSet<String>) -> Result<(), Refusal> {
        self.check_labels_enabled()?;
        let labels: BTreeSet<Label> =
            names.iter().map(|name| self.known_label(name)).collect::<Result<_, _>>()?;
        for label in &labels {
            let lists_it = |labels: &Labels| matches!(labels, Labels::Only(only) if only.contains(&**label));
            if let Some(queue) = self.view().tree().iter().find(|queue| lists_it(&queue.labels)) {
                let key = queue.key("accessible-node-labels");
                return Err(Refusal::general(format!("Cannot remove label {label} while {key} names it")));
            }
        }
        self.index.commit_all(labels.into_iter().map(SchedulerChange::LabelRemoved));
        Ok(())
    }

    /// Port 0 stands for every node on the host. A node need not have registered.
    pub fn replace_labels(&mut self, call: &ReplaceLabels) -> Result<(), Refusal> {
        self.check_labels_enabled()?;
        let mut labels = Vec::new();
        for (id, names) in &call.nodes {
            if call.fail_on_unknown_nodes && self.view().nodes().matching(id).next().is_none() {
                let text = format!("Cannot label {}: it is an unknown node", shown(&id.to_string()));
                return Err(Refusal::general(text));
            }
            labels.push((id, self.only_label(id, names)?));
        }
        let labelled = &self.state().node_labels;
        let added = labels.iter().filter(|(id, label)| label.is_some() && !labelled.contains_key(*id));
        if labelled.len() + added.count() > MAX_LABELLED_NODES {
            return Err(Refusal::general(format!("At most {MAX_LABELLED_NODES} nodes may have labels")));
        }
        for (id, label) in labels {
            self.label_node(id, label);
        }
        Ok(())
    }

    fn label_node(&mut self, id: &NodeId, mut label: Option<Label>) {
        let labelled = &self.state().node_labels;
        let host = NodeId { port: 0, ..id.clone() };
        let mut changes = Vec::new();
        if *id == host {
            // A host's label replaces the labels of its nodes.
            let from_host = labelled.range(NodeId { port: 1, ..host }..).map(|(node, _)| node);
            let on_host = from_host.take_while(|node| node.host == id.host);
            changes.extend(on_host.map(|node| SchedulerChange::NodeLabelled(node.clone(), None)));
        } else if label.is_none() && labelled.contains_key(&host) {
            // An empty label exempts the node from its host's label.
            label = Some(Label::default());
        }
        if labelled.get(id) != label.as_ref() {
            changes.push(SchedulerChange::NodeLabelled(id.clone(), label));
        }
        self.index.commit_all(changes);
    }

    fn only_label(&self, id: &NodeId, names: &BTreeSet<String>) -> Result<Option<Label>, Refusal> {
        let mut names = names.iter().filter(|name| !name.trim().is_empty());
        let first = names.next();
        if names.next().is_some() {
            let text = format!("A node has at most one label, and {} is given more", shown(&id.to_string()));
            return Err(Refusal::general(text));
        }
        first.map(|name| self.known_label(name)).transpose()
    }

    fn known_label(&self, name: &str) -> Result<Label, Refusal> {
        let known = self.state().labels.get_key_value(name.trim()).map(|(label, _)| label.clone());
        known.ok_or_else(|| Refusal::general(format!("The cluster has no label {}", shown(name))))
    }

    fn check_labels_enabled(&self) -> Result<(), Refusal> {
        let text = "Node labels are not enabled; set yarn.node-labels.enabled to true";
        if self.view().settings().labels_enabled { Ok(()) } else { Err(Refusal::general(text)) }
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
