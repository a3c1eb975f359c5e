//! The errors of this crate, worded for the operator.

use std::io;
use std::path::{Path, PathBuf};

use schema::Format;

use crate::MemberId;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("bad replication settings: {0}")]
    Config(String),
    #[error("the data folder {dir} is in use by another process; stop that process or choose another folder")]
    InUse { dir: PathBuf },
    #[error(
        "{file} is damaged: {reason}. Nothing was changed. If the other members have a leader, move this \
         member's data folder aside and start it again, and it will copy their state; otherwise restore \
         the folder from a backup"
    )]
    Damaged { file: PathBuf, reason: String },
    #[error(
        "{file} is in the newer format {found}, and this build reads formats up to {supported}. Nothing was \
         changed. Run the release that wrote it, or a later one"
    )]
    NewerFormat { file: PathBuf, found: Format, supported: Format },
    #[error(
        "{file} is intact, but this build cannot read the state in it: {reason}. Nothing was changed. Run \
         the release that wrote it, or a later one"
    )]
    Unreadable { file: PathBuf, reason: String },
    #[error(
        "the data folder {dir} belongs to member {owner:?}, not {id:?}. Nothing was changed. Start as \
         {owner:?}, or give {id:?} a folder of its own"
    )]
    OtherMember { dir: PathBuf, owner: MemberId, id: MemberId },
    #[error("cannot use {path}: {cause}; check the path, its permissions and the disk's free space")]
    Disk { path: PathBuf, cause: io::Error },
    #[error("cannot listen for the other members on {address}: {cause}")]
    Listen { address: String, cause: io::Error },
    #[error("replication did not start: {0}")]
    Raft(String),
}

impl StartError {
    pub(crate) fn damaged(file: &Path, reason: impl ToString) -> Self {
        Self::Damaged { file: file.to_owned(), reason: reason.to_string() }
    }

    pub(crate) fn disk(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Disk { path: path.to_owned(), cause }
    }
}

/// The leadership ended before the entry was applied. The entry may still commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("this member no longer leads")]
pub struct LeadershipLost;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HandOverError {
    #[error("this member does not lead; ask the leader")]
    NotLeader,
    #[error("{0:?} is not a voting member")]
    NotAVoter(MemberId),
    #[error("no other voting member answers, so none can take over")]
    NoSuccessor,
    #[error("{0:?} does not answer or has not caught up; the leader is unchanged")]
    NotReady(MemberId),
    #[error("this member stepped down, but no other took over in time; check that a majority is running")]
    TimedOut,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MembershipError {
    #[error("this member does not lead; ask the leader")]
    NotLeader,
    #[error("the leader cannot remove itself; hand over first")]
    IsLeader,
    #[error("{0:?} is not a member")]
    Unknown(MemberId),
    #[error("{0:?} is a member already, at {1}; remove it first, or choose another id")]
    Taken(MemberId, String),
    #[error("cannot reach {id:?} at {address}: {reason}. Start it first, with an empty data folder")]
    Unreachable { id: MemberId, address: String, reason: String },
    #[error("{0:?} has not caught up, and stays a learner; add it again once it runs, or remove it")]
    Behind(MemberId),
    #[error(
        "without {0:?}, too few voters would answer to make a majority; bring the others back, or add one, first"
    )]
    WouldLoseQuorum(MemberId),
}
