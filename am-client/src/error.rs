//! The library's error type.

use config::ConfigError;
use hadoop::rpc::CallError;
use model::records::Refusal;

/// The result of anything in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Its message is written to be shown to a user.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A configuration file, a token or a variable is missing or wrong.
    #[error("{0}")]
    Setup(String),
    /// An argument is invalid. Nothing was stored or sent.
    #[error("{0}")]
    InvalidArgument(String),
    /// A container request cannot go into the request table. Nothing was stored or sent.
    #[error("{0}")]
    InvalidContainerRequest(String),
    /// The RM or the node refused the call.
    #[error("{0}")]
    Refused(Refusal),
    /// No answer came in time. The call may still have taken effect.
    #[error("{0}")]
    Unreachable(String),
}

impl From<CallError> for Error {
    fn from(error: CallError) -> Self {
        match error {
            CallError::Refused(refusal) => Self::Refused(refusal),
            CallError::Unreachable(why) => Self::Unreachable(why),
        }
    }
}

impl From<ConfigError> for Error {
    fn from(error: ConfigError) -> Self {
        Self::Setup(error.to_string())
    }
}
