//! What a set of reservations holds over time, recurring ones included.
//!
//! A recurring reservation has no end, so only so many occurrences are spelt out. Past those it counts as
//! holding its peak all the time. That may refuse what would have fitted, but never overbooks.

use std::ops::Range;

use model::records::{Allotment, Reservation, Resources, Timestamp};

use super::HORIZON;
use super::timeline::Timeline;

/// How many allotments of recurring reservations one question may spell out.
const DETAIL: f64 = 100_000.0;

#[derive(Default)]
pub(super) struct Load<'a> {
    once: Vec<&'a Reservation>,
    /// With their periods.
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

    /// How long a time can be spelt out in full.
    pub(super) fn detailed_ms(&self) -> i64 {
        (DETAIL / self.allotments_per_ms).clamp(1.0, HORIZON as f64) as i64
    }

    pub(super) fn over(&self, span: Range<Timestamp>) -> Timeline {
        let detailed = span.start..span.end.min(span.start + self.detailed_ms());
        let once = self.once.iter().flat_map(|one| allotments_in(one, span.clone()));
        let spelt_out = self.recurring.iter().flat_map(|(one, _)| allotments_in(one, detailed.clone()));
        let rough = self.recurring.iter().filter_map(|(one, _)| {
            let start = one.first_occurrence()?.start.max(detailed.end);
            Some(Allotment { start, end: span.end, size: one.peak() })
        });
        Timeline::sum(once.chain(spelt_out).chain(rough))
    }

    /// From `from` on, a time after which nothing new happens, for someone who looks every `period`.
    pub(super) fn repeats_after(&self, from: Timestamp, period: i64) -> Timestamp {
        self.settles(from) + self.cycle(period)
    }

    /// For each moment of the period that starts at `origin`, the most that is held at that moment of any
    /// period from `from` on.
    pub(super) fn folded(&self, origin: Timestamp, period: i64, from: Timestamp) -> Timeline {
        let (cycle, settled) = (self.cycle(period), self.settles(from));
        let once = Timeline::sum(self.once.iter().flat_map(|one| allotments_in(one, from..settled)));
        // Recurring reservations only ever join, so the steady cycle has the most of them.
        let recurring = Self { once: Vec::new(), recurring: self.recurring.clone(), ..*self };
        let mut held: Vec<Allotment> = recurring.over(settled..settled + cycle).allotments().collect();
        let peak = held.iter().fold(Resources::ZERO, |peak, one| peak.zip_with(&one.size, i64::max));
        let mut detail_left = DETAIL;
        for Allotment { start, end, size } in once.allotments() {
            // Likewise, the last cycle of a long stretch is its fullest.
            let start = start.max(end - cycle);
            detail_left -= self.allotments_per_ms * (end - start) as f64 + self.recurring.len() as f64;
            if detail_left < 0.0 {
                held.push(Allotment { start, end, size: size.plus(&peak) });
            } else {
                let both = recurring
                    .over(start..end)
                    .zip_with(&Timeline::flat(start, end, size), i64::saturating_add);
                held.extend(both.allotments());
            }
        }
        Timeline::highest(&held.iter().flat_map(|one| fold(one, origin, period)).collect::<Vec<_>>())
    }

    /// When every single reservation has ended and every recurring one has begun.
    fn settles(&self, from: Timestamp) -> Timestamp {
        let ends = self.once.iter().filter_map(|one| one.first_occurrence()).map(|span| span.end);
        let starts =
            self.recurring.iter().filter_map(|(one, _)| one.first_occurrence()).map(|span| span.start);
        ends.chain(starts).fold(from, Timestamp::max)
    }

    /// The least common multiple of `period` and the periods of the load.
    fn cycle(&self, period: i64) -> i64 {
        self.recurring.iter().fold(period, |cycle, &(_, period)| {
            let (mut divisor, mut rest) = (cycle, period);
            while rest != 0 {
                (divisor, rest) = (rest, divisor % rest);
            }
            (cycle / divisor).saturating_mul(period).min(HORIZON)
        })
    }
}

/// What all of a reservation's occurrences hold within `span`, in order of time.
pub(super) fn allotments_in(
    reservation: &Reservation,
    span: Range<Timestamp>,
) -> impl Iterator<Item = Allotment> {
    let (from, to) = (span.start, span.end);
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

/// Moves an allotment by whole periods into the period that starts at `origin`. It may wrap round.
fn fold(allotment: &Allotment, origin: Timestamp, period: i64) -> [Allotment; 2] {
    let start = origin + (allotment.start - origin).rem_euclid(period);
    let end = start + (allotment.end - allotment.start).min(period);
    [(start, end.min(origin + period)), (origin, end - period)].map(|(start, end)| Allotment {
        start,
        end,
        size: allotment.size.clone(),
    })
}
