//! One node's room.

use std::collections::BTreeSet;
use std::sync::Arc;

use model::records::{ApplicationId, ContainerId, NodeId, Resources};

use super::HoldKind;
use crate::resources::left;
use crate::state::Berth;
use crate::{Label, NodeSpec};

#[derive(Debug)]
pub(crate) struct Node {
    pub id: NodeId,
    pub berth: Berth,
    pub spec: Arc<NodeSpec>,
    pub partition: Label,
    pub is_accepting: bool,

    pub containers: BTreeSet<ContainerId>,
    pub used: Resources,
    /// The part of `used` that is masters, which stay while their applications wait.
    pub masters: Resources,

    /// One holder at a time, since two could wait for each other.
    pub hold: Option<NodeHold>,
    /// The containers that wait to grow, and the room that is kept for them.
    pub growing: BTreeSet<ContainerId>,
    pub promised: Resources,

    pub opportunistic: u32,
    /// Opportunistic containers that the node has not reported yet, and those that it has queued.
    pub unreported: u32,
    pub queue_length: u32,

    /// Where it is in the indexes of its partition and of its rack.
    pub(super) seats: (usize, usize),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct NodeHold {
    pub application: ApplicationId,
    pub kind: HoldKind,
    pub amount: Resources,
}

/// Opportunistic containers go to the node that has the lowest.
pub(crate) type Load = (u32, u32, NodeId);

impl Node {
    pub(crate) fn new(id: NodeId, berth: Berth, spec: Arc<NodeSpec>, partition: Label) -> Self {
        Self {
            id,
            berth,
            spec,
            partition,
            is_accepting: true,
            containers: BTreeSet::new(),
            used: Resources::ZERO,
            masters: Resources::ZERO,
            hold: None,
            growing: BTreeSet::new(),
            promised: Resources::ZERO,
            opportunistic: 0,
            unreported: 0,
            queue_length: 0,
            seats: (0, 0),
        }
    }

    /// The room for increases.
    pub(crate) fn free(&self) -> Resources {
        if self.is_accepting { left(&self.spec.capacity, &self.used) } else { Resources::ZERO }
    }

    /// The room for the ask that holds the node. Increases come first, unless the room was preempted.
    pub(crate) fn free_for_holder(&self) -> Resources {
        if self.preempted().is_some() { self.free() } else { left(&self.free(), &self.promised) }
    }

    /// The room for any other ask.
    pub(crate) fn spare(&self) -> Resources {
        let unpromised = left(&self.free(), &self.promised);
        match &self.hold {
            Some(hold) => left(&unpromised, &hold.amount),
            None => unpromised,
        }
    }

    pub(crate) fn is_withheld(&self) -> bool {
        !self.is_accepting || self.hold.is_some() || !self.promised.is_zero()
    }

    /// The room that is held for an ask that preempts.
    pub(crate) fn preempted(&self) -> Option<&Resources> {
        self.hold.as_ref().filter(|hold| hold.kind == HoldKind::Preemption).map(|hold| &hold.amount)
    }

    /// `None` if it cannot queue another opportunistic container.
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
