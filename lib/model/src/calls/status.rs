//! JSON bodies under `/api/v1` that more than one program reads.

use schema::{Format, Version};
use serde::de::value::StringDeserializer;
use serde::{Deserialize, Deserializer, Serialize};

use crate::records::ErrorCode;

const LEADER: &str = "leader";

/// `GET /api/v1/status`: the status of one RM. The RM answers whether or not there is a leader.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct ManagerStatus {
    pub id: String,
    pub pid: u32,
    /// `leader` only while this RM serves calls; otherwise `follower` or `learner`.
    pub role: String,
    /// The leader that this RM knows of.
    pub leader: Option<String>,
    pub term: u64,
    pub applied_index: u64,
    /// The last entry that its snapshot covers.
    pub snapshot_index: u64,
    /// How many snapshots it has received from a leader since it started.
    pub snapshots_installed: u64,
    /// The cluster's format, as far as this manager has applied the log.
    #[serde(default)]
    #[schema(value_type = u8)]
    pub format: Format,
    #[serde(default)]
    #[schema(value_type = u8)]
    pub newest_format: Format,
    #[serde(default = "first_release")]
    pub release: String,
}

fn first_release() -> String {
    Version::first().release
}

impl ManagerStatus {
    pub fn is_leader(&self) -> bool {
        self.role == LEADER
    }

    pub fn version(&self) -> Version {
        Version { release: self.release.clone(), newest_format: self.newest_format }
    }
}

/// `GET /api/v1/status` on a node: which program its agent runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct NodeStatus {
    pub release: String,
    pub newest_format: u8,
}

/// `GET /api/v1/members`: one resource manager, as the leader sees it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct MemberReport {
    pub id: String,
    /// `leader`, `follower` or `learner`.
    pub role: String,
    pub address: Option<String>,
    pub web: Option<String>,
    pub peer: String,
    pub lag_entries: u64,
    /// How long ago the member last answered the leader. Absent if it has not answered this leader yet.
    pub silent_ms: Option<u64>,
}

impl MemberReport {
    pub fn is_leader(&self) -> bool {
        self.role == LEADER
    }
}

/// The body of every error under `/api/v1`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct ApiError {
    pub error: String,
    /// Present for the few causes that a program may want to act on.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "known_code")]
    pub code: Option<ErrorCode>,
}

/// Reads an unknown code as `None`, so that a code from a later release does not hide the message.
fn known_code<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<ErrorCode>, D::Error> {
    let name = String::deserialize(deserializer)?;
    Ok(ErrorCode::deserialize(StringDeserializer::<D::Error>::new(name)).ok())
}
