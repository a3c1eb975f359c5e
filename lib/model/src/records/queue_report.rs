//! Queues and their users, as operators see them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{ApplicationId, QueueInfo, Resources};

/// One queue's limits and use.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct QueueReport {
    /// The queue as Hadoop's clients see it, with empty lists of children and applications.
    pub info: QueueInfo,
    /// The parent's full path.
    pub parent: Option<String>,
    pub is_leaf: bool,
    pub is_auto_created: bool,
    /// `fifo` or `fair` for a leaf; `utilization` or `priority-utilization` for a parent.
    pub ordering: String,
    pub priority: i32,
    pub default_application_priority: i32,
    pub maximum_allocation: Resources,
    pub maximum_applications: u64,
    pub maximum_applications_per_user: u64,
    pub minimum_user_limit_percent: f64,
    /// `None` lets one user take the queue's maximum.
    pub user_limit_factor: Option<f64>,
    /// The queue's use as a fraction of the whole partition, for each label in `info.partitions`.
    pub absolute_use: BTreeMap<String, f32>,
    /// A leaf queue's masters and users, for each label in `info.partitions`.
    pub partitions: BTreeMap<String, PartitionReport>,
}

/// A leaf's masters and users in one partition.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct PartitionReport {
    pub master_used: Resources,
    pub master_limit: Resources,
    /// Every user who has an application in the leaf.
    pub users: Vec<UserReport>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct UserReport {
    pub name: String,
    pub weight: f64,
    /// Whether the user has unmet asks in the partition.
    pub is_active: bool,
    pub applications: u64,
    /// How many of the user's applications wait because of the limits on masters or on parallel applications.
    pub waiting_applications: u64,
    pub used: Resources,
    pub limit: Resources,
    pub master_used: Resources,
    pub master_limit: Resources,
}

/// What a new queue configuration would do.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(as = Preview)]
pub struct QueuePreview {
    pub warnings: Vec<String>,
    /// Only the applications for which something changes.
    pub applications: Vec<ApplicationEffect>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct ApplicationEffect {
    pub id: ApplicationId,
    pub queue: String,
    /// One phrase for each change.
    pub changes: Vec<String>,
}
