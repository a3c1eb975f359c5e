//! The messages between members. A connection uses the newest format that both of its ends know.

use std::collections::BTreeMap;

use bytes::Bytes;
use daemon::channel::Greeting;
use schema::DroppedBefore;
use serde::{Deserialize, Serialize};

use crate::records::{Floor, LogPosition, MemberIdentity, StoredEntry, Vote};
use crate::storage::log::BATCH_BYTES;
use crate::types::Name;
use crate::{MAX_ENTRY_BYTES, Member, MemberId, RecoveryConsent};

pub(crate) const GREETING: Greeting =
    Greeting { magic: *b"HDRF", max_frame_bytes: MAX_ENTRY_BYTES + 2 * BATCH_BYTES };

pub(crate) const SNAPSHOT_CHUNK_BYTES: usize = 1 << 20;

/// The caller's first message after the greeting.
#[derive(Serialize, Deserialize)]
pub(crate) enum PeerHello {
    /// Names the member that the caller expects. The answer is a `Result<(), String>`, and requests follow.
    Call(MemberIdentity),
    /// Comes from a member with an empty folder. The answer is a `Result<DiscoveryReply, String>`.
    Discovery {
        from: MemberId,
        to: MemberId,
        members: BTreeMap<MemberId, String>,
        /// The receiver stores this before it answers.
        #[serde(with = "DroppedBefore::<2>")]
        consent: Option<RecoveryConsent>,
    },
}

/// A member's answer to a discovery request.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum DiscoveryReply {
    /// The member's folder is empty too, and its configuration lists these members.
    Empty(BTreeMap<MemberId, String>),
    Initialized(MemberState),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct MemberState {
    pub(crate) initial_members: BTreeMap<MemberId, String>,
    pub(crate) members: BTreeMap<MemberId, Member>,
    pub(crate) floor: Floor,
    pub(crate) leads: bool,
    /// The latest consent that the member has stored.
    #[serde(with = "DroppedBefore::<2>")]
    pub(crate) consent: Option<RecoveryConsent>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum PeerRequest {
    Heartbeat(LeaderHeartbeat),
    /// Asks whether the receiver would vote for the candidate. It changes no member's term.
    PreVote {
        candidate: Name,
        last: Option<LogPosition>,
    },
    Vote(RequestVote),
    AppendEntries(AppendEntries),
    /// The chunks of one snapshot come in order on one connection.
    SnapshotChunk {
        offset: u64,
        bytes: Bytes,
    },
    /// Install the chunks sent so far.
    InstallSnapshot {
        leader: Vote,
    },
    /// The leader has given up its lease, and `successor` must campaign once its log reaches `last`.
    HandOver {
        leader: Vote,
        successor: Name,
        last: Option<LogPosition>,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct LeaderHeartbeat {
    pub(crate) term: u64,
    pub(crate) leader: Name,
    /// Whether the heartbeat renews the lease. A leader without a quorum only checks which members answer.
    pub(crate) renews_lease: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct RequestVote {
    pub(crate) term: u64,
    pub(crate) candidate: Name,
    pub(crate) last: Option<LogPosition>,
    /// Whether the last leader named this candidate as its successor. If so, the voters ignore the lease.
    pub(crate) handed_over: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct AppendEntries {
    pub(crate) leader: Vote,
    pub(crate) previous: Option<LogPosition>,
    pub(crate) entries: Vec<StoredEntry>,
    pub(crate) committed: Option<LogPosition>,
}

impl AppendEntries {
    /// Whether a correct leader could have sent this request. openraft panics on any other entries.
    pub(crate) fn is_well_formed(&self) -> bool {
        let positions = self.previous.into_iter().chain(self.entries.iter().map(|entry| entry.position));
        let starts_right =
            self.previous.is_some() || self.entries.first().is_none_or(|entry| entry.position.index == 0);
        starts_right
            && positions
                .clone()
                .all(|position| position.term <= self.leader.term && position.index < u64::MAX)
            && positions.is_sorted_by(|a, b| a.term <= b.term && a.index + 1 == b.index)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) enum PeerReply {
    Yes,
    No,
    /// Accepts a heartbeat, and tells the leader that this member was out of touch and may lack entries.
    Reconnected,
    Voted {
        vote: Vote,
        granted: bool,
        last: Option<LogPosition>,
    },
    /// Refuses an append, because this member does not hold the previous entry.
    Conflict,
    /// This member's vote, after a snapshot or an append from an outdated leader.
    CurrentVote(Vote),
}
