//! The index's entry for one node, and the table of all nodes.

use std::collections::BTreeSet;
use std::ops::Index;
use std::sync::Arc;

use model::records::{ApplicationId, ContainerId, NodeId, Resources};
use rustc_hash::FxHashMap;

use super::{HoldKind, NodeHold};
use crate::resources::{Sign, remaining};
use crate::state::{ContainerAllocation, Label, NodeSpec, NodeUseIndex};

#[derive(Debug)]
pub(crate) struct Node {
    pub id: NodeId,
    pub use_index: NodeUseIndex,
    pub spec: Arc<NodeSpec>,
    pub partition: Label,
    pub is_accepting: bool,

    pub containers: BTreeSet<ContainerId>,
    pub used: Resources,
    /// The part of `used` that masters have. A master keeps its room while its application waits.
    pub masters: Resources,

    /// Only one application may hold a node, because two could wait for each other.
    pub hold: Option<NodeHold>,
    /// The containers that have a pending update, and the room that is kept for those updates.
    pub updating: BTreeSet<ContainerId>,
    pub kept_for_updates: Resources,

    pub opportunistic: u32,
    /// The opportunistic containers that the node has not reported yet.
    pub unreported: u32,
    /// The opportunistic containers that the node reports as queued.
    pub queue_length: u32,

    /// Its positions in the node trees of its partition and of its rack.
    pub(super) partition_position: usize,
    pub(super) rack_position: usize,
}

/// An opportunistic container goes to the node with the lowest load: the shortest queue, then the fewest containers.
pub(crate) type Load = (u32, u32, NodeId);

impl Node {
    pub(super) fn new(id: NodeId, use_index: NodeUseIndex, spec: Arc<NodeSpec>, partition: Label) -> Self {
        Self {
            id,
            use_index,
            spec,
            partition,
            is_accepting: true,
            containers: BTreeSet::new(),
            used: Resources::ZERO,
            masters: Resources::ZERO,
            hold: None,
            updating: BTreeSet::new(),
            kept_for_updates: Resources::ZERO,
            opportunistic: 0,
            unreported: 0,
            queue_length: 0,
            partition_position: 0,
            rack_position: 0,
        }
    }

    pub(super) fn count_allocation(&mut self, allocation: &ContainerAllocation, sign: Sign) {
        sign.update_set(&mut self.containers, allocation.container.id);
        if let Some(size) = allocation.charge() {
            sign.add(&mut self.used, size);
            if allocation.is_master {
                sign.add(&mut self.masters, size);
            }
        } else {
            sign.count(&mut self.opportunistic);
            if !allocation.is_started {
                sign.count(&mut self.unreported);
            }
        }
    }

    /// The room that an increase may use.
    pub(crate) fn free(&self) -> Resources {
        if self.is_accepting { remaining(&self.spec.capacity, &self.used) } else { Resources::ZERO }
    }

    /// The room that the ask which holds the node may use. Increases come first, unless the room was preempted.
    pub(crate) fn free_for_holder(&self) -> Resources {
        if self.preempted().is_some() { self.free() } else { remaining(&self.free(), &self.kept_for_updates) }
    }

    /// The room that any other ask may use.
    pub(crate) fn available(&self) -> Resources {
        let after_updates = remaining(&self.free(), &self.kept_for_updates);
        match &self.hold {
            Some(hold) => remaining(&after_updates, &hold.amount),
            None => after_updates,
        }
    }

    /// Whether some of its unused room may be unavailable to an ordinary ask.
    pub(super) fn is_withheld(&self) -> bool {
        !self.is_accepting || self.hold.is_some() || !self.kept_for_updates.is_zero()
    }

    /// The room that is held for an ask that preempts.
    pub(crate) fn preempted(&self) -> Option<&Resources> {
        self.hold.as_ref().filter(|hold| hold.kind == HoldKind::Preemption).map(|hold| &hold.amount)
    }

    /// Returns `None` if the node cannot queue another opportunistic container.
    pub(crate) fn load(&self) -> Option<Load> {
        let backlog = self.queue_length.saturating_add(self.unreported);
        let has_room = self.is_accepting && backlog < self.spec.queue_limit;
        has_room.then(|| (backlog, self.opportunistic, self.id.clone()))
    }

    pub(crate) fn containers_of(&self, id: ApplicationId) -> impl Iterator<Item = ContainerId> {
        let first = id.attempt(i32::MIN).container(i64::MIN);
        self.containers.range(first..).copied().take_while(move |container| container.application() == id)
    }
}

/// Nodes are found by hash, because each grant and each end looks one up. They are listed in the order of their ids.
#[derive(Debug, Default)]
pub(crate) struct Nodes {
    by_id: FxHashMap<NodeId, Node>,
    order: BTreeSet<NodeId>,
}

impl Nodes {
    pub(crate) fn len(&self) -> usize {
        self.by_id.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub(crate) fn get(&self, id: &NodeId) -> Option<&Node> {
        self.by_id.get(id)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Node> {
        self.order.iter().map(|id| &self[id])
    }

    /// The node with this id. Port 0 stands for every node on the host.
    pub(crate) fn matching<'a>(&'a self, id: &NodeId) -> impl Iterator<Item = &'a Node> + use<'a> {
        let last = NodeId { port: if id.port == 0 { u16::MAX } else { id.port }, ..id.clone() };
        self.order.range(id..=&last).map(|id| &self[id])
    }

    pub(super) fn get_mut(&mut self, id: &NodeId) -> Option<&mut Node> {
        self.by_id.get_mut(id)
    }

    pub(super) fn insert(&mut self, node: Node) {
        self.order.insert(node.id.clone());
        self.by_id.insert(node.id.clone(), node);
    }

    pub(super) fn remove(&mut self, id: &NodeId) -> Option<Node> {
        self.order.remove(id);
        self.by_id.remove(id)
    }
}

impl Index<&NodeId> for Nodes {
    type Output = Node;

    fn index(&self, id: &NodeId) -> &Node {
        &self.by_id[id]
    }
}
