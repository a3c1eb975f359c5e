//! The messages between members. A connection uses the newest format that both of its ends know.

use std::collections::BTreeMap;

use bytes::Bytes;
use daemon::channel::Greeting;
use schema::DroppedBefore;
use serde::{Deserialize, Serialize};

use crate::records::{Entry, Position, Vote};
use crate::storage::folder::Identity;
use crate::storage::log::BATCH_BYTES;
use crate::types::Name;
use crate::{Consent, MAX_ENTRY_BYTES, MemberId};

pub(crate) const GREETING: Greeting =
    Greeting { magic: *b"HDRF", max_frame_bytes: MAX_ENTRY_BYTES + 2 * BATCH_BYTES };

pub(crate) const SNAPSHOT_CHUNK_BYTES: usize = 1 << 20;

/// The caller's first message after the greeting.
#[derive(Serialize, Deserialize)]
pub(crate) enum Opening {
    /// Whom it expects to reach. It is told `Result<(), String>`, and requests follow.
    Call(Identity),
    /// From a member with an empty folder. It is told `Result<Introduction, String>`.
    Survey {
        from: MemberId,
        to: MemberId,
        members: BTreeMap<MemberId, String>,
        /// To be stored before the answer is given.
        #[serde(with = "DroppedBefore::<2>")]
        consent: Option<Consent>,
    },
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    Heartbeat(Heartbeat),
    /// Would you vote for me? Asking changes nobody's term.
    PreVote {
        candidate: Name,
        last: Option<Position>,
    },
    Vote(Ballot),
    Append(Append),
    /// The chunks of one snapshot come in order on one connection.
    SnapshotChunk {
        offset: u64,
        bytes: Bytes,
    },
    /// Install the chunks sent so far.
    InstallSnapshot {
        leader: Vote,
    },
    /// The leader has given up its lease, and `successor` is to stand once it holds `last`.
    HandOver {
        leader: Vote,
        successor: Name,
        last: Option<Position>,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Heartbeat {
    pub(crate) term: u64,
    pub(crate) leader: Name,
    /// Whether to promise the leader a lease. A leader without a quorum only asks who is there.
    pub(crate) binding: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Ballot {
    pub(crate) term: u64,
    pub(crate) candidate: Name,
    pub(crate) last: Option<Position>,
    /// The last leader named this candidate, which frees the voters from their promise.
    pub(crate) handed_over: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Append {
    pub(crate) leader: Vote,
    pub(crate) previous: Option<Position>,
    pub(crate) entries: Vec<Entry>,
    pub(crate) committed: Option<Position>,
}

impl Append {
    /// Whether a leader could have sent this. openraft panics on entries that none could.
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
pub(crate) enum Reply {
    Yes,
    No,
    /// To a heartbeat: yes, and this member has been out of touch, so send it what it lacks.
    Returned,
    Voted {
        vote: Vote,
        granted: bool,
        last: Option<Position>,
    },
    /// To an append: this member does not hold the previous entry.
    Conflict,
    /// This member's vote, after a snapshot or an append from an outdated leader.
    CurrentVote(Vote),
}
