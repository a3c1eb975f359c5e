//! The types that openraft is instantiated with.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use openraft::impls::{self, leader_id_std};
use openraft::type_config::alias;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Types;

impl openraft::RaftTypeConfig for Types {
    type D = Command;
    type R = bool;
    type NodeId = Name;
    type Node = impls::BasicNode;
    type Term = u64;
    // With this leader id a term has one leader, so a term can fence writes.
    type LeaderId = leader_id_std::LeaderId<u64, Name>;
    type Vote = impls::Vote<Self::LeaderId>;
    type Payload = impls::EntryPayload<Command, Name, Self::Node>;
    type Entry = impls::Entry<<Self::LeaderId as openraft::vote::RaftLeaderId>::Committed, Self::Payload>;
    type Responder<T: Send + 'static> = Responder<T>;
    type Batch<T: Send + 'static> = impls::InlineBatch<T>;
    type AsyncRuntime = crate::runtime::Runtime;
    type ErrorSource = impls::BoxedErrorSource;
}

pub(crate) type RaftEntry = alias::EntryOf<Types>;
pub(crate) type RaftVote = alias::VoteOf<Types>;
pub(crate) type LogId = alias::LogIdOf<Types>;
pub(crate) type RaftMembership = openraft::Membership<Name, impls::BasicNode>;
pub(crate) type StoredMembership = alias::StoredMembershipOf<Types>;
pub(crate) type SnapshotMeta = alias::SnapshotMetaOf<Types>;

/// A member's id. It is cheap to clone, because openraft copies it into every report.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Name(Arc<str>);

impl Name {
    pub(crate) fn new(id: &str) -> Self {
        Self(id.into())
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The application's entry. It may hold secrets, so only its size is ever printed.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Command(pub(crate) Bytes);

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.0.len())
    }
}

impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

pub(crate) struct Responder<T>(pub(crate) oneshot::Sender<T>);

impl<T: Send + 'static> openraft::raft::responder::Responder<Types, T> for Responder<T> {
    fn on_complete(self, result: T) {
        // The proposer is free to stop waiting.
        let _ = self.0.send(result);
    }
}
