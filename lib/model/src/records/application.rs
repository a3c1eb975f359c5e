//! An application and its attempts, as clients submit and see them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use schema::{DroppedBefore, Since};
use serde::{Deserialize, Serialize};

use super::{
    ApplicationId, Ask, AttemptId, ContainerId, LaunchContext, LogAggregationContext, LogAggregationReport,
    NodeId, ReservationId, Resources, StartConditions, Timestamp, Token, named_enum,
};

/// An application with this tag gets each of its asks whole or not at all.
pub const GANG_TAG: &str = "heddle:gang";
/// The application type of every `heddle run` job.
pub const JOB_KIND: &str = "HEDDLE-RUN";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Submission {
    pub id: ApplicationId,
    pub name: String,
    pub kind: String,
    pub queue: String,
    pub priority: Option<i32>,
    pub tags: BTreeSet<String>,
    /// The node label for asks that do not name one.
    pub label: Option<String>,
    /// The submitter runs the AM itself.
    pub unmanaged: bool,
    /// The size of the AM's container, if `master_asks` is empty.
    pub master_size: Option<Resources>,
    pub master_asks: Vec<Ask>,
    pub master_launch: LaunchContext,
    /// 0 or less means the cluster's default.
    pub max_attempts: i32,
    /// Attempt failures older than this no longer count. 0 or less means that they always count.
    pub failure_validity_ms: i64,
    pub keep_containers: bool,
    pub lifetime_seconds: Option<i64>,
    pub reservation: Option<ReservationId>,
    /// Which logs the nodes upload. In an accepted submission it is present exactly if the logs are aggregated.
    #[serde(default, with = "DroppedBefore::<2>")]
    pub log_aggregation: Option<Arc<LogAggregationContext>>,
    /// Its delegation tokens are not to be cancelled when it ends.
    #[serde(with = "DroppedBefore::<2>")]
    pub keeps_tokens: bool,
    /// Extension: what must happen before its first attempt.
    #[serde(with = "Since::<2>")]
    pub conditions: Option<Arc<StartConditions>>,
}

impl Submission {
    /// A managed application with YARN's defaults and no AM yet.
    pub fn new(id: ApplicationId) -> Self {
        Self {
            id,
            name: "N/A".to_owned(),
            kind: "YARN".to_owned(),
            queue: "default".to_owned(),
            priority: None,
            tags: BTreeSet::new(),
            label: None,
            unmanaged: false,
            master_size: None,
            master_asks: Vec::new(),
            master_launch: LaunchContext::default(),
            max_attempts: 0,
            failure_validity_ms: -1,
            keep_containers: false,
            lifetime_seconds: None,
            reservation: None,
            log_aggregation: None,
            keeps_tokens: false,
            conditions: None,
        }
    }

    pub fn is_schedule(&self) -> bool {
        self.conditions.as_ref().is_some_and(|conditions| conditions.every_ms.is_some())
    }
}

named_enum! {
    /// An application's state, as clients see it.
    ApplicationState {
        New = "NEW",
        NewSaving = "NEW_SAVING",
        Submitted = "SUBMITTED",
        Accepted = "ACCEPTED",
        Running = "RUNNING",
        Finished = "FINISHED",
        Failed = "FAILED",
        Killed = "KILLED",
    }
}

impl ApplicationState {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Finished | Self::Failed | Self::Killed)
    }
}

named_enum! {
    /// An application's outcome, which its AM gives when it unregisters.
    FinalStatus {
        Undefined = "UNDEFINED",
        Succeeded = "SUCCEEDED",
        Failed = "FAILED",
        Killed = "KILLED",
        Ended = "ENDED",
    }
}

named_enum! {
    /// The state of one run of an application's master.
    AttemptState {
        New = "NEW",
        Submitted = "SUBMITTED",
        Scheduled = "SCHEDULED",
        Allocated = "ALLOCATED",
        Launched = "LAUNCHED",
        Running = "RUNNING",
        Finishing = "FINISHING",
        Finished = "FINISHED",
        Failed = "FAILED",
        Killed = "KILLED",
    }
}

impl AttemptState {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Finished | Self::Failed | Self::Killed)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ApplicationReport {
    pub id: ApplicationId,
    pub name: String,
    pub kind: String,
    pub user: String,
    pub queue: String,
    pub priority: i32,
    pub tags: BTreeSet<String>,
    pub state: ApplicationState,
    pub final_status: FinalStatus,
    pub diagnostics: String,
    pub progress: f32,
    /// The current attempt. Its number is -1 before the first attempt.
    pub attempt: AttemptId,
    pub host: String,
    pub rpc_port: i32,
    pub tracking_url: String,
    pub original_tracking_url: String,
    pub started: Timestamp,
    /// 0 until the first AM is launched.
    pub launched: Timestamp,
    /// 0 until it ends.
    pub finished: Timestamp,
    pub usage: UsageReport,
    pub unmanaged: bool,
    /// The AMRM token of an unmanaged AM. Only the owner gets it, once the AM may register.
    pub master_token: Option<Token>,
    pub label: String,
    pub master_label: Option<String>,
    pub lifetime: Option<Lifetime>,
    /// Extension: every node that ran one of its containers, and so holds logs.
    pub nodes: Vec<NodeAddress>,
    #[serde(default, with = "DroppedBefore::<2>")]
    pub log_aggregation: LogAggregationReport,
    /// On a Kerberos cluster: the token with which the caller may call the running AM's own RPC server.
    #[serde(default, with = "DroppedBefore::<2>")]
    pub client_token: Option<Token>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lifetime {
    pub expires: Timestamp,
    pub remaining_seconds: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct NodeAddress {
    pub id: NodeId,
    /// `host:port` of its web server.
    pub web: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UsageReport {
    pub used_containers: i32,
    pub reserved_containers: i32,
    pub used: Resources,
    pub reserved: Resources,
    pub needed: Resources,
    pub memory_seconds: i64,
    pub vcore_seconds: i64,
    pub preempted_memory_seconds: i64,
    pub preempted_vcore_seconds: i64,
    /// The resource-seconds of each custom resource that the application has held, in that resource's unit.
    pub custom_seconds: BTreeMap<String, i64>,
    pub preempted_custom_seconds: BTreeMap<String, i64>,
    pub queue_percent: f32,
    pub cluster_percent: f32,
    /// Only the REST API carries this field.
    pub preempted: Preempted,
}

/// The containers that an application has lost to preemption, over all its attempts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Preempted {
    /// The total size of the containers.
    pub size: Resources,
    pub masters: u64,
    pub others: u64,
}

impl UsageReport {
    /// What YARN reports when the scheduler has no record of the attempt.
    pub fn placeholder() -> Self {
        let unknown = || Resources::new(-1, -1);
        Self {
            used_containers: -1,
            reserved_containers: -1,
            used: unknown(),
            reserved: unknown(),
            needed: unknown(),
            ..Self::default()
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AttemptReport {
    pub id: AttemptId,
    pub state: AttemptState,
    pub host: String,
    pub rpc_port: i32,
    pub tracking_url: String,
    pub original_tracking_url: String,
    pub diagnostics: String,
    pub master_container: Option<ContainerId>,
    pub started: Timestamp,
    pub finished: Timestamp,
}
