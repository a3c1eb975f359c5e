//! What can go wrong.

use config::ConfigError;
use hadoop::rpc::CallError;
use model::records::Refusal;

/// The result of anything in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Its text is fit to show to a user.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A configuration file, a token or a variable is missing or wrong.
    #[error("{0}")]
    Setup(String),
    /// An argument makes no sense. Nothing was stored or sent.
    #[error("{0}")]
    InvalidArgument(String),
    /// A container request cannot go into the request table. Nothing was stored or sent.
    #[error("{0}")]
    InvalidContainerRequest(String),
    /// The RM or the node said no.
    #[error("{0}")]
    Refused(Refusal),
    /// No answer came in time. The call may have taken effect all the same.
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
