//! Raft's values as they are stored and sent. They are our own, so that a new release of openraft
//! changes no byte.

use std::collections::{BTreeMap, BTreeSet};

use openraft::impls::{BasicNode, EntryPayload};
use openraft::vote::RaftLeaderId;
use serde::{Deserialize, Serialize};

use crate::MemberId;
use crate::types::{Command, LogId, Name, RaftEntry, RaftMembership, RaftVote};

/// Names an entry. Of two logs, the one with the greater last position is the more up to date.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Position {
    pub(crate) term: u64,
    pub(crate) index: u64,
}

impl From<LogId> for Position {
    fn from(id: LogId) -> Self {
        Self { term: *id.leader_id, index: id.index }
    }
}

impl From<Position> for LogId {
    fn from(position: Position) -> Self {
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
    pub(crate) fn founding(members: &BTreeMap<MemberId, String>) -> Self {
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
pub(crate) enum Payload {
    /// A leader's first entry, which commits those before it.
    Blank,
    Command(Command),
    Membership(Membership),
}

impl Payload {
    /// At least what the entry takes on the disk or the wire, framing included.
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
pub(crate) struct Entry {
    pub(crate) position: Position,
    pub(crate) payload: Payload,
}

impl From<RaftEntry> for Entry {
    fn from(entry: RaftEntry) -> Self {
        let payload = match entry.payload {
            EntryPayload::Blank => Payload::Blank,
            EntryPayload::Normal(command) => Payload::Command(command),
            EntryPayload::Membership(membership) => Payload::Membership((&membership).into()),
        };
        Self { position: entry.log_id.into(), payload }
    }
}

impl From<Entry> for RaftEntry {
    fn from(entry: Entry) -> Self {
        let payload = match entry.payload {
            Payload::Blank => EntryPayload::Blank,
            Payload::Command(command) => EntryPayload::Normal(command),
            Payload::Membership(membership) => EntryPayload::Membership(membership.into()),
        };
        Self { log_id: entry.position.into(), payload }
    }
}
