//! The bodies under `/api/v1` for waiting jobs, schedules and reruns.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::records::{ApplicationId, Timestamp};

/// A start condition that does not hold yet.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct UnmetCondition {
    pub limit: ConditionKind,
    /// The application that must end first.
    pub application: Option<ApplicationId>,
    /// The time that must come first, in milliseconds since 1970.
    #[schema(value_type = Option<i64>)]
    pub until: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ConditionKind {
    Dependency,
    StartTime,
    /// A schedule's next run is not due yet.
    NextRun,
    /// A schedule's last run has not ended.
    LastRun,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ScheduleReport {
    /// The schedule's own application. Each run has this id as a tag.
    pub id: ApplicationId,
    pub name: String,
    pub user: String,
    pub queue: String,
    pub every_ms: i64,
    pub time_zone: String,
    pub overlap: Overlap,
    /// When the next run is due, in milliseconds since 1970. It is null while the schedule waits for its dependencies.
    #[schema(value_type = Option<i64>)]
    pub next_run: Option<Timestamp>,
    pub last_run: Option<ApplicationId>,
    /// How many runs have been submitted.
    pub runs: u64,
    /// How many runs were left out, because they were over a minute late and a later one was due.
    pub missed: u64,
    /// How many runs the cluster refused to take.
    pub refused: u64,
    /// Why the latest run was refused, if it was.
    pub refusal: Option<String>,
}

/// What happens to a run that is due before the last one has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Overlap {
    Wait,
}

/// What a rerun would be.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct RerunPlan {
    pub name: String,
    /// The job's description, as JSON that only Heddle's own programs should read. It is null if no task is left to run.
    pub description: Option<String>,
    /// Whether the caller owns the job.
    pub is_own: bool,
}

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RerunRequest {
    /// An id from `/ws/v1/cluster/apps/new-application`. With it the request is safe to repeat.
    pub id: Option<ApplicationId>,
    /// Run only the tasks that have not succeeded.
    pub failed: bool,
    /// Start only when these applications have succeeded.
    pub after: Vec<ApplicationId>,
    /// The caller's tokens for HDFS, in Hadoop's token storage format. They are used only if the caller owns the job.
    pub tokens: Vec<u8>,
    /// Do not cancel those tokens when the rerun ends.
    pub keeps_tokens: bool,
}

/// Leaves out the tokens.
impl std::fmt::Debug for RerunRequest {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("RerunRequest").field("id", &self.id).finish_non_exhaustive()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct SubmittedJob {
    pub id: ApplicationId,
}
