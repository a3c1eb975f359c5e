//! Why a call was refused.

use schema::{DroppedBefore, Format};
use serde::{Deserialize, Serialize};

/// A refused call. Hadoop's clients match on some phrases in the message. Heddle's own clients use
/// the kind and the code.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub kind: RefusalKind,
    pub message: String,
    /// Hadoop RPC does not carry the code.
    #[doc(hidden)]
    #[serde(with = "DroppedBefore::<2>")]
    pub code: Option<ErrorCode>,
}

/// The cause of a refusal, where a program may want to act on it. It is `code` in an error under `/api/v1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[non_exhaustive]
pub enum ErrorCode {
    /// The upload would exceed one of the size limits.
    NoRoomForUpload,
    /// The call needs a later format, so an admin must run `heddle upgrade finish` first.
    UpgradeNotFinished,
    /// A majority of the data folders is lost, and the managers wait for `heddle member recover`.
    RecoveryNeeded,
    /// A later allocate call has taken the place of this one, which was being held.
    CallReplaced,
    /// A service ACL keeps the caller out, or a proxy user may not act for the user.
    NotAuthorized,
    /// The container of a session has ended, or is not a task's.
    TaskNotRunning,
}

/// Each kind travels as the Hadoop exception class of the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum RefusalKind {
    /// `YarnException`, and any class that Heddle does not know.
    General,
    /// This RM cannot reach a leader. The client should try another RM.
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
        Self { kind, message: message.into(), code: None }
    }

    #[doc(hidden)]
    #[must_use]
    pub fn with_code(self, code: ErrorCode) -> Self {
        Self { code: Some(code), ..self }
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
        )).with_code(ErrorCode::UpgradeNotFinished)
    }
}
