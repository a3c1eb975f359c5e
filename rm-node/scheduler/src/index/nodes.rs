//! Keeps the index's entries for nodes in step with the state and with the nodes' reports.

use model::records::NodeId;

use super::{Index, Node};
use crate::resources::Sign;
use crate::state::Label;

impl Index {
    /// Adds one of the state's nodes to the index, without its containers.
    pub(super) fn add_node(&mut self, id: &NodeId) {
        let label = self.state.label_of(id).unwrap_or_default();
        let entry = &self.state.nodes.entries[id];
        let mut node = Node::new(id.clone(), entry.use_index, entry.spec.clone(), label.clone());
        self.open_partition(&label).add_node(&mut node);
        self.nodes.insert(node);
        self.work.needs_pass = true;
    }

    pub(super) fn remove_node(&mut self, id: &NodeId) -> Option<Node> {
        self.drop_hold_on(id);
        let node = self.nodes.remove(id)?;
        self.open_partition(&node.partition).remove_node(&node);
        self.work.needs_pass = true;
        Some(node)
    }

    /// Indexes a node again, with the size and the label that the state now gives it. Its containers keep running,
    /// and their charges move with it.
    pub(super) fn reindex_node(&mut self, id: &NodeId) {
        let allocations = self.view().allocations_on(id);
        let updating = self.nodes.get(id).map(|node| node.updating.clone()).unwrap_or_default();
        for container in &updating {
            self.remove_pending_update(*container);
        }
        for allocation in &allocations {
            self.count_allocation(allocation, Sign::Minus);
        }
        let before = self.remove_node(id);

        self.add_node(id);
        if let Some(before) = before {
            self.set_accepting(id, before.is_accepting);
            self.set_queue_length(id, before.queue_length);
        }
        for allocation in &allocations {
            self.count_allocation(allocation, Sign::Plus);
            self.sync_master(allocation.container.id.application());
        }
        for container in updating {
            self.add_pending_update(container);
        }
    }

    pub(super) fn move_relabelled_nodes(&mut self, mut nodes: Vec<NodeId>) {
        nodes.sort_unstable();
        for id in nodes {
            let label = self.state.label_of(&id).unwrap_or_default();
            if self.nodes.get(&id).is_some_and(|node| node.partition != label) {
                self.reindex_node(&id);
            }
        }
    }

    pub(super) fn set_accepting(&mut self, id: &NodeId, is_accepting: bool) {
        if self.nodes.get(id).is_some_and(|node| node.is_accepting != is_accepting) {
            self.drop_hold_on(id);
            if let Some(label) = self.edit_node(id, |node| node.is_accepting = is_accepting) {
                // An application may be waiting for this node in particular.
                self.open_partition(&label).wake_all();
            }
        }
    }

    pub(super) fn set_queue_length(&mut self, id: &NodeId, length: u32) {
        if self.nodes.get(id).is_some_and(|node| node.queue_length != length) {
            self.edit_node(id, |node| node.queue_length = length);
        }
    }

    /// Changes a node, and returns the label of its partition.
    pub(super) fn edit_node(&mut self, id: &NodeId, edit: impl FnOnce(&mut Node)) -> Option<Label> {
        let node = self.nodes.get_mut(id)?;
        let room_for_updates =
            |node: &Node| (!node.updating.is_empty()).then(|| (node.free(), node.preempted().cloned()));
        let before = room_for_updates(node);
        self.partitions.get_mut(&node.partition)?.edit_node(node, edit);
        if room_for_updates(node) != before {
            self.work.updates.extend(&node.updating);
        }
        self.work.needs_pass = true;
        Some(node.partition.clone())
    }
}
