//! The leader's copy of the state, and the counters and lookup tables that it derives from it.
//!
//! The fields of [`Index`] are private to this folder, and no method lends one out for writing. Other folders read
//! through a [`View`], and write through the methods in `commit.rs`. The index is never logged: a new leader derives
//! it from the state, and starts holds and timers afresh.

mod alarms;
mod app;
mod applications;
mod audit;
mod commit;
mod holds;
mod node;
mod node_tree;
mod nodes;
mod partition;
mod queues;
mod rank;
mod usage;
mod view;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

pub(crate) use alarms::Alarm;
use alarms::Alarms;
use app::QueueApplications;
pub(crate) use app::{App, REQUESTS_TRIED, Sleep};
pub(crate) use commit::IndexChange;
pub(crate) use holds::{Hold, HoldChange, HoldKind, HoldProgress, NodeHold, Preemption, Slots};
use model::records::{ApplicationId, AttemptId, ContainerId, Now, Resources};
pub(crate) use node::Node;
use node::Nodes;
pub(crate) use node_tree::Largest;
pub(crate) use partition::Partition;
pub(crate) use rank::{AppRank, QueueRank, Score};
use rustc_hash::FxHashMap;
pub(crate) use usage::{Blocked, QueueUsage};
pub(crate) use view::View;

use crate::queues::{Problem, QueueId, QueueTree};
use crate::resources::ResourceCalculator;
use crate::state::{Decision, Label, SchedulerApplication, SchedulerState};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timers {
    /// The nodes' heartbeat interval, which is also the unit of locality waits.
    pub heartbeat: Duration,
    /// How long a delivered container, or increase, may stay unused.
    pub allocation_expiry: Duration,
}

/// The rules that the index needs to keep itself sorted and its holds valid. The `policy` folder supplies them.
#[derive(Debug)]
pub(crate) struct Rules {
    pub rank_application: fn(View, ApplicationId) -> AppRank,
    pub rank_queue: RankQueue,
    /// When time alone next changes the rank of an application that has had an ask unmet since the given time.
    pub rank_changes_at: fn(View, &SchedulerApplication, Duration) -> Option<Duration>,
    /// Whether a hold in the given partition still suits its ask, after the ask has changed.
    pub hold_suits_ask: fn(View, ApplicationId, &str, &Hold) -> bool,
}

type RankQueue = fn(QueueId, &QueueUsage, &ResourceCalculator) -> QueueRank;

#[derive(Debug)]
pub(crate) struct Index {
    state: SchedulerState,
    tree: QueueTree,
    rules: &'static Rules,
    timers: Timers,
    now: Now,

    partitions: BTreeMap<Label, Partition>,
    nodes: Nodes,
    apps: FxHashMap<ApplicationId, App>,
    queue_applications: BTreeMap<QueueId, QueueApplications>,
    active_by_user: BTreeMap<Arc<str>, BTreeSet<ApplicationId>>,
    /// The applications that have unmet asks for opportunistic containers.
    asking_opportunistic: BTreeSet<ApplicationId>,
    /// Each container that has a pending update, and the room that is kept for the update.
    kept_for_updates: BTreeMap<ContainerId, Resources>,
    /// Each container that is marked for preemption, and the application that needs its room.
    victims: BTreeMap<ContainerId, ApplicationId>,

    work: PendingWork,
    alarms: Alarms,
    /// The decisions that the caller has yet to take and log.
    decisions: Vec<Decision>,
    /// The attempts that have something new to be delivered.
    ready: BTreeSet<AttemptId>,
}

/// What the next pass has to look at, besides the applications that are awake.
#[derive(Debug, Default)]
struct PendingWork {
    /// Something has changed since the last pass.
    needs_pass: bool,
    /// Applications that have just entered their leaf, and may be activated.
    arrivals: BTreeSet<ApplicationId>,
    /// Leaves whose waiting applications may now be activated. Root stands for every leaf.
    leaves: BTreeSet<QueueId>,
    /// Leaves where an application waits for another to end, which may be in any queue.
    leaves_at_parallel_limit: BTreeSet<QueueId>,
    /// Containers whose pending update may now fit.
    updates: BTreeSet<ContainerId>,
    /// Containers whose pending update waits for a user or queue limit. Every pass tries these.
    updates_at_limit: BTreeSet<ContainerId>,
}

impl Index {
    /// Builds a new leader's index. Also returns the faults that this release finds in the logged queues.
    pub(crate) fn restore(
        state: SchedulerState,
        rules: &'static Rules,
        timers: Timers,
        now: Now,
    ) -> (Self, Vec<Problem>) {
        let (tree, faults) = queues::restore_tree(&state);
        let mut index = Self::new(state, tree, rules, timers, now);
        index.restart_expiries();
        (index, faults)
    }

    /// Builds a second index, of the same state under other queues.
    pub(crate) fn with_tree(&self, tree: QueueTree) -> Self {
        Self::new(self.state.clone(), tree, self.rules, self.timers, self.now)
    }

    fn new(state: SchedulerState, tree: QueueTree, rules: &'static Rules, timers: Timers, now: Now) -> Self {
        let mut index = Self {
            state: state.clone(),
            tree,
            rules,
            timers,
            now,
            partitions: BTreeMap::new(),
            nodes: Nodes::default(),
            apps: FxHashMap::default(),
            queue_applications: BTreeMap::new(),
            active_by_user: BTreeMap::new(),
            asking_opportunistic: BTreeSet::new(),
            kept_for_updates: BTreeMap::new(),
            victims: BTreeMap::new(),
            work: PendingWork::default(),
            alarms: Alarms::default(),
            decisions: Vec::new(),
            ready: BTreeSet::new(),
        };
        for label in state.labels.keys().chain([&Label::default()]) {
            index.open_partition(label);
        }
        for id in state.nodes.entries.keys() {
            index.add_node(id);
        }
        for id in state.applications.keys() {
            index.add_application(*id);
        }
        index.refresh_stale_shares();
        index.entitle_reservations(&index.view().active_reservations());
        index.review_plans();
        for path in &state.auto_queues {
            index.expire_if_idle(path);
        }
        index
    }

    pub(crate) fn view(&self) -> View<'_> {
        View(self)
    }

    fn open_partition(&mut self, label: &Label) -> &mut Partition {
        let new = || Partition::new(label.clone(), &self.tree, self.rules.rank_queue);
        self.partitions.entry(label.clone()).or_insert_with(new)
    }

    fn alarm_in(&mut self, delay: Duration, alarm: Alarm) {
        self.alarms.set(alarm, self.now.elapsed.saturating_add(delay));
    }
}
