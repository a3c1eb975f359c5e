//! The calls about advance reservations, and the changes that the passing of time makes to them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use model::calls::{ListReservations, SubmitReservation, UpdateReservation};
use model::records::{NodeId, Refusal, Reservation, ReservationId, Timestamp};

use super::{Notice, Scheduler};
use crate::index::{Alarm, IndexChange};
use crate::policy::admission::reservation_calls;
use crate::queues::{Queue, QueueId};
use crate::reservations::{CalendarChange, PlanView, ReservationCalls};
use crate::resources::sum;
use crate::state::{SchedulerChange, User};

/// The plans are checked at least this often, because the wall clock may be set and the enforcement window moves.
const RECHECK: Duration = Duration::from_secs(10);

impl Scheduler {
    pub fn new_reservation(&mut self, cluster_timestamp: i64, user: &User) -> Result<ReservationId, Refusal> {
        let (id, change) = reservation_calls(self.view(), user).issue(cluster_timestamp)?;
        self.index.commit(SchedulerChange::Calendar(change));
        Ok(id)
    }

    pub fn submit_reservation(&mut self, call: &SubmitReservation, user: &User) -> Result<(), Refusal> {
        self.change_calendar(user, |calls| calls.submit(call))
    }

    pub fn update_reservation(&mut self, call: &UpdateReservation, user: &User) -> Result<(), Refusal> {
        self.change_calendar(user, |calls| calls.update(call))
    }

    pub fn delete_reservation(&mut self, id: ReservationId, user: &User) -> Result<(), Refusal> {
        self.change_calendar(user, |calls| calls.delete(id).map(Some))
    }

    /// The reservations include their allotments, whether or not the call asks for those.
    pub fn reservations(
        &self,
        call: &ListReservations,
        user: &User,
    ) -> Result<Vec<Arc<Reservation>>, Refusal> {
        reservation_calls(self.view(), user).list(call)
    }

    /// Of the reservations that the user may list, those that would at some time be short of room if the cluster lost
    /// the nodes in `without` and otherwise stayed as it is.
    pub fn short_reservations(&self, without: &BTreeSet<NodeId>, user: &User) -> Vec<ReservationId> {
        let view = self.view();
        let leaving =
            without.iter().filter_map(|id| view.nodes().get(id)).filter(|node| node.partition.is_empty());
        let total = view.partition("").calculator.total.minus(&sum(leaving.map(|node| &node.spec.capacity)));
        let shares = view.tree().shares("", &total);
        let mut short = BTreeSet::new();
        for plan in view.plans() {
            let capacity = &shares[&plan.queue.id].guaranteed;
            short.append(&mut PlanView { capacity, ..plan }.short_of_room(i64::MAX));
        }
        let all = ListReservations { queue: None, id: None, start: -1, end: -1, with_allotments: false };
        // The list is refused only if reservations are switched off, and then none is short.
        let listed = self.reservations(&all, user).unwrap_or_default();
        listed.iter().map(|reservation| reservation.id).filter(|id| short.contains(id)).collect()
    }

    fn change_calendar(
        &mut self,
        user: &User,
        call: impl FnOnce(&ReservationCalls) -> Result<Option<CalendarChange>, Refusal>,
    ) -> Result<(), Refusal> {
        self.index.note(IndexChange::SharesRefreshed);
        let change = call(&reservation_calls(self.view(), user))?;
        if let Some(change) = change {
            self.index.commit(SchedulerChange::Calendar(change));
            self.follow_plans();
        }
        Ok(())
    }

    /// Updates the calendar for the time and the cluster's size, and then updates the queues for the calendar.
    pub(super) fn follow_plans(&mut self) {
        self.index.note(IndexChange::SharesRefreshed);
        self.report_shortages();
        let now = self.view().now();
        for id in self.state().calendar.forgettable(self.view().tree(), now.wall) {
            self.index.commit(SchedulerChange::Calendar(CalendarChange::Removed(id)));
        }
        let plans = self.view().active_reservations();
        self.index.note(IndexChange::ReservationsEntitled(&plans));

        let has_ended = |leaf: &&Queue| {
            let active = leaf.parent.and_then(|plan| plans.get(&plan));
            leaf.reservation().is_some_and(|id| active.is_none_or(|active| !active.shares.contains_key(&id)))
        };
        let ended: Vec<_> = self.view().tree().iter().filter(has_ended).map(|leaf| leaf.id).collect();
        for leaf in &ended {
            self.empty_reservation_leaf(*leaf);
        }
        self.index.note(IndexChange::ReservationLeavesRemoved(&ended));

        self.index.note(IndexChange::AlarmCancelled(Alarm::Plans));
        if !self.state().calendar.is_empty() {
            let next_change = plans.values().map(|active| active.until).min().unwrap_or(Timestamp::MAX);
            let delay = Duration::from_millis(next_change.saturating_sub(now.wall).try_into().unwrap_or(0));
            let at = now.elapsed.saturating_add(delay.clamp(Duration::from_millis(1), RECHECK));
            self.index.note(IndexChange::AlarmSet(Alarm::Plans, at));
        }
    }

    /// Moves the applications of an ended reservation to its queue's unreserved leaf.
    fn empty_reservation_leaf(&mut self, leaf: QueueId) {
        let tree = self.view().tree();
        let Some(plan) = tree[leaf].parent.map(|plan| &tree[plan]) else { return };
        let Some(unreserved) = tree.unreserved_leaf(plan).map(|leaf| leaf.id) else { return };
        let eviction = plan.plan_rules().filter(|rules| !rules.move_on_expiry).map(|_| {
            let key = plan.key("reservation-move-on-expiry");
            format!("Application killed because {} has ended, and {key} is false.", tree[leaf].name())
        });
        // An application that is to be killed is moved too, because it needs a leaf until it is removed.
        let applications: Vec<_> = self.view().applications_in(leaf).iter().collect();
        for application in applications {
            self.transfer(application, unreserved);
            if let Some(why) = eviction.clone() {
                self.notices.push(Notice::Evicted { application, why });
            }
        }
    }

    /// Sends a notice for each reservation that has newly become short of room within its queue's enforcement window.
    fn report_shortages(&mut self) {
        let mut short = BTreeSet::new();
        for plan in self.index.view().plans() {
            let mut found = plan.short_of_room(plan.rules.enforcement_ms);
            for reservation in found.difference(&self.reported_short).filter_map(|id| plan.calendar.get(*id))
            {
                let capacity = plan.capacity.clone();
                self.notices.push(Notice::ReservationShort { reservation: reservation.clone(), capacity });
            }
            short.append(&mut found);
        }
        self.reported_short = short;
    }
}
