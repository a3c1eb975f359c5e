//! The index's entries for one application, and for the applications of one queue.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use model::records::{ApplicationId, ContainerId, Resources};

use super::{AppRank, Hold, HoldChange};
use crate::queues::QueueId;
use crate::state::{AskKey, Label};

/// A pass tries at most this many requests of an application, so that a long table of asks that cannot be met does not
/// slow the others down.
pub(crate) const REQUESTS_TRIED: usize = 1000;

#[derive(Debug)]
pub(crate) struct App {
    pub id: ApplicationId,
    pub leaf: QueueId,
    pub user: Arc<str>,
    pub weight: f64,
    pub is_gang: bool,
    /// Its usage in each partition where it has any.
    pub used: BTreeMap<Label, Resources>,
    /// Its charge against the limits on masters.
    pub master: Option<(Label, Resources)>,
    /// Its unmet asks for guaranteed containers, by partition. It has none until it is active.
    pub demands: BTreeMap<Label, Demand>,
    /// Its unmet asks for opportunistic containers.
    pub opportunistic: BTreeSet<AskKey>,
    /// Its containers that are marked for preemption.
    pub preempting: BTreeSet<ContainerId>,
}

impl App {
    pub(crate) fn used_in(&self, partition: &str) -> Resources {
        self.used.get(partition).cloned().unwrap_or_default()
    }

    pub(crate) fn master_in(&self, partition: &str) -> Resources {
        let master = self.master.as_ref().filter(|(label, _)| **label == *partition);
        master.map(|(_, size)| size.clone()).unwrap_or_default()
    }

    /// For each unmet request for guaranteed containers, the time at which it became unmet.
    pub(crate) fn unmet_since(&self) -> impl Iterator<Item = Duration> {
        self.demands.values().flat_map(|demand| demand.requests.values().copied())
    }
}

/// What one application asks of one partition.
#[derive(Debug, Default)]
pub(crate) struct Demand {
    /// Each unmet request, and the time at which it became unmet.
    pub requests: BTreeMap<AskKey, Duration>,
    pub hold: Option<Hold>,
    pub(super) status: Status,
}

impl Demand {
    pub(crate) fn first_requests(&self) -> impl Iterator<Item = (&AskKey, &Duration)> {
        self.requests.iter().take(REQUESTS_TRIED)
    }
}

/// Whether a pass tries an application in a partition.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) enum Status {
    #[default]
    Unlisted,
    Awake(AppRank),
    /// It holds room, so it is tried before all that hold none.
    AwakeWithHold,
    /// The fields are those of [`Sleep`].
    Asleep {
        room: Option<Resources>,
        queue: Option<QueueId>,
    },
}

/// What an application that cannot be served waits for. A change to its own asks or containers, to the set of nodes
/// or to the queues always wakes it as well.
#[derive(Debug, Default)]
pub(crate) struct Sleep {
    /// Wake it when a node comes to have this much available.
    pub room: Option<Resources>,
    /// Wake it when this queue's usage falls.
    pub queue: Option<QueueId>,
    /// Wake it at this time.
    pub until: Option<Duration>,
    pub hold: HoldChange,
}

/// The applications in a queue and below it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct QueueApplications {
    pub active: BTreeSet<ApplicationId>,
    /// The applications that are not active yet, in the order in which they are activated.
    pub waiting: BTreeSet<(Reverse<i32>, ApplicationId)>,
    /// How many applications each user has.
    pub users: BTreeMap<Arc<str>, u32>,
}

impl QueueApplications {
    pub(super) const EMPTY: &Self =
        &Self { active: BTreeSet::new(), waiting: BTreeSet::new(), users: BTreeMap::new() };

    pub(crate) fn len(&self) -> u64 {
        (self.active.len() + self.waiting.len()) as u64
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = ApplicationId> {
        self.active.iter().copied().chain(self.waiting.iter().map(|(_, id)| *id))
    }
}
