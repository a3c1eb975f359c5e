//! Raft's values as they are stored and sent. These types are separate from openraft's, so that a
//! new release of openraft changes no byte.

use std::collections::{BTreeMap, BTreeSet};

use openraft::impls::{BasicNode, EntryPayload};
use openraft::vote::RaftLeaderId;
use serde::{Deserialize, Serialize};

use crate::types::{Command, LogId, Name, RaftEntry, RaftMembership, RaftVote};
use crate::{MemberId, RecoveryConsent};

/// Identifies a log entry. Of two logs, the one with the greater last position is the more up to date.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct LogPosition {
    pub(crate) term: u64,
    pub(crate) index: u64,
}

impl From<LogId> for LogPosition {
    fn from(id: LogId) -> Self {
        Self { term: *id.leader_id, index: id.index }
    }
}

impl From<LogPosition> for LogId {
    fn from(position: LogPosition) -> Self {
        Self::new(position.term.into(), position.index)
    }
}

/// The fields are ordered so that a member's successive votes never decrease.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Serialize, Deserialize)]
pub(crate) struct Vote {
    pub(crate) term: u64,
    pub(crate) elected: bool,
    pub(crate) candidate: Name,
}

impl From<&RaftVote> for Vote {
    fn from(vote: &RaftVote) -> Self {
        let leader = &vote.leader_id;
        Self { term: leader.term(), elected: vote.committed, candidate: leader.node_id().clone() }
    }
}

impl From<Vote> for RaftVote {
    fn from(vote: Vote) -> Self {
        Self { committed: vote.elected, ..Self::new(vote.term, vote.candidate) }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Membership {
    /// One set, or two while the voters change. A quorum is a majority of each.
    voters: Vec<BTreeSet<Name>>,
    addresses: BTreeMap<Name, String>,
}

impl Membership {
    pub(crate) fn initial(members: &BTreeMap<MemberId, String>) -> Self {
        Self {
            voters: vec![members.keys().map(|id| Name::new(id)).collect()],
            addresses: members.iter().map(|(id, address)| (Name::new(id), address.clone())).collect(),
        }
    }
}

impl From<&RaftMembership> for Membership {
    fn from(membership: &RaftMembership) -> Self {
        Self {
            voters: membership.get_joint_config().clone(),
            addresses: membership.nodes().map(|(name, node)| (name.clone(), node.addr.clone())).collect(),
        }
    }
}

impl From<Membership> for RaftMembership {
    fn from(Membership { voters, addresses }: Membership) -> Self {
        let nodes: BTreeMap<_, _> =
            addresses.into_iter().map(|(name, addr)| (name, BasicNode { addr })).collect();
        // Only the membership of a state machine that has applied nothing is invalid, and it is the default.
        Self::new(voters, nodes).unwrap_or_default()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum StoredPayload {
    /// A leader's first entry, which commits those before it.
    Blank,
    Command(Command),
    Membership(Membership),
}

impl StoredPayload {
    /// An upper bound on the entry's size on the disk or the wire, including its framing.
    pub(crate) fn size(&self) -> usize {
        const FRAMING: usize = 80;
        match self {
            Self::Blank => FRAMING,
            Self::Command(command) => FRAMING + command.0.len(),
            Self::Membership(membership) => FRAMING + schema::encode_newest(membership).len(),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct StoredEntry {
    pub(crate) position: LogPosition,
    pub(crate) payload: StoredPayload,
}

impl From<RaftEntry> for StoredEntry {
    fn from(entry: RaftEntry) -> Self {
        let payload = match entry.payload {
            EntryPayload::Blank => StoredPayload::Blank,
            EntryPayload::Normal(command) => StoredPayload::Command(command),
            EntryPayload::Membership(membership) => StoredPayload::Membership((&membership).into()),
        };
        Self { position: entry.log_id.into(), payload }
    }
}

impl From<StoredEntry> for RaftEntry {
    fn from(entry: StoredEntry) -> Self {
        let payload = match entry.payload {
            StoredPayload::Blank => EntryPayload::Blank,
            StoredPayload::Command(command) => EntryPayload::Normal(command),
            StoredPayload::Membership(membership) => EntryPayload::Membership(membership.into()),
        };
        Self { log_id: entry.position.into(), payload }
    }
}

/// Says which member owns a data folder. Its file is the last one written in a new folder, and is
/// rewritten only to raise the folder's format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct MemberIdentity {
    pub(crate) member: MemberId,
    /// The members and addresses that the cluster began with. They distinguish it from any other cluster.
    pub(crate) initial_members: BTreeMap<MemberId, String>,
}

/// The term and log position that a member may have reached before it lost its data. The member
/// acts as if it had voted in `term` and held the log up to `last`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Floor {
    pub(crate) term: u64,
    pub(crate) last: Option<LogPosition>,
}

impl Floor {
    pub(crate) fn max(self, other: Self) -> Self {
        Self { term: self.term.max(other.term), last: self.last.max(other.last) }
    }
}

/// The cluster that a new folder belongs to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Origin {
    pub(crate) initial_members: BTreeMap<MemberId, String>,
    pub(crate) floor: Floor,
    pub(crate) consent: Option<RecoveryConsent>,
}
