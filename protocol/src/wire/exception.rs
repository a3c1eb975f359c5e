//! Refusals as Java exceptions. The client instantiates the class that is named, so the names are a contract.

use super::{Carries, Decoded};
use crate::records::{Refusal, RefusalKind};

messages! {
    /// The failure of one container in a call about several.
    struct ExceptionProto {
        1 (string, required) message: String,
        2 (string, required) trace: String,
        3 (string, required) class: String,
    }
}

/// Writes the mapping in both directions from one list, and makes the compiler notice a kind left out.
macro_rules! exception_classes {
    ($($kind:ident = $class:literal,)+) => {
        pub(crate) fn exception_class(kind: RefusalKind) -> &'static str {
            match kind {
                $(RefusalKind::$kind => concat!("org.apache.hadoop.", $class),)+
            }
        }

        fn kind_of(class: &str) -> RefusalKind {
            match class.strip_prefix("org.apache.hadoop.") {
                $(Some($class) => RefusalKind::$kind,)+
                _ => RefusalKind::General,
            }
        }
    };
}

exception_classes! {
    General = "yarn.exceptions.YarnException",
    Standby = "ipc.StandbyException",
    AccessControl = "security.AccessControlException",
    InvalidToken = "security.token.SecretManager$InvalidToken",
    ApplicationNotFound = "yarn.exceptions.ApplicationNotFoundException",
    ApplicationAttemptNotFound = "yarn.exceptions.ApplicationAttemptNotFoundException",
    ContainerNotFound = "yarn.exceptions.ContainerNotFoundException",
    ApplicationMasterNotRegistered = "yarn.exceptions.ApplicationMasterNotRegisteredException",
    InvalidApplicationMasterRequest = "yarn.exceptions.InvalidApplicationMasterRequestException",
    InvalidResourceRequest = "yarn.exceptions.InvalidResourceRequestException",
    InvalidLabelResourceRequest = "yarn.exceptions.InvalidLabelResourceRequestException",
    InvalidResourceBlacklistRequest = "yarn.exceptions.InvalidResourceBlacklistRequestException",
    InvalidContainerRelease = "yarn.exceptions.InvalidContainerReleaseException",
    InvalidContainer = "yarn.exceptions.InvalidContainerException",
    InvalidAuxService = "yarn.exceptions.InvalidAuxServiceException",
    NmNotYetReady = "yarn.exceptions.NMNotYetReadyException",
    HealthCheckFailed = "ha.HealthCheckFailedException",
    ServiceFailed = "ha.ServiceFailedException",
}

pub(crate) fn refusal_from(class: &str, message: &str) -> Refusal {
    // Apache YARN appends its stack trace, which is of no use to the caller.
    let message = message.split_once("\n\tat ").map_or(message, |(before, _)| before);
    Refusal::new(kind_of(class), if message.is_empty() { class } else { message })
}

impl Carries<Refusal> for ExceptionProto {
    fn pack(refusal: &Refusal) -> Self {
        Self {
            message: refusal.message.clone(),
            trace: String::new(),
            class: exception_class(refusal.kind).into(),
        }
    }

    fn unpack(self) -> Decoded<Refusal> {
        Ok(refusal_from(&self.class, &self.message))
    }
}
