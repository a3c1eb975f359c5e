//! The leader lease and the quorum rule, as pure state machines. `node` drives them.
//!
//! openraft's own timers are off, because they make the lease depend on the disk. openraft answers
//! a heartbeat only once the log is synced, and discards a vote whose sync takes longer than the
//! election timeout. On a slow disk the cluster would lose its leader and fail to elect another.
//! openraft also forgets a lease when it restarts.
//!
//! So the lease is kept here, in memory. A member that answers a heartbeat refuses to vote for a
//! while ([`follower_lease`]). While a quorum refuses, the leader holds the [`lease`]. A member
//! whose lease has expired begins a campaign with a pre-vote. openraft still decides which votes
//! are granted, and so guards the safety of the log. The lease only delays votes.

pub(crate) mod follower_lease;
pub(crate) mod lease;

use std::collections::BTreeSet;

use crate::types::Name;

/// The voters: one set, or two while they change. A quorum is a majority of each.
#[derive(Clone, Debug, Default)]
pub(crate) struct Voters(pub(crate) Vec<BTreeSet<Name>>);

impl Voters {
    /// The greatest value that a quorum has reached.
    pub(crate) fn reached<T: Ord + Copy>(&self, value: impl Fn(&Name) -> Option<T>) -> Option<T> {
        let by_majority = |set: &BTreeSet<Name>| {
            let reaches =
                |bar: &T| set.iter().filter(|name| value(name) >= Some(*bar)).count() > set.len() / 2;
            set.iter().filter_map(&value).filter(reaches).max()
        };
        self.0.iter().map(by_majority).min().flatten()
    }

    pub(crate) fn is_quorum(&self, agrees: impl Fn(&Name) -> bool) -> bool {
        self.reached(|name| agrees(name).then_some(())).is_some()
    }

    pub(crate) fn all(&self) -> BTreeSet<&Name> {
        self.0.iter().flatten().collect()
    }
}
