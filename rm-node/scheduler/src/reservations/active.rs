//! Works out which of a plan's reservations are active at a given time, short of room, or old enough to forget.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use model::records::{Allotment, Reservation, ReservationId, Resources, Timestamp};

use super::calendar::{MAX_ENTRIES, entries};
use super::load::{Load, allotments_in};
use super::{Calendar, LATEST_TIME, PlanView};
use crate::queues::QueueTree;
use crate::resources::{Sign, remaining, sum};

/// A plan's active reservations.
#[derive(Debug, PartialEq)]
pub(crate) struct ActiveReservations {
    /// Each reservation's guarantee, which is zero between two stages. If the plan is short of room, the older
    /// reservations are served first.
    pub shares: BTreeMap<ReservationId, Resources>,
    /// The time at which `shares` next changes.
    pub until: Timestamp,
}

impl PlanView<'_> {
    /// Arrivals are rounded up to a step. So that a client can use what it has just reserved, a reservation that starts
    /// within one step counts as active. It gets its share early too, unless another reservation still holds the room.
    pub(crate) fn active(&self) -> ActiveReservations {
        let now = self.now;
        let step = self.step_ms();
        let mut active = ActiveReservations { shares: BTreeMap::new(), until: LATEST_TIME };
        let mut early = Vec::new();
        let mut held = Resources::ZERO;
        for reservation in self.oldest_first() {
            let Some(occurrence) = reservation.occurrence(now) else { continue };
            let Some(next) = allotments_in(reservation, now..occurrence.end).next() else { continue };
            let until = if next.start == now {
                let share = self.what_fits(&next.size, &held);
                held += &share;
                active.shares.insert(reservation.id, share);
                next.end
            } else if occurrence.start <= now {
                active.shares.insert(reservation.id, Resources::ZERO);
                next.start
            } else if occurrence.start - step <= now {
                early.push((reservation.id, next.size));
                next.start
            } else {
                occurrence.start - step
            };
            active.until = active.until.min(until);
        }
        for (id, wanted) in early {
            let share = if self.has_capacity_for(&held.plus(&wanted)) { wanted } else { Resources::ZERO };
            held += &share;
            active.shares.insert(id, share);
        }
        active
    }

    /// The part of `wanted` for which the plan has room beside `held`.
    fn what_fits(&self, wanted: &Resources, held: &Resources) -> Resources {
        let missing = remaining(&self.counted(wanted), &remaining(self.capacity, held));
        wanted.minus(&missing)
    }

    fn oldest_first(&self) -> Vec<&Reservation> {
        let mut all: Vec<&Reservation> = self.calendar.in_queue(&self.queue.path).map(|one| &**one).collect();
        all.sort_by_key(|one| (one.accepted, one.id));
        all
    }

    /// The reservations that, at some moment of the next `ahead_ms`, do not fit beside the older ones.
    pub(crate) fn short_of_room(&self, ahead_ms: i64) -> BTreeSet<ReservationId> {
        let reservations = self.oldest_first();
        let load = Load::of(reservations.iter().copied());
        let end =
            self.now.saturating_add(ahead_ms.min(load.detailed_ms())).min(load.repeats_after(self.now, 1));
        let mut changes = Vec::new();
        for (index, reservation) in reservations.iter().enumerate() {
            for Allotment { start, end, size } in allotments_in(reservation, self.now..end) {
                changes.extend([(start, index, Sign::Plus, size.clone()), (end, index, Sign::Minus, size)]);
            }
        }
        changes.sort_by_key(|(time, ..)| *time);
        let mut held = PrefixSums::new(reservations.len());
        // The reservations that hold something at the current moment, and have had room so far.
        let mut served = BTreeSet::new();
        let mut short = BTreeSet::new();
        for moment in changes.chunk_by(|a, b| a.0 == b.0) {
            for (_, index, sign, size) in moment {
                held.add(*index, *sign, size);
                if !short.contains(&reservations[*index].id) {
                    sign.update_set(&mut served, *index);
                }
            }
            while let Some(&newest) =
                served.last().filter(|newest| !self.has_capacity_for(&held.up_to(**newest)))
            {
                served.remove(&newest);
                short.insert(reservations[newest].id);
            }
        }
        short
    }
}

/// A Fenwick tree. It keeps a plan with thousands of reservations quick to check.
struct PrefixSums(Vec<Resources>);

impl PrefixSums {
    fn new(length: usize) -> Self {
        Self(vec![Resources::ZERO; length])
    }

    fn add(&mut self, mut index: usize, sign: Sign, size: &Resources) {
        while let Some(entry) = self.0.get_mut(index) {
            sign.add(entry, size);
            index |= index + 1;
        }
    }

    /// The sum from 0 to `last`, both included.
    fn up_to(&self, last: usize) -> Resources {
        let indexes = std::iter::successors(Some(last), |index| (index & (index + 1)).checked_sub(1));
        sum(indexes.map(|index| &self.0[index]))
    }
}

impl Calendar {
    /// The ended reservations that are older than their plan's window or past the bound on history, and any
    /// whose plan has gone.
    pub(crate) fn forgettable(&self, tree: &QueueTree, now: Timestamp) -> Vec<ReservationId> {
        let mut forgettable = Vec::new();
        let mut history = Vec::new();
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
            kept += entries(reservation);
            if kept > MAX_ENTRIES {
                forgettable.push(reservation.id);
            }
        }
        forgettable
    }
}
