//! Nodes join, change and leave.

use std::cmp::Reverse;

use model::records::{ExitStatus, NodeId, NodeState, Resources};

use super::Scheduler;
use crate::index::{IndexChange, Node};
use crate::state::{NodeSpec, SchedulerChange};

/// The most that a node may have of any one resource. The sum over thirty thousand such nodes still fits in 64 bits.
const MAX_AMOUNT: i64 = 1 << 48;

impl Scheduler {
    /// Adds a node or resizes it. An error is the reason why it cannot join.
    pub fn set_node(&mut self, id: &NodeId, spec: &NodeSpec) -> Result<(), String> {
        let settings = self.view().settings();
        let capacity = settings.resource_types.admit(&spec.capacity).map_err(|refusal| refusal.message)?;
        if capacity.has_negative() || capacity.map(|amount| amount.min(MAX_AMOUNT)) != capacity {
            return Err(format!("node {id} has {capacity}, and each amount must be from 0 to {MAX_AMOUNT}"));
        }
        let minimum = &settings.minimum_allocation;
        if !minimum.fits_in(&capacity) {
            return Err(format!(
                "node {id} has {capacity}, which is less than the minimum allocation of {minimum}"
            ));
        }
        self.set_spec(id, NodeSpec { capacity, ..spec.clone() });
        Ok(())
    }

    fn set_spec(&mut self, id: &NodeId, spec: NodeSpec) {
        if self.view().nodes().get(id).is_none_or(|node| *node.spec != spec) {
            self.index.commit(SchedulerChange::NodeSet(id.clone(), spec));
        }
    }

    /// Gives a node the size that an admin has set. It may be below the minimum allocation, or below what is in use.
    pub fn resize_node(&mut self, id: &NodeId, size: &Resources) {
        if let Some(node) = self.view().nodes().get(id) {
            let capacity = size.map(|amount| amount.clamp(0, MAX_AMOUNT));
            self.set_spec(id, NodeSpec { capacity, ..(*node.spec).clone() });
        }
    }

    /// Takes a draining node's idle room out of the queues' shares. The last node of its size is not shrunk, because
    /// asks that only it could serve would then be refused instead of waiting.
    pub fn shrink_to_use(&mut self, id: &NodeId) {
        let nodes = self.view().nodes();
        let Some(node) = nodes.get(id).filter(|node| node.spec.capacity != node.used) else { return };
        let can_replace = |other: &Node| {
            other.id != *id
                && other.is_accepting
                && other.partition == node.partition
                && node.spec.capacity.fits_in(&other.spec.capacity)
        };
        if nodes.iter().any(can_replace) {
            self.resize_node(id, &node.used.clone());
        }
    }

    /// Preempts containers until the node's usage fits its size. The newest go first, and masters go last.
    pub fn shed_excess(&mut self, id: &NodeId) {
        let mut guaranteed = self.view().allocations_on(id);
        guaranteed.retain(|allocation| allocation.charge().is_some());
        guaranteed.sort_by_key(|one| (one.is_master, Reverse((one.granted, one.container.id))));
        for allocation in guaranteed {
            if self.view().nodes().get(id).is_some_and(|node| !node.used.fits_in(&node.spec.capacity)) {
                let why = "Container preempted by scheduler, because its node was made smaller";
                self.kill(allocation.container.id, ExitStatus::PREEMPTED, why);
            }
        }
    }

    /// Removes a node that is now in `state`, and ends its containers.
    pub fn retire_node(&mut self, id: &NodeId, state: NodeState) {
        if self.view().nodes().get(id).is_none() {
            return;
        }
        // Masters look for Hadoop's phrase, so it is used even if the node was not lost.
        let cause = if state == NodeState::Lost { String::new() } else { format!(": the node is {state}") };
        let why = format!("Container released on a *lost* node{cause}");
        for allocation in self.view().allocations_on(id) {
            self.kill(allocation.container.id, ExitStatus::ABORTED, &why);
        }
        self.index.commit(SchedulerChange::NodeRemoved(id.clone()));
    }

    /// A node that is silent, short of disk space or draining keeps its containers and gets no more. This is not
    /// logged.
    pub fn set_accepting(&mut self, id: &NodeId, is_accepting: bool) {
        self.index.note(IndexChange::NodeAccepting(id, is_accepting));
    }

    /// Records how many opportunistic containers wait on the node. This is not logged.
    pub fn set_queue_length(&mut self, id: &NodeId, length: u32) {
        self.index.note(IndexChange::NodeQueueLength(id, length));
    }
}
