//! The scheduler itself, one file for each kind of decision.
//!
//! Calls change the ledger and wake the applications that they concern. A [`pass`] then tries only those:
//! an application that cannot be served goes to sleep on whatever it lacks, and costs nothing until then.

mod activation;
mod admission;
mod applications;
mod asks;
mod audit;
mod bookkeeping;
mod configuration;
mod containers;
mod explain;
mod holds;
mod labels;
mod limits;
mod nodes;
mod pass;
mod placement;
mod plans;
mod preemption;
mod reports;
mod spare;
mod turn;
mod updates;

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use config::Origin;
use model::records::{ApplicationId, AttemptId, ContainerId, Now, ReservationId, Resources};
use rustc_hash::FxHashMap;

use crate::index::{Alarm, Alarms, App, Nodes, Partition, Roster};
use crate::queues::{QueueId, QueueTree};
use crate::state::{Application, Entry};
use crate::{Decision, Label, Ledger, Notice, Plan, Problem, Timers};

/// Decides who gets which container. It has no I/O, clock or randomness, so the same calls give the same
/// plans. Call [`advance`](Self::advance) before each other call, and [`take_plan`](Self::take_plan) after.
#[derive(Debug)]
pub struct Scheduler {
    ledger: Ledger,
    tree: QueueTree,
    timers: Timers,
    now: Now,

    partitions: BTreeMap<Label, Partition>,
    nodes: Nodes,
    apps: FxHashMap<ApplicationId, App>,
    rosters: BTreeMap<QueueId, Roster>,
    active_by_user: BTreeMap<Arc<str>, BTreeSet<ApplicationId>>,
    /// The room that is kept for each waiting increase.
    promises: BTreeMap<ContainerId, Resources>,
    /// Containers that have been given notice, and the application that needs the room.
    doomed: BTreeMap<ContainerId, ApplicationId>,
    /// The reservations whose shortage has been told of.
    short_of_room: BTreeSet<ReservationId>,

    agenda: Agenda,
    alarms: Alarms,
    plan: Plan,
    /// The attempts that have something new to deliver.
    news: BTreeSet<AttemptId>,
}

/// What the next pass has to look at, besides the applications that are awake.
#[derive(Debug, Default)]
struct Agenda {
    /// Something has happened since the last pass.
    is_stirred: bool,
    arrivals: BTreeSet<ApplicationId>,
    /// Leaves whose waiting applications are to be examined. Root stands for all of them.
    leaves: BTreeSet<QueueId>,
    /// Leaves where an application waits for one to end, which may be in any queue.
    leaves_at_parallel_limit: BTreeSet<QueueId>,
    growths: BTreeSet<ContainerId>,
    /// Growths that wait for a limit rather than for their node.
    growths_at_limit: BTreeSet<ContainerId>,
    opportunists: BTreeSet<ApplicationId>,
    /// Whoever last got room that is dealt out in turns.
    last_dealt: Option<ApplicationId>,
    is_preemption_due: bool,
}

impl Scheduler {
    /// Carries on from a ledger, which may be empty. Timers start afresh, and every node accepts work.
    pub fn rebuild(ledger: Ledger, timers: Timers, now: Now) -> Self {
        let (tree, faults) = tree_of(&ledger);
        let mut scheduler = Self::with_tree(ledger, tree, timers, now);
        scheduler.plan.notices.extend(faults.into_iter().map(Notice::QueueFault));
        scheduler.restart_expiries();
        scheduler
    }

    fn with_tree(ledger: Ledger, tree: QueueTree, timers: Timers, now: Now) -> Self {
        let mut scheduler = Self {
            ledger: ledger.clone(),
            tree,
            timers,
            now,
            partitions: BTreeMap::new(),
            nodes: Nodes::default(),
            apps: FxHashMap::default(),
            rosters: BTreeMap::new(),
            active_by_user: BTreeMap::new(),
            promises: BTreeMap::new(),
            doomed: BTreeMap::new(),
            short_of_room: BTreeSet::new(),
            agenda: Agenda::default(),
            alarms: Alarms::default(),
            plan: Plan::default(),
            news: BTreeSet::new(),
        };
        for label in ledger.labels.keys().chain([&Label::default()]) {
            scheduler.open_partition(label);
        }
        ledger.nodes.entries.keys().for_each(|id| scheduler.seat_node(id));
        ledger.applications.keys().for_each(|id| scheduler.enrol(*id));
        scheduler.apportion();
        scheduler.entitle_reservations();
        scheduler.review_plans();
        for path in &ledger.auto_queues {
            scheduler.expire_if_idle(path);
        }
        scheduler
    }

    pub fn advance(&mut self, now: Now) {
        self.now = now;
    }

    /// Its decisions turn the ledger as it was into the scheduler's own.
    pub fn take_plan(&mut self) -> Plan {
        self.plan.notices.extend(mem::take(&mut self.news).into_iter().map(Notice::Ready));
        mem::take(&mut self.plan)
    }

    /// When [`schedule`](Self::schedule) next has something to do, on the scale of `Now::elapsed`.
    pub fn next_wake(&self) -> Option<Duration> {
        if self.agenda.is_stirred { Some(self.now.elapsed) } else { self.alarms.next() }
    }

    /// With every decision so far applied.
    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    fn decide(&mut self, entry: Entry) {
        let decision = Decision(entry);
        self.ledger.apply(&decision);
        self.plan.decisions.push(decision);
    }

    fn notify(&mut self, notice: Notice) {
        self.plan.notices.push(notice);
    }

    fn alarm_in(&mut self, delay: Duration, alarm: Alarm) {
        self.alarms.set(alarm, self.now.elapsed.saturating_add(delay));
    }

    /// The ledger's half of an application that is in the books.
    fn record_of(&self, id: ApplicationId) -> &Application {
        &self.ledger.applications[&id]
    }

    /// `None` unless this is the latest attempt of a live application.
    fn current(&self, id: AttemptId) -> Option<&Application> {
        self.ledger.applications.get(&id.application).map(Arc::as_ref).filter(|record| record.attempt == id)
    }

    fn roster(&self, queue: QueueId) -> &Roster {
        self.rosters.get(&queue).unwrap_or(Roster::EMPTY)
    }

    fn open_partition(&mut self, label: &Label) -> &mut Partition {
        self.partitions.entry(label.clone()).or_insert_with(|| Partition::new(label.clone(), &self.tree))
    }

    /// Shares follow the nodes once for each pass, however many have come and gone.
    fn apportion(&mut self) {
        if self.partitions.values().any(|partition| partition.is_stale) {
            self.reread_tree();
            self.review_plans();
        }
    }

    /// Brings the books in line with a tree whose shares have changed, or that has gained or lost empty queues.
    fn reread_tree(&mut self) {
        self.partitions.values_mut().for_each(|partition| partition.apportion(&self.tree));
        self.review_all_waiting();
        self.agenda.growths.extend(self.promises.keys());
        self.agenda.is_stirred = true;
    }
}

/// The logged queues, and all that this release cannot take over as it is. Before the first source is logged,
/// there is one queue that has everything.
fn tree_of(ledger: &Ledger) -> (QueueTree, Vec<Problem>) {
    let mut tree = QueueTree::restore(&ledger.queue_source().cloned().unwrap_or_default());
    let mut faults = tree.faults().to_vec();
    for path in &ledger.auto_queues {
        if let Err(why) = tree.restore_auto_queue(path) {
            let message = format!("any applications of {path} run in another leaf: {why}");
            faults.push(Problem::new(Origin::default(), message));
        }
    }
    plans::restore_leaves(&mut tree, ledger);
    (tree, faults)
}
