//! What a set of reservations holds over time, recurring ones included.
//!
//! A recurring reservation has no end, so only a limited number of its occurrences are listed. After those it counts as
//! holding its peak all the time. That may refuse what would have fitted, but never overbooks.

use std::ops::Range;

use model::records::{Allotment, Reservation, Resources, Timestamp};

use super::LATEST_TIME;
use super::timeline::Timeline;

/// How many allotments of recurring reservations one query may list.
const MAX_EXPANDED: f64 = 100_000.0;

#[derive(Default)]
pub(super) struct Load<'a> {
    once: Vec<&'a Reservation>,
    /// Each recurring reservation, and its period.
    recurring: Vec<(&'a Reservation, i64)>,
    allotments_per_ms: f64,
}

impl<'a> Load<'a> {
    pub(super) fn of(reservations: impl IntoIterator<Item = &'a Reservation>) -> Self {
        reservations.into_iter().fold(Self::default(), Self::with)
    }

    pub(super) fn with(mut self, reservation: &'a Reservation) -> Self {
        match reservation.definition.period_ms() {
            Some(period) => {
                self.recurring.push((reservation, period));
                self.allotments_per_ms += reservation.allotments.len() as f64 / period as f64;
            }
            None => self.once.push(reservation),
        }
        self
    }

    /// The longest span of time for which every occurrence can be listed.
    pub(super) fn detailed_ms(&self) -> i64 {
        (MAX_EXPANDED / self.allotments_per_ms).clamp(1.0, LATEST_TIME as f64) as i64
    }

    pub(super) fn over(&self, span: Range<Timestamp>) -> Timeline {
        let detailed = span.start..span.end.min(span.start + self.detailed_ms());
        let once = self.once.iter().flat_map(|one| allotments_in(one, span.clone()));
        let exact = self.recurring.iter().flat_map(|(one, _)| allotments_in(one, detailed.clone()));
        let rough = self.recurring.iter().filter_map(|(one, _)| {
            let start = one.first_occurrence()?.start.max(detailed.end);
            Some(Allotment { start, end: span.end, size: one.peak() })
        });
        Timeline::sum(once.chain(exact).chain(rough))
    }

    /// A time, not before `from`, by which the load has shown every pattern that it can have against a cycle of
    /// `period`.
    pub(super) fn repeats_after(&self, from: Timestamp, period: i64) -> Timestamp {
        self.steady_from(from) + self.cycle(period)
    }

    /// For each moment of the period that starts at `origin`, the most that is held at that moment of any
    /// period from `from` on.
    pub(super) fn folded(&self, origin: Timestamp, period: i64, from: Timestamp) -> Timeline {
        let cycle = self.cycle(period);
        let steady = self.steady_from(from);
        let once = Timeline::sum(self.once.iter().flat_map(|one| allotments_in(one, from..steady)));
        // Recurring reservations begin but never end, so a cycle after the last has begun is the fullest.
        let recurring = Self { once: Vec::new(), recurring: self.recurring.clone(), ..*self };
        let mut held: Vec<Allotment> = recurring.over(steady..steady + cycle).allotments().collect();
        let peak = held.iter().fold(Resources::ZERO, |peak, one| peak.zip_with(&one.size, i64::max));
        let mut detail_left = MAX_EXPANDED;
        for Allotment { start, end, size } in once.allotments() {
            // For the same reason, the last cycle of a long stretch is its fullest.
            let start = start.max(end - cycle);
            detail_left -= self.allotments_per_ms * (end - start) as f64 + self.recurring.len() as f64;
            if detail_left < 0.0 {
                held.push(Allotment { start, end, size: size.plus(&peak) });
            } else {
                let flat = Timeline::flat(start, end, size);
                held.extend(recurring.over(start..end).zip_with(&flat, i64::saturating_add).allotments());
            }
        }
        Timeline::highest(&held.iter().flat_map(|one| fold(one, origin, period)).collect::<Vec<_>>())
    }

    /// The time by which every one-off reservation has ended and every recurring one has begun.
    fn steady_from(&self, from: Timestamp) -> Timestamp {
        let ends = self.once.iter().filter_map(|one| one.first_occurrence()).map(|span| span.end);
        let starts =
            self.recurring.iter().filter_map(|(one, _)| one.first_occurrence()).map(|span| span.start);
        ends.chain(starts).fold(from, Timestamp::max)
    }

    /// The least common multiple of `period` and the periods of the load.
    fn cycle(&self, period: i64) -> i64 {
        self.recurring.iter().fold(period, |cycle, &(_, period)| {
            let divisor = greatest_common_divisor(cycle, period);
            (cycle / divisor).saturating_mul(period).min(LATEST_TIME)
        })
    }
}

/// What all of a reservation's occurrences hold within `span`, in order of time.
pub(super) fn allotments_in(
    reservation: &Reservation,
    span: Range<Timestamp>,
) -> impl Iterator<Item = Allotment> {
    let Range { start: from, end: to } = span;
    let origin = reservation.first_occurrence().map_or(0, |first| first.start);
    let period = reservation.definition.period_ms();
    let first = reservation.occurrence(from).map(|occurrence| occurrence.start);
    let starts = std::iter::successors(first, move |start| start.checked_add(period?));
    starts.take_while(move |&start| start < to).flat_map(move |start| {
        let shift = start - origin;
        let over = reservation.allotments.partition_point(|one| one.end + shift <= from);
        reservation.allotments[over..].iter().take_while(move |one| one.start + shift < to).map(move |one| {
            Allotment {
                start: (one.start + shift).max(from),
                end: (one.end + shift).min(to),
                size: one.size.clone(),
            }
        })
    })
}

fn greatest_common_divisor(one: i64, other: i64) -> i64 {
    if other == 0 { one } else { greatest_common_divisor(other, one % other) }
}

/// Moves an allotment by whole periods into the period that starts at `origin`. The second result is the part that
/// wraps round.
fn fold(allotment: &Allotment, origin: Timestamp, period: i64) -> [Allotment; 2] {
    let start = origin + (allotment.start - origin).rem_euclid(period);
    let end = start + (allotment.end - allotment.start).min(period);
    let part = |start, end| Allotment { start, end, size: allotment.size.clone() };
    [part(start, end.min(origin + period)), part(origin, end - period)]
}
