//! What the application registry is told about dependencies, reruns and schedules.

use std::sync::Arc;

use model::records::{ApplicationId, FinalStatus, TaskSet, Timestamp};

use super::Responder;
use crate::records::AcceptedSubmission;

/// What the service layer has found out about a submission. It is empty for most.
#[derive(Clone, Default)]
pub struct SubmissionContext {
    pub origin: Origin,
    /// The outcomes of those of its dependencies that have ended.
    pub ended_dependencies: Vec<(ApplicationId, FinalStatus)>,
    /// The id of the token with which it was submitted.
    pub token: Option<u32>,
}

#[derive(Clone, Copy, Default)]
pub enum Origin {
    #[default]
    Client,
    Rerun {
        of: ApplicationId,
        needs_upload: bool,
    },
    Schedule(DueRun),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DueRun {
    pub schedule: ApplicationId,
    pub time: Timestamp,
}

/// How an application has ended.
pub struct Ending {
    /// With the launch context, which the application's record drops.
    pub accepted: Arc<AcceptedSubmission>,
    pub outcome: FinalStatus,
    pub succeeded: TaskSet,
}

pub enum ScheduleEvent {
    /// The dependencies of the schedule, which was submitted at this time, have succeeded. It is sent again after
    /// each failover.
    Ready(ApplicationId, Timestamp),
    /// The reply comes as soon as a run is due. A run stays due until it is submitted or `Refused`.
    AwaitDueRuns(Responder<Vec<DueRun>>),
    Refused(DueRun, String),
    /// The run stays due, but cannot be submitted just now.
    Delayed(DueRun, String),
    /// These tokens have been revoked. With a user, the call named all of that user's.
    TokensRevoked {
        tokens: Vec<u32>,
        user: Option<String>,
    },
}
