//! What goes into the scheduler and what comes out.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use model::records::{
    ApplicationId, Ask, AttemptId, Completion, Container, ContainerId, NodeId, Reservation, ReservationId,
    ResourceTypes, Resources, UpdateKind,
};
use schema::Since;
use serde::{Deserialize, Serialize};

use crate::queues::{Calculator, Settings};
use crate::{Decision, Problem};

/// The cluster-wide settings that reports show, so that they need not parse the queues.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    pub minimum_allocation: Resources,
    pub maximum_allocation: Resources,
    pub resource_types: ResourceTypes,
    pub maximum_application_priority: i32,
    pub labels_enabled: bool,
    pub acls_enabled: bool,
    pub opportunistic_enabled: bool,
    pub counts_vcores: bool,
}

impl Limits {
    pub(crate) fn of(settings: &Settings) -> Self {
        Self {
            minimum_allocation: settings.minimum_allocation.clone(),
            maximum_allocation: settings.maximum_allocation.clone(),
            resource_types: settings.resource_types.clone(),
            maximum_application_priority: settings.maximum_application_priority,
            labels_enabled: settings.labels_enabled,
            acls_enabled: settings.acls_enabled,
            opportunistic_enabled: settings.opportunistic_enabled,
            counts_vcores: settings.calculator == Calculator::Dominant,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timers {
    /// The nodes' interval, which is also the unit of locality waits.
    pub heartbeat: Duration,
    /// How long a delivered container, or increase, may stay unused.
    pub allocation_expiry: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    pub name: Arc<str>,
    /// The primary group first.
    pub groups: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeSpec {
    pub rack: String,
    pub capacity: Resources,
    /// How many opportunistic containers may wait on the node.
    pub queue_limit: u32,
    /// The only users whose containers the node runs, if it does not run everybody's.
    #[serde(with = "Since::<2>")]
    pub only_users: Option<BTreeSet<String>>,
}

impl NodeSpec {
    pub(crate) fn serves(&self, user: &str) -> bool {
        self.only_users.as_ref().is_none_or(|users| users.contains(user))
    }
}

/// A submission that has been vetted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Admission {
    pub id: ApplicationId,
    pub user: Arc<str>,
    /// The full path of its leaf, or of the reservable queue above it; or the name that was submitted, if
    /// there is a `rejection`.
    pub queue: String,
    pub reservation: Option<ReservationId>,
    /// Why it has no leaf. Hadoop accepts such a submission and then fails the application.
    pub rejection: Option<String>,
    pub priority: i32,
    pub lifetime_seconds: Option<i64>,
    pub label: Option<String>,
    pub master_label: Option<String>,
    /// Rounded, for one container each, and with the row for anywhere first. Empty if unmanaged.
    pub master_asks: Vec<Ask>,
    pub is_gang: bool,
    pub keeps_containers: bool,
}

/// The scheduler's share of one allocate reply.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Delivery {
    pub granted: Vec<Container>,
    pub updated: Vec<(UpdateKind, Container)>,
    pub headroom: Resources,
    pub cluster_nodes: u32,
    /// These will be killed when their grace period ends.
    pub preempting: Vec<ContainerId>,
    pub priority: i32,
}

/// Decisions to log, and notices to act on once they are committed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub decisions: Vec<Decision>,
    pub notices: Vec<Notice>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// It already counts as acquired.
    MasterGranted(Container),
    /// Its node has reported it. This may be repeated.
    MasterStarted(ContainerId),
    /// `deliver` has something new.
    Ready(AttemptId),
    /// Once for each container that was acquired, whatever ended it.
    Ended { container: Container, is_master: bool, completion: Completion, by: EndedBy },
    /// The node runs something that the ledger lacks.
    Stray { node: NodeId, id: ContainerId },
    /// Send this version to its node.
    PushUpdate(Container),
    /// Its reservation has ended, and it is to be killed.
    Evicted { application: ApplicationId, why: String },
    /// Its plan has shrunk to `capacity`, which is too little for it. It stays booked.
    ReservationShort { reservation: Arc<Reservation>, capacity: Resources },
    /// The logged queues have a fault that this release would not have accepted.
    QueueFault(Problem),
}

/// What ended a container. Unless that was its node, the node must be told to kill it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EndedBy {
    Node,
    /// Its AM gave it back.
    Release,
    Scheduler,
}
