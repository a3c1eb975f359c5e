//! What is replicated about a node. Heartbeats that change none of it write nothing.

use std::net::IpAddr;

use model::link::{Health, NodeProfile};
use model::records::{NodeChange, NodeState, Resources, Timestamp};
use serde::{Deserialize, Serialize};

use super::{NodeNumber, Terms};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct NodeRecord {
    pub(crate) number: NodeNumber,
    pub(crate) profile: NodeProfile,
    pub(crate) state: NodeState,
    pub(crate) health: Health,
    /// When the record last changed.
    pub(crate) changed: Timestamp,
    /// Where its agent last connected from.
    pub(crate) address: Option<IpAddr>,
    /// The host lists do not allow it.
    pub(crate) is_barred: bool,
    /// An admin has drained it by name, and it takes no work until it is resumed.
    pub(crate) is_withdrawn: bool,
    /// Present while it is DECOMMISSIONING.
    pub(crate) drain: Option<Drain>,
    /// An admin's figure, in place of the profile's.
    pub(crate) size: Option<Resources>,
    /// When containers beyond its size are preempted.
    pub(crate) overcommit_until: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Drain {
    pub(crate) since: Timestamp,
    /// Negative means for ever.
    pub(crate) timeout_seconds: i32,
}

impl NodeRecord {
    /// An admin's size lasts as long as the agent's process. A new one starts from the roster's.
    pub(super) fn on_connecting(before: Option<&Self>, profile: NodeProfile, terms: Terms) -> Self {
        let same_process = before.filter(|before| before.profile.is_same_agent(&profile));
        Self {
            number: terms.number,
            state: before.map_or(NodeState::New, |before| before.state),
            health: before.map(|before| before.health.clone()).unwrap_or_default(),
            changed: before.map_or(0, |before| before.changed),
            address: terms.address,
            is_barred: terms.is_barred,
            is_withdrawn: before.is_some_and(|before| before.is_withdrawn),
            drain: before.and_then(|before| before.drain),
            size: same_process.map_or(terms.size, |before| before.size.clone()),
            overcommit_until: same_process.and_then(|before| before.overcommit_until),
            profile,
        }
    }

    /// What AMs are told when it comes to be in this state.
    pub(super) fn news(&self) -> NodeChange {
        match self.state {
            NodeState::Running => NodeChange::Usable,
            NodeState::Decommissioning => NodeChange::Decommissioning,
            _ => NodeChange::Unusable,
        }
    }

    /// Whether the scheduler counts the node's capacity.
    pub(crate) fn is_usable(&self) -> bool {
        matches!(self.state, NodeState::Running | NodeState::Decommissioning)
    }

    /// A size that names no custom resource leaves them as the profile has them.
    pub(crate) fn capacity(&self) -> Resources {
        let mut capacity = self.profile.capacity.clone();
        match &self.size {
            Some(size) if size.custom().is_empty() => {
                (capacity.memory_mb, capacity.vcores) = (size.memory_mb, size.vcores)
            }
            Some(size) => capacity = size.clone(),
            None => {}
        }
        capacity
    }

    /// The state that it has while its agent is in touch.
    pub(super) fn connected_state(&self, health: &Health) -> NodeState {
        match health {
            _ if self.drain.is_some() => NodeState::Decommissioning,
            _ if self.is_withdrawn => NodeState::Decommissioned,
            Health::Bad(_) => NodeState::Unhealthy,
            Health::Good | Health::Degraded(_) | Health::Full(_) => NodeState::Running,
        }
    }

    pub(super) fn drain_deadline(&self) -> Option<Timestamp> {
        let Drain { since, timeout_seconds } = self.drain.filter(|drain| drain.timeout_seconds >= 0)?;
        Some(since.saturating_add(i64::from(timeout_seconds) * 1000))
    }
}
