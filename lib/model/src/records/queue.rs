//! A queue, as Hadoop's clients see it.

use std::collections::{BTreeMap, BTreeSet};

use schema::DroppedBefore;
use serde::{Deserialize, Serialize};

use super::{ApplicationReport, Resources, named_enum};

named_enum! {
    /// Whether a queue takes new applications.
    QueueState {
        Running = "RUNNING",
        Draining = "DRAINING",
        Stopped = "STOPPED",
    }
}

named_enum! {
    /// What a queue's ACLs may let a user do.
    QueueRight {
        Submit = "SUBMIT_APPLICATIONS",
        Administer = "ADMINISTER_QUEUE",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct QueueInfo {
    pub name: String,
    pub path: String,
    pub state: QueueState,
    pub weight: Option<f32>,
    pub max_parallel_applications: Option<i32>,
    pub labels: BTreeSet<String>,
    pub default_label: Option<String>,
    pub preemption_disabled: bool,
    pub intra_queue_preemption_disabled: bool,
    /// The queue's share of each partition, by label. The default partition, `""`, is always present.
    pub partitions: BTreeMap<String, QueueShare>,
    pub waiting_applications: u32,
    pub active_applications: u32,
    #[schema(no_recursion)]
    pub children: Vec<QueueInfo>,
    #[schema(value_type = Vec<Object>)]
    pub applications: Vec<ApplicationReport>,
    /// Absent if a follower forwarded the call and the cluster still has format 1.
    #[serde(default, with = "DroppedBefore::<2>")]
    pub counts: Option<QueueCounts>,
}

/// Counts for a queue and the queues below it, in all partitions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct QueueCounts {
    /// The number of users who have unmet asks.
    pub active_users: u64,
    pub pending_containers: u64,
    pub reserved_containers: u64,
    /// This count and the next two cover only the ended applications that the RM still remembers.
    pub finished_applications: u64,
    pub failed_applications: u64,
    pub killed_applications: u64,
}

/// A queue's share and use of one partition. Shares are fractions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct QueueShare {
    pub capacity: f32,
    pub absolute_capacity: f32,
    pub maximum_capacity: f32,
    pub absolute_maximum_capacity: f32,
    pub master_fraction: f32,
    /// Use as a fraction of the guarantee.
    pub used_capacity: f32,
    pub guaranteed: Resources,
    pub maximum: Resources,
    pub used: Resources,
    pub reserved: Resources,
    pub pending: Resources,
    pub containers: u32,
}
