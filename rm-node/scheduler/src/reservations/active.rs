//! What the passing of time does to a plan: which reservations are active, short of room, or forgotten.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use model::records::{Allotment, Reservation, ReservationId, Resources, Timestamp};

use super::calendar::{MAX_WEIGHT, weight};
use super::load::{Load, allotments_in};
use super::{Calendar, HORIZON, PlanView};
use crate::queues::QueueTree;
use crate::resources::{Sign, left};

/// A plan's active reservations.
#[derive(Debug, PartialEq)]
pub(crate) struct Outlook {
    /// What each is guaranteed. Between two stages that is nothing. If the plan is short of room, the older
    /// reservations come first.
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
        let (mut early, mut held) = (Vec::new(), Resources::ZERO);
        for reservation in self.oldest_first() {
            let Some(occurrence) = reservation.occurrence(now) else { continue };
            let Some(next) = allotments_in(reservation, now..occurrence.end).next() else { continue };
            let (share, until) = if next.start == now {
                let share = self.what_fits(&next.size, &held);
                held += &share;
                (Some(share), next.end)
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
        for (id, wanted) in early {
            let share = if self.holds(&held.plus(&wanted)) { wanted } else { Resources::ZERO };
            held += &share;
            outlook.shares.insert(id, share);
        }
        outlook
    }

    /// The part of `wanted` for which the plan has room beside `held`.
    fn what_fits(&self, wanted: &Resources, held: &Resources) -> Resources {
        let missing = left(&self.counted(wanted), &left(self.capacity, held));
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
        // Those that hold something at the moment, and have had room so far.
        let mut served = BTreeSet::new();
        let mut short = BTreeSet::new();
        for moment in changes.chunk_by(|a, b| a.0 == b.0) {
            for (_, index, sign, size) in moment {
                held.add(*index, *sign, size);
                if !short.contains(&reservations[*index].id) {
                    sign.list(&mut served, *index);
                }
            }
            while let Some(&newest) = served.last().filter(|newest| !self.holds(&held.up_to(**newest))) {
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
        while let Some(sum) = self.0.get_mut(index) {
            sign.add(sum, size);
            index |= index + 1;
        }
    }

    /// The sum from 0 to `last`, both included.
    fn up_to(&self, last: usize) -> Resources {
        let indexes = std::iter::successors(Some(last), |index| (index & (index + 1)).checked_sub(1));
        indexes.fold(Resources::ZERO, |sum, index| sum.plus(&self.0[index]))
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
