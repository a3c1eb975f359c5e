//! An application's history: each step that it took, and why.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Timestamp, named_enum};

named_enum! {
    /// The kinds of step in a timeline.
    StepKind {
        Submitted = "SUBMITTED",
        Accepted = "ACCEPTED",
        MasterGranted = "MASTER_GRANTED",
        MasterStarted = "MASTER_STARTED",
        Running = "RUNNING",
        AttemptFailed = "ATTEMPT_FAILED",
        Finishing = "FINISHING",
        Finished = "FINISHED",
        Failed = "FAILED",
        Killed = "KILLED",
        Moved = "MOVED",
        PriorityChanged = "PRIORITY_CHANGED",
        LifetimeChanged = "LIFETIME_CHANGED",
        ContainersFailed = "CONTAINERS_FAILED",
        ContainersPreempted = "CONTAINERS_PREEMPTED",
        ContainersUpdated = "CONTAINERS_UPDATED",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct HistoryStep {
    #[schema(value_type = i64)]
    pub at: Timestamp,
    pub step: StepKind,
    /// The number of the attempt that was current, or 0 before the first.
    pub attempt: i32,
    #[schema(value_type = String)]
    pub cause: Arc<str>,
}

/// `GET /api/v1/apps/{application}/history`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct History {
    /// Oldest first.
    pub steps: Vec<HistoryStep>,
    /// How many older steps are no longer remembered.
    pub omitted: u64,
}
