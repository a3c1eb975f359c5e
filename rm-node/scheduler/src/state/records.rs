//! The stored records that callers give to the scheduler or get from it.

use std::collections::BTreeSet;
use std::sync::Arc;

use model::records::{
    ApplicationId, Ask, Container, ContainerId, ReservationId, ResourceTypes, Resources, UpdateKind,
};
use schema::Since;
use serde::{Deserialize, Serialize};

use crate::queues::{Calculator, Settings};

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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    pub name: Arc<str>,
    /// The primary group comes first.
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

/// A submission that has been checked.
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
    /// These are rounded and for one container each, and the row for `*` is first. An unmanaged application has none.
    pub master_asks: Vec<Ask>,
    pub is_gang: bool,
    pub keeps_containers: bool,
}

/// The scheduler's part of one allocate reply.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Delivery {
    pub granted: Vec<Container>,
    pub updated: Vec<(UpdateKind, Container)>,
    pub headroom: Resources,
    pub cluster_nodes: u32,
    /// These containers will be killed when their grace period ends.
    pub preempting: Vec<ContainerId>,
    pub priority: i32,
}
