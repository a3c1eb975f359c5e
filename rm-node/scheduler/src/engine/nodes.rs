//! Nodes come, change and go.

use std::cmp::Reverse;

use model::records::{Completion, ExitStatus, NodeId, NodeState, Resources};

use super::Scheduler;
use crate::NodeSpec;
use crate::index::Node;
use crate::records::EndedBy;
use crate::resources::Sign;
use crate::state::Entry;

/// Of any one resource on a node. Thirty thousand such nodes still add up within 64 bits.
const MAX_AMOUNT: i64 = 1 << 48;

impl Scheduler {
    /// Adds a node or resizes it. An error is the reason why it cannot join.
    pub fn set_node(&mut self, id: &NodeId, spec: &NodeSpec) -> Result<(), String> {
        self.specify_node(id, NodeSpec { capacity: self.node_capacity(id, &spec.capacity)?, ..spec.clone() });
        Ok(())
    }

    fn specify_node(&mut self, id: &NodeId, spec: NodeSpec) {
        if self.nodes.get(id).is_none_or(|node| *node.spec != spec) {
            self.decide(Entry::NodeSet(id.clone(), spec));
            self.reseat_node(id);
        }
    }

    /// Gives a node an admin's size, which may be below the minimum allocation or below what it holds.
    pub fn resize_node(&mut self, id: &NodeId, size: &Resources) {
        if let Some(node) = self.nodes.get(id) {
            let capacity = size.map(|amount| amount.clamp(0, MAX_AMOUNT));
            self.specify_node(id, NodeSpec { capacity, ..(*node.spec).clone() });
        }
    }

    /// Takes a draining node's idle room out of the queues' shares. The last node of its size keeps it,
    /// since asks that only it could serve would otherwise be refused, not kept waiting.
    pub fn shrink_to_use(&mut self, id: &NodeId) {
        let Some(node) = self.nodes.get(id).filter(|node| node.spec.capacity != node.used) else { return };
        let can_stand_in = |other: &Node| {
            other.is_accepting
                && other.partition == node.partition
                && node.spec.capacity.fits_in(&other.spec.capacity)
        };
        if self.nodes.iter().any(|other| other.id != *id && can_stand_in(other)) {
            self.resize_node(id, &node.used.clone());
        }
    }

    /// Preempts until the node holds no more than its size: the newest first, and masters last.
    pub fn shed_excess(&mut self, id: &NodeId) {
        let mut leases = self.leases_on(id);
        leases.retain(|lease| lease.charge().is_some());
        leases.sort_by_key(|lease| (lease.is_master, Reverse((lease.granted, lease.container.id))));
        for lease in leases {
            if self.nodes.get(id).is_some_and(|node| !node.used.fits_in(&node.spec.capacity)) {
                let why = "Container preempted by scheduler, because its node was made smaller";
                self.kill(lease.container.id, ExitStatus::PREEMPTED, why);
            }
        }
    }

    fn node_capacity(&self, id: &NodeId, stated: &Resources) -> Result<Resources, String> {
        let settings = self.tree.settings();
        let capacity = settings.resource_types.admit(stated).map_err(|refusal| refusal.message)?;
        let minimum = &settings.minimum_allocation;
        if capacity.has_negative() || capacity.map(|amount| amount.min(MAX_AMOUNT)) != capacity {
            Err(format!("node {id} has {capacity}, and each amount must be from 0 to {MAX_AMOUNT}"))
        } else if !minimum.fits_in(&capacity) {
            Err(format!("node {id} has {capacity}, which is less than the minimum allocation of {minimum}"))
        } else {
            Ok(capacity)
        }
    }

    /// Its containers end with it.
    pub fn remove_node(&mut self, id: &NodeId) {
        self.retire_node(id, NodeState::Lost);
    }

    /// The same, for a node that is now in `state`.
    pub fn retire_node(&mut self, id: &NodeId, state: NodeState) {
        if self.nodes.get(id).is_none() {
            return;
        }
        // Masters match on Hadoop's phrase, whatever became of the node.
        let cause = if state == NodeState::Lost { String::new() } else { format!(": the node is {state}") };
        let why = format!("Container released on a *lost* node{cause}");
        for lease in self.leases_on(id) {
            self.end(
                Completion::new(lease.container.id, ExitStatus::ABORTED, why.as_str()),
                EndedBy::Scheduler,
            );
        }
        self.unseat_node(id);
        self.decide(Entry::NodeRemoved(id.clone()));
    }

    /// A node that is silent, full or draining keeps its containers and gets no more. This is not logged.
    pub fn set_accepting(&mut self, id: &NodeId, is_accepting: bool) {
        if self.nodes.get(id).is_some_and(|node| node.is_accepting != is_accepting) {
            self.drop_hold_on(id);
            if let Some(label) = self.edit_node(id, |node| node.is_accepting = is_accepting) {
                // Some may be waiting for this very node.
                self.open_partition(&label).rouse_all();
            }
        }
    }

    /// How many opportunistic containers wait on the node. This is not logged.
    pub fn set_queue_length(&mut self, id: &NodeId, length: u32) {
        if self.nodes.get(id).is_some_and(|node| node.queue_length != length) {
            self.edit_node(id, |node| node.queue_length = length);
        }
    }

    /// Enters one of the ledger's nodes in the books, without its containers.
    pub(super) fn seat_node(&mut self, id: &NodeId) {
        let label = self.ledger.label_of(id).unwrap_or_default();
        let entry = &self.ledger.nodes.entries[id];
        let mut node = Node::new(id.clone(), entry.berth, entry.spec.clone(), label.clone());
        self.open_partition(&label).add_node(&mut node);
        self.nodes.insert(node);
        self.agenda.is_stirred = true;
    }

    fn unseat_node(&mut self, id: &NodeId) -> Option<Node> {
        self.drop_hold_on(id);
        let node = self.nodes.remove(id)?;
        self.open_partition(&node.partition).remove_node(&node);
        self.agenda.is_stirred = true;
        Some(node)
    }

    /// Books a node afresh, with the size and the label that the ledger now gives it. Its containers keep
    /// running, and their charges move with it.
    pub(super) fn reseat_node(&mut self, id: &NodeId) {
        let leases = self.leases_on(id);
        let growing = self.nodes.get(id).map(|node| node.growing.clone()).unwrap_or_default();
        growing.iter().for_each(|container| self.forget_growth(*container));
        leases.iter().for_each(|lease| self.book_lease(lease, Sign::Minus));
        let before = self.unseat_node(id);

        self.seat_node(id);
        if let Some(before) = before {
            self.set_accepting(id, before.is_accepting);
            self.set_queue_length(id, before.queue_length);
        }
        for lease in &leases {
            self.book_lease(lease, Sign::Plus);
            self.sync_master(lease.container.id.application());
        }
        growing.iter().for_each(|container| self.await_growth(*container));
    }
}
