//! What a member reports about itself.

use std::collections::BTreeMap;

use schema::Version;
use serde::{Deserialize, Serialize};

use crate::MemberId;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    Leader,
    Follower,
    /// A voter that is in touch with no leader. This includes a leader that has lost its quorum.
    #[default]
    Candidate,
    Learner,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct View {
    pub role: Role,
    /// The leader that this member is in touch with, which may be itself.
    pub leader: Option<MemberId>,
    /// The term of the latest leader.
    pub term: u64,
    pub members: BTreeMap<MemberId, Member>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    /// The `host:port` of its peer socket.
    pub address: String,
    pub voter: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// The latest term that this member knows of, whether or not it had a leader.
    pub term: u64,
    pub last_index: u64,
    pub applied_index: u64,
    /// The last entry in the current snapshot, or 0 if there is none.
    pub snapshot_index: u64,
    /// The oldest entry that compaction has left in the log.
    pub first_index: u64,
    /// Snapshots received from a leader since this member started.
    pub snapshots_installed: u64,
    /// Empty unless this member won the latest election.
    pub followers: BTreeMap<MemberId, FollowerProgress>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FollowerProgress {
    /// The last entry known to be on the follower's disk.
    pub matched_index: u64,
    /// The age of the last heartbeat that it answered, if it has answered one in this term.
    pub silent_ms: Option<u64>,
    /// The version that the follower runs. `None` while it does not answer.
    pub version: Option<Version>,
}
