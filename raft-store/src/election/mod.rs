//! When to hold an election, and how long a leader may be sure that there has been none.
//!
//! openraft's own timers are off, because they tie the lease to the disk: its heartbeats are answered
//! only once the log is synced, and a vote whose sync outlasts the election timeout is thrown away. On
//! a slow disk, leaders would be lost and none elected. It also forgets a lease when it restarts.
//!
//! So the lease is kept here, in memory. A member that answers a heartbeat makes a [`promise`] to vote
//! for nobody for a while, and promises from a quorum are the leader's [`lease`]. A member whose promise
//! has run out begins a [`campaign`] with a pre-vote. Which votes are granted, and so the safety of the
//! log, is still openraft's decision: this module only holds votes back.

pub(crate) mod campaign;
pub(crate) mod hand_over;
pub(crate) mod leading;
pub(crate) mod lease;
pub(crate) mod promise;
pub(crate) mod voting;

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
