//! What is replicated about a node. Heartbeats that change none of it write nothing.

use std::net::IpAddr;

use model::link::{Health, NodeProfile};
use model::records::{NodeChange, NodeState, Resources, Timestamp};
use serde::{Deserialize, Serialize};

use super::NodeNumber;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeRecord {
    pub number: NodeNumber,
    pub profile: NodeProfile,
    pub state: NodeState,
    pub health: Health,
    /// When the record last changed.
    pub changed: Timestamp,
    /// Where its agent last connected from.
    pub address: Option<IpAddr>,
    /// Whether the host lists or a revocation keep the node out.
    pub is_barred: bool,
    /// Whether an admin has drained the node by name. It then takes no work until it is resumed.
    pub is_withdrawn: bool,
    /// Present while the node is DECOMMISSIONING.
    pub drain: Option<Drain>,
    /// A size that an admin has set, which replaces the one in the profile.
    pub size: Option<Resources>,
    /// When the containers that exceed the node's size are preempted.
    pub overcommit_until: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Drain {
    pub since: Timestamp,
    /// A negative timeout never expires.
    pub timeout_seconds: i32,
}

/// What the node registry has decided about one connection of an agent.
#[derive(Clone, Debug, Default)]
pub struct NodeAdmission {
    pub number: NodeNumber,
    pub address: Option<IpAddr>,
    /// Whether the host lists or a revocation keep the node out.
    pub is_barred: bool,
    /// The size that an admin has given the node in `dynamic-resources.xml`.
    pub size: Option<Resources>,
}

impl NodeRecord {
    /// The record of a node whose agent connects. Every agent connects again after a failover, so a field
    /// outlasts one only if it is copied from `before`.
    ///
    /// A size that an admin has set lasts as long as the agent's process, and a new process starts with the
    /// size that the node registry has.
    pub(crate) fn on_connecting(
        before: Option<&Self>,
        profile: NodeProfile,
        admission: NodeAdmission,
    ) -> Self {
        let same_process = before.filter(|before| before.profile.is_same_agent(&profile));
        Self {
            number: admission.number,
            state: before.map_or(NodeState::New, |before| before.state),
            health: before.map(|before| before.health.clone()).unwrap_or_default(),
            changed: before.map_or(0, |before| before.changed),
            address: admission.address,
            is_barred: admission.is_barred,
            is_withdrawn: before.is_some_and(|before| before.is_withdrawn),
            drain: before.and_then(|before| before.drain),
            size: same_process.map_or(admission.size, |before| before.size.clone()),
            overcommit_until: same_process.and_then(|before| before.overcommit_until),
            profile,
        }
    }

    /// What AMs are told when the node enters its present state.
    pub(crate) fn as_node_change(&self) -> NodeChange {
        match self.state {
            NodeState::Running => NodeChange::Usable,
            NodeState::Decommissioning => NodeChange::Decommissioning,
            _ => NodeChange::Unusable,
        }
    }

    /// Whether the scheduler counts the node's capacity.
    pub fn is_usable(&self) -> bool {
        matches!(self.state, NodeState::Running | NodeState::Decommissioning)
    }

    /// The node's size. If an admin's size names no custom resource, those stay as the profile has them.
    pub fn capacity(&self) -> Resources {
        let mut capacity = self.profile.capacity.clone();
        match &self.size {
            Some(size) if size.custom().is_empty() => {
                capacity.memory_mb = size.memory_mb;
                capacity.vcores = size.vcores;
            }
            Some(size) => capacity = size.clone(),
            None => {}
        }
        capacity
    }

    /// The state that the node has while its agent is connected.
    pub(crate) fn connected_state(&self, health: &Health) -> NodeState {
        match health {
            _ if self.drain.is_some() => NodeState::Decommissioning,
            _ if self.is_withdrawn => NodeState::Decommissioned,
            Health::Bad(_) => NodeState::Unhealthy,
            Health::Good | Health::Degraded(_) | Health::Full(_) => NodeState::Running,
        }
    }

    pub(crate) fn drain_deadline(&self) -> Option<Timestamp> {
        let Drain { since, timeout_seconds } = self.drain.filter(|drain| drain.timeout_seconds >= 0)?;
        Some(since.saturating_add(i64::from(timeout_seconds) * 1000))
    }
}
