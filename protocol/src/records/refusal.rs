//! Why a call was refused.

use codec::Format;
use serde::{Deserialize, Serialize};

/// A refused call. Clients match on some phrases in the message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub kind: RefusalKind,
    pub message: String,
}

/// Each kind travels as the Hadoop exception class of the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum RefusalKind {
    /// `YarnException`, and any class that Heddle does not know.
    General,
    /// No leader can be reached from here; another RM may do better.
    Standby,
    AccessControl,
    InvalidToken,
    ApplicationNotFound,
    ApplicationAttemptNotFound,
    ContainerNotFound,
    ApplicationMasterNotRegistered,
    InvalidApplicationMasterRequest,
    InvalidResourceRequest,
    InvalidLabelResourceRequest,
    InvalidResourceBlacklistRequest,
    InvalidContainerRelease,
    InvalidContainer,
    InvalidAuxService,
    NmNotYetReady,
    HealthCheckFailed,
    /// A change between active and standby could not be made.
    ServiceFailed,
}

impl Refusal {
    pub fn new(kind: RefusalKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    pub fn general(message: impl Into<String>) -> Self {
        Self::new(RefusalKind::General, message)
    }

    /// `what` is the subject of the sentence, such as "This backup".
    #[doc(hidden)]
    pub fn upgrade_not_finished(what: &str, needed: Format, present: Format) -> Self {
        Self::general(format!(
            "{what} needs format {needed}, and the cluster still has format {present}. Upgrade every manager and \
             agent, and then run `heddle upgrade finish`"
        ))
    }
}
