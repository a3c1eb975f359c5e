//! Changes to a container while it runs.

use serde::{Deserialize, Serialize};

use super::{ContainerId, ExecutionType, Resources, named_enum};

named_enum! {
    /// The four ways to change a running container.
    UpdateKind {
        Increase = "INCREASE_RESOURCE",
        Decrease = "DECREASE_RESOURCE",
        Promote = "PROMOTE_EXECUTION_TYPE",
        Demote = "DEMOTE_EXECUTION_TYPE",
    }
}

named_enum! {
    /// Why the RM refused an update.
    UpdateFault {
        InvalidContainerId = "INVALID_CONTAINER_ID",
        IncorrectVersion = "INCORRECT_CONTAINER_VERSION_ERROR",
        UpdateOutstanding = "UPDATE_OUTSTANDING_ERROR",
        OutsideAllowedRange = "RESOURCE_OUTSIDE_ALLOWED_RANGE",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UpdateRequest {
    pub id: ContainerId,
    /// The version that the AM holds.
    pub version: i32,
    pub kind: UpdateKind,
    pub size: Option<Resources>,
    pub execution: Option<ExecutionType>,
}

/// A refused update. It never fails the call that carried it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UpdateError {
    pub fault: UpdateFault,
    pub request: UpdateRequest,
    /// -1 if the container is unknown.
    pub current_version: i32,
}
