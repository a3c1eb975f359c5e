//! Facts that only the history keeps. They change nothing in the replicated state.

use bytes::Bytes;
use model::records::{ContainerId, RunCost};
use serde::{Deserialize, Serialize};

/// Stored in the log: add variants only at the end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum HistoryChange {
    /// What an AM's container has used. Any other container's cost is logged as news for its AM.
    MasterCost(ContainerId, RunCost),
    /// The state that this batch restores comes from a backup with history, which later batches bring.
    InBackup,
    /// Rows of that history, as the history encodes them.
    Restored(Bytes),
}
