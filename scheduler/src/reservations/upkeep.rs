//! What the passing of time does to a plan: which reservations are active, no longer fit, or are forgotten.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use protocol::records::{Reservation, ReservationId, Resources, Timestamp};

use super::calendar::{MAX_WEIGHT, weight};
use super::load::{Load, allotments_in};
use super::{Calendar, HORIZON, PlanView};
use crate::queues::QueueTree;

/// A plan's active reservations.
#[derive(Debug, PartialEq)]
pub(crate) struct Outlook {
    /// What each is guaranteed. Between two stages that is nothing.
    pub shares: BTreeMap<ReservationId, Resources>,
    /// When that next changes by itself.
    pub until: Timestamp,
}

impl PlanView<'_> {
    /// Arrivals are rounded up to a step, so one that starts within a step counts as active: a client can use
    /// what it has just reserved. It gets its share early too, unless another still holds the room.
    pub(crate) fn outlook(&self) -> Outlook {
        let (now, step) = (self.now, self.step_ms());
        let mut outlook = Outlook { shares: BTreeMap::new(), until: HORIZON };
        let mut early = Vec::new();
        for reservation in self.calendar.in_queue(&self.queue.path) {
            let Some(occurrence) = reservation.occurrence(now) else { continue };
            let Some(next) = allotments_in(reservation, now..occurrence.end).next() else { continue };
            let (share, until) = if next.start == now {
                (Some(next.size), next.end)
            } else if occurrence.start <= now {
                (Some(Resources::ZERO), next.start)
            } else if occurrence.start - step <= now {
                early.push((reservation.id, next.size));
                (None, next.start)
            } else {
                (None, occurrence.start - step)
            };
            outlook.shares.extend(share.map(|share| (reservation.id, share)));
            outlook.until = outlook.until.min(until);
        }
        let mut held = outlook.shares.values().fold(Resources::ZERO, |sum, share| sum.plus(share));
        for (id, wanted) in early {
            let share = if self.holds(&held.plus(&wanted)) { wanted } else { Resources::ZERO };
            held += &share;
            outlook.shares.insert(id, share);
        }
        outlook
    }

    /// The reservations to drop so that the plan fits over its enforcement window: at each moment at which it
    /// does not, the most recently accepted of those that hold something then.
    pub(crate) fn overbooked(&self) -> BTreeSet<ReservationId> {
        let mut oldest_first: Vec<&Reservation> =
            self.calendar.in_queue(&self.queue.path).map(|one| &**one).collect();
        oldest_first.sort_by_key(|one| (one.accepted, one.id));
        let ahead = self.rules.enforcement_ms.min(Load::of(oldest_first.iter().copied()).detailed_ms());
        let mut changes = Vec::new();
        for (age, reservation) in oldest_first.iter().enumerate() {
            for allotment in allotments_in(reservation, self.now..self.now + ahead) {
                changes
                    .extend([(allotment.start, age, allotment.size), (allotment.end, age, Resources::ZERO)]);
            }
        }
        changes.sort_by_key(|(time, ..)| *time);
        let (mut holders, mut held, mut dropped) = (BTreeMap::new(), Resources::ZERO, BTreeSet::new());
        for moment in changes.chunk_by(|a, b| a.0 == b.0) {
            for (_, age, size) in
                moment.iter().filter(|(_, age, _)| !dropped.contains(&oldest_first[*age].id))
            {
                let before = if size.is_zero() { holders.remove(age) } else { holders.insert(*age, size) };
                held = held.plus(size).minus(before.unwrap_or(&Resources::ZERO));
            }
            while !self.holds(&held)
                && let Some((age, size)) = holders.pop_last()
            {
                held -= size;
                dropped.insert(oldest_first[age].id);
            }
        }
        dropped
    }
}

impl Calendar {
    /// The ended reservations that are older than their plan's window or past the bound on history, and any
    /// whose plan has gone.
    pub(crate) fn forgettable(&self, tree: &QueueTree, now: Timestamp) -> Vec<ReservationId> {
        let (mut forgettable, mut history) = (Vec::new(), Vec::new());
        for reservation in self.iter() {
            let rules = tree.get(&reservation.queue).and_then(|queue| queue.plan_rules());
            let end = reservation.first_occurrence().map_or(0, |first| first.end);
            match rules {
                Some(_) if reservation.occurrence(now).is_some() => {}
                Some(rules) if now < end + rules.window_ms => history.push((end, reservation)),
                _ => forgettable.push(reservation.id),
            }
        }
        history.sort_by_key(|(end, _)| Reverse(*end));
        let mut kept = 0;
        for (_, reservation) in history {
            kept += weight(reservation);
            forgettable.extend((kept > MAX_WEIGHT).then_some(reservation.id));
        }
        forgettable
    }
}
