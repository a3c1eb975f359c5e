//! Why a call failed, and whether to repeat it.

pub type Result<T> = std::result::Result<T, Error>;

/// The text never holds a key or a token, since it goes into a container's diagnostics.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Missing(String),
    /// The same call may succeed later.
    #[error("{0}")]
    Transient(String),
    #[error("{0}")]
    Permanent(String),
}

impl Error {
    pub(crate) fn missing() -> Self {
        Self::Missing("no such file or folder".to_owned())
    }

    /// A NameNode's exception. Only the first line of `message` is kept, because the others are a stack trace.
    pub(crate) fn from_exception(class: &str, message: &str) -> Self {
        let name = class.rsplit(['.', '$']).next().unwrap_or(class);
        let text = format!("{name}: {}", message.lines().next().unwrap_or_default());
        match name {
            "FileNotFoundException" => Self::missing(),
            "StandbyException"
            | "RetriableException"
            | "ObserverRetryOnActiveException"
            | "SafeModeException" => Self::Transient(text),
            _ => Self::Permanent(text),
        }
    }

    pub(crate) fn map_text(self, change: impl FnOnce(String) -> String) -> Self {
        match self {
            Self::Missing(text) => Self::Missing(change(text)),
            Self::Transient(text) => Self::Transient(change(text)),
            Self::Permanent(text) => Self::Permanent(change(text)),
        }
    }
}
