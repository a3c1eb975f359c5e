//! Heddle's index in a TFile. It is stored as JSON, so add only fields that have a default.

use std::ops::Range;

use model::calls::{LogSource, RunResults};
use model::records::{ApplicationId, ExitStatus, NodeId, RunCost, Timestamp, UploadOccasion};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Index {
    pub(crate) application: ApplicationId,
    pub(crate) node: NodeId,
    pub(crate) occasion: UploadOccasion,
    pub(crate) containers: Vec<IndexedContainer>,
    /// The times in the names of the node's earlier files that have the rest of the logs.
    #[serde(default)]
    pub(crate) earlier_files: Vec<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct IndexedContainer {
    pub(crate) source: LogSource,
    /// Present if the container had ended, so that this file and the earlier ones have all of its logs but the losses.
    pub(crate) end: Option<ContainerEnd>,
    pub(crate) parts: Vec<Part>,
    /// They replace the losses in earlier files.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) losses: Vec<Loss>,
    /// Absent if the container has left none, or if an earlier file has them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) results: Option<StoredResults>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredResults {
    pub(crate) results: RunResults,
    /// Where their archive is in the TFile.
    pub(crate) position: u64,
}

/// Output of a container that is in no upload.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Loss {
    /// Absent if it concerns all of the container's files.
    pub file: Option<String>,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ContainerEnd {
    pub exit: ExitStatus,
    pub cost: Option<RunCost>,
}

/// Consecutive bytes of one local file, which are also consecutive in the TFile.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Part {
    pub(crate) name: String,
    /// The same for all parts of a file, even if it is renamed between them.
    pub(crate) identity: u64,
    /// Where the bytes are in the local file.
    pub(crate) offset: u64,
    pub(crate) length: u64,
    /// Where they are in the TFile.
    pub(crate) position: u64,
    /// The CRC-32 of the local file's last bytes up to the part's end. It shows whether the file was rewritten.
    pub(crate) sample: u32,
}

impl Part {
    /// The bytes of the local file.
    pub(crate) fn range(&self) -> Range<u64> {
        self.offset..self.offset.saturating_add(self.length)
    }
}
