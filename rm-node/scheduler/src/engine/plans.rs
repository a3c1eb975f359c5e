//! Advance reservations: the calls that change the calendar, and the queues that follow it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use config::Origin;
use model::calls::{ListReservations, SubmitReservation, UpdateReservation};
use model::records::{NodeId, Refusal, Reservation, ReservationId, Resources, Timestamp};
use model::text::shown;

use super::Scheduler;
use crate::index::Alarm;
use crate::queues::{Queue, QueueId, QueueTree};
use crate::reservations::{Change, Desk, PlanView};
use crate::state::Entry;
use crate::{Ledger, Notice, Problem, User};

/// The wall clock may be set, and the enforcement window moves on, so plans are looked at this often anyway.
const RECHECK: Duration = Duration::from_secs(10);

impl Scheduler {
    pub fn new_reservation(&mut self, cluster_timestamp: i64, user: &User) -> Result<ReservationId, Refusal> {
        let (id, change) = self.at_desk(user, |desk| desk.issue(cluster_timestamp))?;
        self.decide(Entry::Calendar(change));
        Ok(id)
    }

    pub fn submit_reservation(&mut self, call: &SubmitReservation, user: &User) -> Result<(), Refusal> {
        self.change_calendar(user, |desk| desk.submit(call))
    }

    pub fn update_reservation(&mut self, call: &UpdateReservation, user: &User) -> Result<(), Refusal> {
        self.change_calendar(user, |desk| desk.update(call))
    }

    pub fn delete_reservation(&mut self, id: ReservationId, user: &User) -> Result<(), Refusal> {
        self.change_calendar(user, |desk| desk.delete(id).map(Some))
    }

    /// They come with their allotments, whether or not the call wants those.
    pub fn reservations(
        &self,
        call: &ListReservations,
        user: &User,
    ) -> Result<Vec<Arc<Reservation>>, Refusal> {
        self.at_desk(user, |desk| desk.list(call))
    }

    /// Of the reservations that the user may list, those that would at some time be short of room if the cluster
    /// stayed as it is, less the nodes in `without`.
    pub fn short_reservations(&self, without: &BTreeSet<NodeId>, user: &User) -> Vec<ReservationId> {
        let leaving =
            without.iter().filter_map(|id| self.nodes.get(id)).filter(|node| node.partition.is_empty());
        let total = leaving
            .fold(self.partitions[""].measure.total.clone(), |total, node| total.minus(&node.spec.capacity));
        let shares = self.tree.shares("", &total);
        let mut short = BTreeSet::new();
        for plan in self.plans() {
            let capacity = &shares[&plan.queue.id].guaranteed;
            short.append(&mut PlanView { capacity, ..plan }.short_of_room(i64::MAX));
        }
        let all = ListReservations { queue: None, id: None, start: -1, end: -1, with_allotments: false };
        // The list is refused only if reservations are switched off, and then none is short.
        let listed = self.reservations(&all, user).unwrap_or_default();
        listed.iter().map(|reservation| reservation.id).filter(|id| short.contains(id)).collect()
    }

    pub(super) fn check_may_use(
        &self,
        reservation: Option<ReservationId>,
        user: &User,
    ) -> Result<(), Refusal> {
        reservation.map_or(Ok(()), |id| self.at_desk(user, |desk| desk.check_use(id)))
    }

    fn at_desk<T>(&self, user: &User, call: impl FnOnce(&Desk) -> T) -> T {
        call(&Desk {
            tree: &self.tree,
            calendar: &self.ledger.calendar,
            guarantee: &|queue| self.guarantee(queue.id).clone(),
            now: self.now.wall,
            user: &user.name,
            groups: &user.groups,
        })
    }

    fn change_calendar(
        &mut self,
        user: &User,
        call: impl FnOnce(&Desk) -> Result<Option<Change>, Refusal>,
    ) -> Result<(), Refusal> {
        self.apportion();
        if let Some(change) = self.at_desk(user, call)? {
            self.decide(Entry::Calendar(change));
            self.follow_plans();
        }
        Ok(())
    }

    fn guarantee(&self, queue: QueueId) -> &Resources {
        &self.partitions[""].accounts[&queue].share.guaranteed
    }

    /// With reservations switched off there are none, though the calendar keeps what it has.
    fn plans(&self) -> impl Iterator<Item = PlanView<'_>> {
        let (settings, calendar, now) = (self.tree.settings(), &self.ledger.calendar, self.now.wall);
        let plans = self.tree.plans().filter(|_| settings.reservations.enabled);
        plans.map(move |(queue, rules)| PlanView {
            queue,
            rules,
            settings,
            capacity: self.guarantee(queue.id),
            calendar,
            now,
        })
    }

    /// The leaf of an active reservation, for an application that was submitted to `queue`. An error is the
    /// application's diagnostics.
    pub(super) fn reserved_leaf(&self, id: ReservationId, queue: &str) -> Result<&Queue, String> {
        if !self.tree.settings().reservations.enabled {
            return Err(format!("Reservation is not enabled, so {id} cannot be used"));
        }
        let inactive = |why: String| format!("{id} is not currently active: {why}");
        let reservation = self.ledger.calendar.get(id).ok_or_else(|| inactive("it is unknown".to_owned()))?;
        let plan = self.tree.find(queue.trim()).ok().filter(|plan| plan.path == reservation.queue);
        let plan = plan.ok_or_else(|| {
            format!(
                "{id} belongs to queue {}, and not to {}; submit it there",
                reservation.queue,
                shown(queue)
            )
        })?;
        self.tree.reservation_leaf(plan, id).ok_or_else(|| {
            inactive(reservation.occurrence(self.now.wall).map_or("it has ended".to_owned(), |next| {
                format!("it starts in {} s", ((next.start - self.now.wall) as f64 / 1000.0).ceil())
            }))
        })
    }

    /// Has the next pass look at the plans.
    pub(super) fn review_plans(&mut self) {
        if !self.ledger.calendar.is_empty() {
            self.alarms.set_by(Alarm::Plans, self.now.elapsed);
        }
    }

    /// Brings the calendar in line with the time and the cluster, and the queues in line with the calendar.
    pub(super) fn follow_plans(&mut self) {
        self.apportion();
        self.note_shortages();
        for id in self.ledger.calendar.forgettable(&self.tree, self.now.wall) {
            self.decide(Entry::Calendar(Change::Removed(id)));
        }
        let (ended, until) = self.entitle_reservations();
        for leaf in &ended {
            self.close_reservation(*leaf);
        }
        if !ended.is_empty() {
            self.reread_tree();
        }
        self.alarms.cancel(Alarm::Plans);
        if !self.ledger.calendar.is_empty() {
            let next_change =
                Duration::from_millis(until.saturating_sub(self.now.wall).try_into().unwrap_or(0));
            self.alarm_in(next_change.clamp(Duration::from_millis(1), RECHECK), Alarm::Plans);
        }
    }

    /// Gives each active reservation its leaf and its share, which decides nothing. Returns the leaves of
    /// those that are no longer active, and when the shares next change.
    pub(super) fn entitle_reservations(&mut self) -> (Vec<QueueId>, Timestamp) {
        let outlooks: BTreeMap<_, _> = self.plans().map(|plan| (plan.queue.id, plan.outlook())).collect();
        let mut is_changed = false;
        for (plan, outlook) in &outlooks {
            for (id, share) in &outlook.shares {
                is_changed |= self.tree.entitle_reservation(*plan, *id, share);
            }
        }
        if is_changed {
            self.reread_tree();
        }
        let has_ended = |leaf: &&Queue| {
            let outlook = leaf.parent.and_then(|plan| outlooks.get(&plan));
            leaf.reservation()
                .is_some_and(|id| outlook.is_none_or(|outlook| !outlook.shares.contains_key(&id)))
        };
        let until = outlooks.values().map(|outlook| outlook.until).min().unwrap_or(Timestamp::MAX);
        (self.tree.iter().filter(has_ended).map(|leaf| leaf.id).collect(), until)
    }

    fn close_reservation(&mut self, leaf: QueueId) {
        let queue = &self.tree[leaf];
        let Some(plan) = queue.parent.map(|plan| &self.tree[plan]) else { return };
        let Some(unreserved) = self.tree.unreserved_leaf(plan).map(|leaf| leaf.id) else { return };
        let eviction = plan.plan_rules().filter(|rules| !rules.move_on_expiry).map(|_| {
            let key = plan.key("reservation-move-on-expiry");
            format!("Application killed because {} has ended, and {key} is false.", queue.name())
        });
        // Even one that is to be killed needs a leaf until it is removed.
        for application in self.roster(leaf).iter().collect::<Vec<_>>() {
            self.transfer(application, unreserved);
            if let Some(why) = eviction.clone() {
                self.notify(Notice::Evicted { application, why });
            }
        }
        self.tree.remove_reservation_leaf(leaf);
    }

    /// Tells of each reservation that has come to be short of room within its plan's enforcement window.
    fn note_shortages(&mut self) {
        let mut short = BTreeSet::new();
        let mut notices = Vec::new();
        for plan in self.plans() {
            let mut found = plan.short_of_room(plan.rules.enforcement_ms);
            for reservation in found.difference(&self.short_of_room).filter_map(|id| plan.calendar.get(*id)) {
                let (reservation, capacity) = (reservation.clone(), plan.capacity.clone());
                notices.push(Notice::ReservationShort { reservation, capacity });
            }
            short.append(&mut found);
        }
        self.short_of_room = short;
        self.plan.notices.extend(notices);
    }

    /// Refuses a tree in which a reservation that has not ended would have no plan.
    pub(super) fn keeping_plans(&self, tree: QueueTree) -> Result<QueueTree, Vec<Problem>> {
        let is_stranded = |reservation: &&Arc<Reservation>| {
            reservation.occurrence(self.now.wall).is_some()
                && tree.get(&reservation.queue).and_then(Queue::plan_rules).is_none()
        };
        match self.ledger.calendar.iter().find(is_stranded).filter(|_| tree.settings().reservations.enabled) {
            None => Ok(tree),
            Some(reservation) => {
                let message = format!(
                    "{} must stay a reservable queue, since it holds {}; delete its reservations or let them end",
                    reservation.queue, reservation.id
                );
                Err(vec![Problem::new(Origin::default(), message)])
            }
        }
    }
}

/// The leaves of reservations are not logged, so those that hold applications are made again from the paths.
pub(super) fn restore_leaves(tree: &mut QueueTree, ledger: &Ledger) {
    for application in ledger.applications.values() {
        if let Some((plan, name)) = application.leaf.path.rsplit_once('.')
            && let Some(plan) = tree.get(plan).filter(|plan| plan.plan_rules().is_some())
            && let Ok(id) = name.parse()
        {
            tree.entitle_reservation(plan.id, id, &Resources::ZERO);
        }
    }
}
