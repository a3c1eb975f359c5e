//! Each reservable queue's plan over time.

use std::collections::BTreeMap;
use std::ops::Range;

use minijinja::{Value, context};
use model::records::{QueueReport, Reservation, Resources, Timestamp};

use crate::chart::{Axis, Chart, Measure, Series};
use crate::templates::value;
use crate::timeline::Bar;
use crate::{Frame, PAGE_ROWS, Span, View};

/// A plan is sampled at this many times, so that the work does not grow with how often a reservation recurs.
const READINGS: i64 = 360;

pub struct ReservationsPage {
    /// If this is `None`, the page uses the shortest span that shows each reservation's next occurrence.
    pub span: Option<Span>,
    pub reservations: Vec<Reservation>,
    pub queues: Vec<QueueReport>,
}

impl View for ReservationsPage {
    const TEMPLATE: &str = "reservations.html";

    fn context(&self, Frame { now, .. }: &Frame) -> Value {
        let mut coming: Vec<_> =
            self.reservations.iter().filter_map(|it| Some((it.occurrence(*now)?, it))).collect();
        coming.sort_by_key(|(next, reservation)| (next.start, reservation.id));
        let horizon = coming.iter().map(|(next, _)| next.end - now).max().unwrap_or(0);
        let fitting = [Span::Quarter, Span::Hour, Span::Day].into_iter().find(|span| span.ms() >= horizon);
        let span = self.span.or(fitting).unwrap_or(Span::Week);
        let mut plans = BTreeMap::<_, Vec<_>>::new();
        for (next, reservation) in coming {
            plans.entry(&reservation.queue).or_default().push((next, reservation));
        }
        let axis = *now..now + span.ms();
        let plans = plans.into_iter().map(|(queue, coming)| self.plan(queue, &coming, &axis));
        context! { span => value(span), plans => Value::from_iter(plans), axis => value(Axis::over(&axis)) }
    }
}

impl ReservationsPage {
    fn plan(
        &self,
        queue: &str,
        coming: &[(Range<Timestamp>, &Reservation)],
        axis: &Range<Timestamp>,
    ) -> Value {
        let report = self.queues.iter().find(|report| report.info.path == queue);
        let room = report.and_then(|it| it.info.partitions.get("")).map(|share| &share.guaranteed);
        let step = (axis.end - axis.start) / READINGS;
        let moments = Vec::from_iter((0..READINGS).map(|index| axis.start + index * step));
        let total = |at: &Timestamp| {
            let held = coming.iter().filter_map(|(_, it)| held_at(it, *at));
            held.fold(Resources::ZERO, |sum, size| sum.plus(size))
        };
        let totals = Vec::from_iter(moments.iter().map(total));
        let chart = |measure, read: fn(&Resources) -> i64| {
            let limit = room.iter().flat_map(|room| [(axis.start, read(room)), (axis.end, read(room))]);
            let levels =
                moments.iter().zip(&totals).flat_map(|(at, all)| [(*at, read(all)), (at + step, read(all))]);
            let series = [
                Series { tone: "limit", is_filled: false, points: limit.collect() },
                Series { tone: "granted", is_filled: true, points: levels.collect() },
            ];
            value(Chart::new(axis.clone(), measure, &series))
        };
        let row = |(next, reservation): &(Range<Timestamp>, &Reservation)| {
            let mut occurrences = Vec::from_iter(moments.iter().filter_map(|at| reservation.occurrence(*at)));
            occurrences.dedup();
            let shown = occurrences.iter().filter(|it| it.start < axis.end);
            context! {
                id => reservation.id.to_string(),
                name => reservation.definition.name.as_str(),
                user => &*reservation.user,
                start => next.start,
                end => next.end,
                period_ms => reservation.definition.period_ms(),
                peak => value(reservation.peak()),
                bars => value(Vec::from_iter(shown.map(|it| Bar::new(axis, it.start, it.end, false)))),
            }
        };
        context! {
            queue => queue,
            room => value(room),
            memory => chart(Measure::Memory, |size| size.memory_mb),
            vcores => chart(Measure::Count, |size| size.vcores),
            total => coming.len(),
            rows => Value::from_iter(coming.iter().take(PAGE_ROWS).map(row)),
        }
    }
}

pub(crate) fn held_at(reservation: &Reservation, at: Timestamp) -> Option<&Resources> {
    let in_first = at - (reservation.occurrence(at)?.start - reservation.first_occurrence()?.start);
    reservation.allotments.iter().find(|it| (it.start..it.end).contains(&in_first)).map(|it| &it.size)
}
