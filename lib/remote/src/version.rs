//! Which version of a source an application wants.

use model::records::Timestamp;

/// What a resource's timestamp says about the modification time of its source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    Any,
    ModifiedAt(Timestamp),
    /// Heddle's extension, for a client that cannot examine the source. The timestamp is this time, negated.
    UnchangedSince(Timestamp),
}

impl Version {
    pub fn of_timestamp(timestamp: Timestamp) -> Self {
        match timestamp {
            1.. => Self::ModifiedAt(timestamp),
            // Hadoop's clients use both for a time that they do not know.
            0 | -1 => Self::Any,
            _ => Self::UnchangedSince(timestamp.saturating_neg()),
        }
    }

    pub fn timestamp(self) -> Timestamp {
        match self {
            Self::Any => 0,
            Self::ModifiedAt(time) => time,
            Self::UnchangedSince(time) => time.saturating_neg(),
        }
    }
}
