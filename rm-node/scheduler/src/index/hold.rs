//! A hold keeps room on particular nodes for one request, as that room becomes free. YARN calls it a reserved
//! container.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use model::records::{ApplicationId, NodeId, Resources};

use crate::state::AskKey;

/// A number of containers for each node.
pub(crate) type Slots = BTreeMap<NodeId, u32>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Hold {
    pub key: AskKey,
    pub kind: HoldKind,
    pub size: Resources,
    pub slots: Slots,
    /// The sum of `slots`.
    pub count: u32,
    pub progress: HoldProgress,
}

impl Hold {
    pub(crate) fn amount(&self) -> Resources {
        self.size.times(self.count.into())
    }
}

/// A hold of a later kind may take a node from a hold of an earlier kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum HoldKind {
    Large,
    Gang,
    Preemption,
}

/// What is needed to tell whether any room comes free on the held nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct HoldProgress {
    pub review_at: Duration,
    /// What was in use on the held nodes when the hold was made or last reviewed.
    pub used: Resources,
    /// How many reviews have found no progress, and on which nodes.
    pub times_stuck: u32,
    pub stuck_on: BTreeSet<NodeId>,
}

/// The part of a hold that is on one node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct NodeHold {
    pub application: ApplicationId,
    pub kind: HoldKind,
    pub amount: Resources,
}

/// What becomes of an application's hold when it goes to sleep.
#[derive(Debug, Default)]
pub(crate) enum HoldChange {
    #[default]
    Release,
    Keep,
    Replace(Box<Hold>),
}
