//! Recovery from a minority of the data folders, once the operator has consented to it.

use model::records::Timestamp;
use schema::Format;
use serde::{Deserialize, Serialize};

use super::ClusterState;
use crate::records::KeySource;

/// What the operator has consented to. Each manager keeps the latest in its data folder.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Recovery {
    pub at: Timestamp,
    pub keeps_tokens: bool,
    /// The format in which to start afresh if no log is left. It is the newest one that all calling agents know.
    pub format: Format,
}

impl Recovery {
    pub fn to_bytes(self) -> Vec<u8> {
        schema::encode_oldest(&self)
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        Format::all().find_map(|format| schema::decode(format, bytes).ok())
    }
}

impl ClusterState {
    /// The state to go on from, or `None` if this recovery has been carried out. The lost entries may have issued ids
    /// and tokens, or revoked tokens, so a recovery is a restore of the state that is left.
    pub fn recovered(&self, recovery: Recovery, now: Timestamp, new_key: KeySource) -> Option<Self> {
        if self.identity.as_ref().is_some_and(|identity| identity.cluster_timestamp >= recovery.at) {
            return None;
        }
        let mut state = self.clone().restored_over(self, false, now.max(recovery.at), new_key);
        if !recovery.keeps_tokens {
            state.tokens.end_all_but_founding();
        }
        Some(state)
    }
}
