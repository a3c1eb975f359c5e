//! One pass: alarms, activation, updates, asks in the order of the queues, borrowing, opportunistic asks, preemption.
//!
//! A pass tries only the applications that are awake. One that cannot be served sleeps until what it lacks may be
//! there, and costs nothing until then.

use std::collections::BTreeSet;
use std::ops::Bound;

use model::records::ApplicationId;
use model::wait::Limit;

use super::Scheduler;
use crate::index::{Alarm, Blocked, IndexChange, View};
use crate::policy::consider::{Grant, Outcome, consider};
use crate::policy::ordering::{self, Next};
use crate::policy::{activation, borrowing, opportunistic};
use crate::state::{AppChange, Label};

impl Scheduler {
    /// Grants what can be granted. It stops after `max_grants` containers, or at the end of a gang that crosses that
    /// number, and [`next_wake`](Self::next_wake) then asks for another pass at once.
    pub fn schedule(&mut self, max_grants: usize) {
        while let Some(alarm) = self.index.take_due_alarm() {
            self.handle_alarm(alarm);
        }
        let mut budget = max_grants;
        while self.view().needs_pass() && budget > 0 {
            self.index.note(IndexChange::SharesRefreshed);
            self.activate_waiting();
            self.index.start_pass();
            self.serve_updates();
            let labels: Vec<Label> = self.view().partitions().keys().cloned().collect();
            for label in &labels {
                self.serve_partition(label, &mut budget);
            }
            self.lend_idle_nodes(&mut budget);
            self.serve_opportunistic(&mut budget);
            if budget > 0 {
                self.preempt_if_due();
            }
        }
    }

    fn handle_alarm(&mut self, alarm: Alarm) {
        match alarm {
            Alarm::Unused(id) => self.expire_unused(id),
            Alarm::UnusedIncrease(id) => self.roll_back_increase(id),
            Alarm::IdleQueue(path) => self.remove_if_idle(path),
            Alarm::Plans => self.follow_plans(),
            Alarm::PreemptionRound => self.is_preemption_due = true,
            Alarm::Grace(id) => self.end_grace(id),
            // These only wake applications, which the index does itself.
            Alarm::Retry(_) | Alarm::Activation => {}
        }
    }

    pub(super) fn activate_waiting(&mut self) {
        let mut candidates = self.index.take_activation_candidates();
        activation::sort(self.view(), &mut candidates);
        for id in candidates {
            if self.view().record(id).is_active {
                continue;
            }
            match activation::limits_reached(self.view(), id).first() {
                None => self.commit_to(id, AppChange::Activated),
                Some((Limit::QueueParallelApplications | Limit::UserParallelApplications, _)) => {
                    self.index.note(IndexChange::ParallelLimitReached(self.view().app(id).leaf));
                }
                Some(_) => {}
            }
        }
    }

    fn serve_partition(&mut self, label: &Label, budget: &mut usize) {
        while *budget > 0 {
            self.index.wake_sleepers(label);
            match ordering::next(self.view(), label) {
                Some(Next::Application(id)) => self.serve_application(id, label, budget),
                Some(Next::QueueAtLimit(queue)) => {
                    self.index.note(IndexChange::QueueBlocked(queue, label, Blocked::AtLimit));
                }
                None => return,
            }
        }
    }

    fn serve_application(&mut self, id: ApplicationId, label: &Label, budget: &mut usize) {
        let view = self.view();
        let change = match consider(view, id, label) {
            Outcome::Grant(grant) => return self.grant(id, &grant, budget),
            Outcome::Sleep(sleep) => IndexChange::Asleep(id, label, sleep),
            // It was tried first because of its hold, but a limit keeps it from using the hold.
            Outcome::UserAtLimit | Outcome::SaveRoomIn(_) if view.hold_of(id, label).is_some() => {
                IndexChange::HoldDropped(id, label)
            }
            Outcome::UserAtLimit => IndexChange::QueueBlocked(view.app(id).leaf, label, Blocked::AtLimit),
            Outcome::SaveRoomIn(queue) => IndexChange::QueueBlocked(queue, label, Blocked::SavingFor(id)),
        };
        self.index.note(change);
    }

    fn lend_idle_nodes(&mut self, budget: &mut usize) {
        let lenders: Vec<Label> =
            borrowing::lenders(self.view()).map(|lender| lender.label.clone()).collect();
        for label in &lenders {
            self.offer_round_robin(
                budget,
                |view| view.partition(label).has_room().then(|| &view.partition("").asking),
                |view, id| borrowing::find_grant(view, id, label),
            );
        }
    }

    fn serve_opportunistic(&mut self, budget: &mut usize) {
        self.offer_round_robin(
            budget,
            |view| {
                let has_room = view.partitions().values().any(|partition| !partition.loads.is_empty());
                has_room.then(|| view.asking_opportunistic())
            },
            opportunistic::find_grant,
        );
    }

    /// Offers one grant to each of the `askers` in a circle, starting after the last application that had an offer. It
    /// stops when `askers` returns `None`, or when a whole circle yields no grant.
    fn offer_round_robin(
        &mut self,
        budget: &mut usize,
        askers: impl Fn(View<'_>) -> Option<&BTreeSet<ApplicationId>>,
        find_grant: impl Fn(View, ApplicationId) -> Option<Grant>,
    ) {
        let mut failures = 0;
        while *budget > 0
            && let Some(askers) = askers(self.view()).filter(|askers| failures < askers.len())
        {
            let after = self.last_offered.map_or(Bound::Unbounded, Bound::Excluded);
            let Some(&id) = askers.range((after, Bound::Unbounded)).next().or(askers.first()) else { return };
            self.last_offered = Some(id);
            if let Some(grant) = find_grant(self.view(), id) {
                self.grant(id, &grant, budget);
                failures = 0;
            } else {
                failures += 1;
            }
        }
    }
}
