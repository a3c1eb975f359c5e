//! JSON bodies under `/api/v1`, which the resource managers and their clients share.
//!
//! The name of each type is also its name in the OpenAPI description.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::pipelines::UnmetCondition;
use crate::records::{ApplicationId, ApplicationState, NodeId, QueueReport, ReservationId, Resources};
use crate::wait::Wait;

/// Why an application waits.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Explanation {
    pub id: ApplicationId,
    pub state: ApplicationState,
    pub waits: Vec<ExplainedWait>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ExplainedWait {
    /// The wait as a sentence.
    pub text: String,
    // A reader gets `None` for a limit that a later release has added, and can still show the text.
    #[serde(flatten)]
    #[schema(value_type = WaitCause)]
    pub cause: Option<WaitCause>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(untagged)]
pub enum WaitCause {
    Limit(Box<Wait>),
    Condition(UnmetCondition),
}

impl ExplainedWait {
    /// The scheduler's limit, if one is the cause.
    pub fn wait(&self) -> Option<&Wait> {
        match &self.cause {
            Some(WaitCause::Limit(wait)) => Some(wait),
            Some(WaitCause::Condition(_)) | None => None,
        }
    }
}

impl From<Wait> for ExplainedWait {
    fn from(wait: Wait) -> Self {
        Self { text: wait.to_string(), cause: Some(WaitCause::Limit(Box::new(wait))) }
    }
}

/// Every queue's limits and use.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Queues {
    /// The version of the queue configuration in force.
    pub version: u64,
    /// The resources of each partition.
    pub cluster_size: BTreeMap<String, Resources>,
    pub queues: Vec<QueueReport>,
}

/// The reply to a change of the queue configuration.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct QueuesChanged {
    /// The version that is now in force.
    pub version: u64,
    pub warnings: Vec<String>,
}

/// What a restored backup contained.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Restored {
    pub applications: usize,
    /// How many of the applications had not ended. The restore has killed them.
    pub unfinished: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ShortReservations {
    #[schema(value_type = Vec<String>)]
    pub short_of_room: Vec<ReservationId>,
}

/// The challenge and the order, which an RM must sign.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct PermitRequest {
    /// What the job's AM sent on the caller's connection.
    pub challenge: String,
    pub order: String,
}

crate::calls! {
    /// Finds the reservations that would at some time be short of room if the cluster lost these nodes.
    #[derive(ToSchema)]
    "findShortReservations": pub struct FindShortReservations { pub without: BTreeSet<NodeId> } -> ShortReservations;

    /// The reply is the timeout that applies, in seconds. A negative number means no timeout, and 0 means at once.
    #[derive(ToSchema)]
    "drainNodes": pub struct DrainNodes { pub nodes: BTreeSet<NodeId>, pub timeout_seconds: Option<i32> } -> i32;

    #[derive(ToSchema)]
    "resumeNodes": pub struct ResumeNodes { pub nodes: BTreeSet<NodeId> } -> ();
}
