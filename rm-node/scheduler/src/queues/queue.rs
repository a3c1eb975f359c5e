//! One queue's settings, after defaults and inheritance.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use config::QUEUE_PREFIX;
use model::records::{QueueState, Resources};

use super::acl::{Acl, PriorityRule};
use super::capacity::Capacity;
use super::plans::PlanRole;

/// Names a queue within one tree. Adding and removing auto-created queues leaves the other ids alone, but
/// a refresh numbers the queues anew, so only paths are stable. A parent's id is lower than its children's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueueId(pub(super) u64);

impl QueueId {
    pub const ROOT: Self = Self(0);
}

#[derive(Clone, Debug, PartialEq)]
pub struct Queue {
    pub id: QueueId,
    pub parent: Option<QueueId>,
    /// These are in the file's order, and then in order of creation.
    pub children: Vec<QueueId>,
    /// The full path, such as `root.a.a1`.
    pub path: String,
    /// A queue that may create children is not a leaf, even while it has none.
    pub is_leaf: bool,
    pub auto_creation: Option<AutoCreation>,
    /// For an auto-created queue, the start of the keys of its template.
    pub template: Option<String>,
    /// This is also true when an ancestor is stopped.
    pub is_stopped: bool,
    pub labels: Labels,
    /// The partition of an ask for `*` that has no label. It is never empty.
    pub default_label: Option<String>,
    /// The default partition, `""`, and each label that the queue is configured for.
    pub partitions: BTreeMap<String, Entitlement>,
    /// The fraction of the queue that masters may use, unless a partition has its own.
    pub am_fraction: f64,
    /// A percentage, 100 by default.
    pub minimum_user_limit_percent: f64,
    /// `None` lets one user take the queue's maximum.
    pub user_limit_factor: Option<f64>,
    pub user_weights: imbl::OrdMap<String, f64>,
    /// The value of the queue's own key. Without that key, the limit follows from the queue's share.
    pub maximum_applications: Option<u64>,
    pub max_parallel_apps: Option<u64>,
    /// The largest container. It has an amount for every declared resource type.
    pub maximum_allocation: Resources,
    /// This applies only to a leaf.
    pub application_order: ApplicationOrder,
    /// This applies only to a parent.
    pub queue_order: QueueOrder,
    /// Rank among siblings under [`QueueOrder::PriorityUtilization`]; higher goes first.
    pub priority: i32,
    pub default_application_priority: i32,
    pub maximum_lifetime: Option<Duration>,
    /// This is at most the maximum lifetime, and equals it when no default is set.
    pub default_lifetime: Option<Duration>,
    pub preemption_disabled: bool,
    pub intra_queue_preemption_disabled: bool,
    pub plan_role: PlanRole,
    /// The ACLs that this queue and its ancestors set, root's first. Any one of them grants the right.
    pub submit_acls: Vec<Arc<Acl>>,
    pub administer_acls: Vec<Arc<Acl>>,
    pub(super) priority_rules: Vec<PriorityRule>,
    /// The nearest default lifetime that was written down, in seconds, which children inherit.
    pub(super) written_default_lifetime: Option<u64>,
}

/// What a queue is promised in one partition, as it was written.
#[derive(Clone, Debug, PartialEq)]
pub struct Entitlement {
    pub capacity: Capacity,
    pub maximum: Capacity,
    pub am_fraction: Option<f64>,
}

/// The labels that a queue may use, besides the default partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Labels {
    All,
    Only(Arc<BTreeSet<String>>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ApplicationOrder {
    Fifo,
    Fair { size_based_weight: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueueOrder {
    Utilization,
    PriorityUtilization,
}

/// How a parent makes children on demand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AutoCreation {
    /// `auto-create-child-queue`: leaves only, each with the template's capacity while there is room.
    Legacy { max_queues: usize, refuse_when_full: bool },
    /// `auto-queue-creation-v2`: leaves and the parents on the way to them, by weight.
    Flexible { max_queues: usize, max_depth: usize },
}

impl Queue {
    /// The last part of the path.
    pub fn name(&self) -> &str {
        last_name(&self.path)
    }

    pub fn is_auto_created(&self) -> bool {
        self.template.is_some()
    }

    /// `holds_applications` includes the applications of the queues below this one.
    pub fn state(&self, holds_applications: bool) -> QueueState {
        match (self.is_stopped, holds_applications) {
            (false, _) => QueueState::Running,
            (true, true) => QueueState::Draining,
            (true, false) => QueueState::Stopped,
        }
    }

    pub fn am_fraction_in(&self, partition: &str) -> f64 {
        self.partitions.get(partition).and_then(|own| own.am_fraction).unwrap_or(self.am_fraction)
    }

    pub fn user_weight(&self, user: &str) -> f64 {
        self.user_weights.get(user).copied().unwrap_or(1.0)
    }

    /// Whether its capacity is an amount of resources rather than a percentage or a weight.
    pub fn is_absolute(&self) -> bool {
        self.partitions.values().any(|entitlement| entitlement.capacity.is_absolute())
    }

    /// The whole key that changes `setting`, such as `user-limit-factor`, for this queue.
    pub fn key(&self, setting: &str) -> String {
        let plan = self.path.rsplit_once('.').filter(|_| self.follows_plan()).map(|(plan, _)| plan);
        format!("{QUEUE_PREFIX}{}.{setting}", plan.or(self.template.as_deref()).unwrap_or(&self.path))
    }

    /// As [`key`](Self::key), for `capacity`, `maximum-capacity` or `maximum-am-resource-percent` in one partition.
    pub fn key_in(&self, partition: &str, setting: &str) -> String {
        self.key(&in_partition(partition, setting))
    }
}

impl Labels {
    /// Every queue may use the default partition, `""`.
    pub fn allow(&self, partition: &str) -> bool {
        match self {
            Self::All => true,
            Self::Only(labels) => partition.is_empty() || labels.contains(partition),
        }
    }

    /// The names in order. A single `*` stands for all labels.
    pub fn names(&self) -> Vec<String> {
        match self {
            Self::All => vec!["*".to_owned()],
            Self::Only(labels) => labels.iter().cloned().collect(),
        }
    }
}

pub(super) fn last_name(path: &str) -> &str {
    path.rsplit_once('.').map_or(path, |(_, name)| name)
}

pub(super) fn in_partition(partition: &str, setting: &str) -> String {
    if partition.is_empty() {
        setting.to_owned()
    } else {
        format!("accessible-node-labels.{partition}.{setting}")
    }
}
