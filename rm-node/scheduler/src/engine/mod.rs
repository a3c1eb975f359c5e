//! [`Scheduler`]: the public calls and the pass. Each asks the policy what to do, and commits the answer to the index.

mod applications;
mod configuration;
mod containers;
mod labels;
mod nodes;
mod pass;
mod preemption;
mod reports;
mod reservations;
mod updates;

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use model::records::{
    ApplicationId, AttemptId, Completion, Container, ContainerId, NodeId, Now, Reservation, ReservationId,
    Resources,
};
pub use reports::DerivedUsage;

use crate::index::{Index, Timers, View};
use crate::policy::RULES;
use crate::queues::Problem;
use crate::state::{AppChange, Decision, SchedulerChange, SchedulerState};

/// Decides who gets which container. It has no I/O, clock or randomness, so the same calls give the same plans. Call
/// [`advance`](Self::advance) before each other call, and [`take_plan`](Self::take_plan) after it.
#[derive(Debug)]
pub struct Scheduler {
    index: Index,
    notices: Vec<Notice>,
    /// The application that was last offered borrowed or opportunistic room. The next offer goes to the one after it.
    last_offered: Option<ApplicationId>,
    is_preemption_due: bool,
    /// The reservations that are short of room, and for which a notice has been sent.
    reported_short: BTreeSet<ReservationId>,
}

/// Decisions to log, and notices to act on once the decisions are committed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub decisions: Vec<Decision>,
    pub notices: Vec<Notice>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// A master's container is granted. It already counts as acquired.
    MasterGranted(Container),
    /// A node has reported a master's container. This notice may be repeated.
    MasterStarted(ContainerId),
    /// [`Scheduler::deliver`] has something new for the attempt.
    Ready(AttemptId),
    /// This is sent once for each container that was acquired, whatever ended it.
    Ended { container: Container, is_master: bool, completion: Completion, by: EndedBy },
    /// The node runs a container that the scheduler does not know.
    Stray { node: NodeId, id: ContainerId },
    /// This version of the container must be sent to its node.
    PushUpdate(Container),
    /// The application's reservation has ended, and the application must be killed.
    Evicted { application: ApplicationId, why: String },
    /// The reservation's queue has shrunk to `capacity`, which is too little for it. The reservation stays booked.
    ReservationShort { reservation: Arc<Reservation>, capacity: Resources },
    /// The logged queues have a fault that this release would not have accepted.
    QueueFault(Problem),
}

/// What ended a container. Unless that was its node, the node must be told to kill it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EndedBy {
    Node,
    /// Its master released it.
    Release,
    Scheduler,
}

impl Scheduler {
    /// Carries on from a state, which may be empty. Timers start afresh, and every node accepts work.
    pub fn rebuild(state: SchedulerState, timers: Timers, now: Now) -> Self {
        let (index, faults) = Index::restore(state, RULES, timers, now);
        let mut scheduler = Self::with_index(index);
        scheduler.notices.extend(faults.into_iter().map(Notice::QueueFault));
        scheduler
    }

    fn with_index(index: Index) -> Self {
        Self {
            index,
            notices: Vec::new(),
            last_offered: None,
            is_preemption_due: false,
            reported_short: BTreeSet::new(),
        }
    }

    pub fn advance(&mut self, now: Now) {
        self.index.advance(now);
    }

    /// Returns what has happened since the last plan. Its decisions bring a replica's state up to the scheduler's own.
    pub fn take_plan(&mut self) -> Plan {
        let mut notices = mem::take(&mut self.notices);
        notices.extend(self.index.take_ready_attempts().into_iter().map(Notice::Ready));
        Plan { decisions: self.index.take_decisions(), notices }
    }

    /// When [`schedule`](Self::schedule) next has something to do, on the scale of `Now::elapsed`.
    pub fn next_wake(&self) -> Option<Duration> {
        self.view().next_wake()
    }

    /// The state, with every decision so far applied.
    pub fn state(&self) -> &SchedulerState {
        self.view().state()
    }

    /// For tests and simulations: recounts all usage from the state, and compares the index with one built afresh.
    pub fn audit(&self) -> Result<(), String> {
        self.index.audit()
    }

    pub(crate) fn view(&self) -> View<'_> {
        self.index.view()
    }

    fn commit_to(&mut self, id: ApplicationId, change: AppChange) {
        self.index.commit(SchedulerChange::Changed(id, change));
    }
}
