//! Where applications stand: in their queues, and in the line for each partition.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use model::records::{ApplicationId, ContainerId, NodeId, Resources};

use super::AppRank;
use crate::Label;
use crate::queues::QueueId;
use crate::state::AskKey;

#[derive(Debug)]
pub(crate) struct App {
    pub id: ApplicationId,
    pub leaf: QueueId,
    pub user: Arc<str>,
    pub weight: f64,
    /// By partition, without zeros.
    pub used: BTreeMap<Label, Resources>,
    /// What it counts for against the limits on masters.
    pub master: Option<(Label, Resources)>,
    /// Its unmet asks for guaranteed containers. It has none until it is active.
    pub demands: BTreeMap<Label, Demand>,
    /// Its unmet asks for opportunistic ones.
    pub opportunistic: BTreeSet<AskKey>,
    /// Its containers that have been given notice.
    pub doomed: BTreeSet<ContainerId>,
}

impl App {
    pub(crate) fn new(id: ApplicationId, leaf: QueueId, user: Arc<str>, weight: f64) -> Self {
        Self {
            id,
            leaf,
            user,
            weight,
            used: BTreeMap::new(),
            master: None,
            demands: BTreeMap::new(),
            opportunistic: BTreeSet::new(),
            doomed: BTreeSet::new(),
        }
    }

    pub(crate) fn used_in(&self, partition: &str) -> Resources {
        self.used.get(partition).cloned().unwrap_or_default()
    }

    pub(crate) fn master_in(&self, partition: &str) -> Resources {
        let master = self.master.as_ref().filter(|(label, _)| **label == *partition);
        master.map(|(_, size)| size.clone()).unwrap_or_default()
    }
}

/// What one application wants of one partition.
#[derive(Debug, Default)]
pub(crate) struct Demand {
    /// Each unmet request, and since when it has been unmet.
    pub requests: BTreeMap<AskKey, Duration>,
    pub standing: Standing,
    pub hold: Option<Hold>,
}

/// A turn looks no further, so that a long table of asks that cannot be met slows nobody down.
pub(crate) const REQUESTS_TRIED: usize = 1000;

impl Demand {
    pub(crate) fn first_requests(&self) -> impl Iterator<Item = (&AskKey, &Duration)> {
        self.requests.iter().take(REQUESTS_TRIED)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Standing {
    #[default]
    Out,
    InLine(AppRank),
    /// It holds room, so it is tried ahead of the line.
    Ahead,
    Asleep(Sleep),
}

/// What makes an application worth another try, besides a change to its own asks and containers, to the
/// set of nodes, or to the queues.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Sleep {
    /// A node comes to have this much spare.
    pub room: Option<Resources>,
    /// This queue's use falls.
    pub queue: Option<QueueId>,
}

/// How many containers on each node.
pub(crate) type Slots = BTreeMap<NodeId, u32>;

/// Room that is kept for one request as it becomes free.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Hold {
    pub key: AskKey,
    pub kind: HoldKind,
    pub size: Resources,
    pub slots: Slots,
    /// The sum of `slots`.
    pub count: u32,
    pub watch: Watch,
}

/// Tells whether a hold is getting anywhere.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Watch {
    pub until: Duration,
    /// What was in use on the held nodes when the watch began.
    pub used: Resources,
    /// How often the hold has been found stuck, and on which nodes.
    pub setbacks: u32,
    pub stuck_on: BTreeSet<NodeId>,
}

impl Hold {
    pub(crate) fn amount(&self) -> Resources {
        self.size.times(self.count.into())
    }
}

/// A later kind takes a node from an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum HoldKind {
    Large,
    Gang,
    Preemption,
}

/// The applications in a queue and below it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Roster {
    pub active: BTreeSet<ApplicationId>,
    /// In the order in which they are activated.
    pub waiting: BTreeSet<(Reverse<i32>, ApplicationId)>,
    /// How many each user has.
    pub users: BTreeMap<Arc<str>, u32>,
}

impl Roster {
    pub(crate) const EMPTY: &Self =
        &Self { active: BTreeSet::new(), waiting: BTreeSet::new(), users: BTreeMap::new() };

    pub(crate) fn len(&self) -> u64 {
        (self.active.len() + self.waiting.len()) as u64
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = ApplicationId> {
        self.active.iter().copied().chain(self.waiting.iter().map(|(_, id)| *id))
    }
}
