//! Reservations as text and as JSON.

use std::collections::BTreeSet;

use model::records::{Reservation, ReservationId, Stage, Timestamp};
use model::text::shown;
use serde_json::{Value, json};

use crate::output::{self, Table};
use crate::units;

fn state(reservation: &Reservation, now: Timestamp) -> &'static str {
    match reservation.occurrence(now) {
        Some(occurrence) if occurrence.start <= now => "ACTIVE",
        Some(_) => "PLANNED",
        None => "ENDED",
    }
}

fn state_text(reservation: &Reservation, is_short: bool, now: Timestamp) -> String {
    format!("{}{}", state(reservation, now), if is_short { " (short of room)" } else { "" })
}

/// The start and end of the present or next occurrence, or of the only one if the reservation has ended.
fn times(reservation: &Reservation, now: Timestamp) -> (Timestamp, Timestamp) {
    let occurrence =
        reservation.occurrence(now).or_else(|| reservation.first_occurrence()).unwrap_or_default();
    (occurrence.start, occurrence.end)
}

fn period(reservation: &Reservation) -> String {
    reservation.definition.period_ms().map(|period| units::time_between(0, period)).unwrap_or_default()
}

pub(super) fn json(reservation: &Reservation, is_short: bool, now: Timestamp) -> Value {
    let definition = &reservation.definition;
    let (start, end) = times(reservation, now);
    json!({
        "id": reservation.id,
        "name": definition.name,
        "state": state(reservation, now),
        "short_of_room": is_short,
        "queue": reservation.queue,
        "user": reservation.user,
        "accepted": reservation.accepted,
        "start": start,
        "end": end,
        "peak": reservation.peak(),
        "arrival": definition.arrival,
        "deadline": definition.deadline,
        "period_ms": definition.period_ms(),
        "interpreter": definition.interpreter,
        "stages": definition.stages,
        "allotments": reservation.allotments,
    })
}

pub(super) fn table(
    reservations: &[Reservation],
    short: &BTreeSet<ReservationId>,
    now: Timestamp,
) -> Table<9> {
    let mut table =
        Table::new(["RESERVATION", "STATE", "QUEUE", "USER", "START", "LASTS", "EVERY", "PEAK", "NAME"]);
    for one @ Reservation { id, queue, user, definition, .. } in reservations {
        let (start, end) = times(one, now);
        let peak = units::resources(&one.peak());
        let lasts = units::time_between(start, end);
        let start = units::date(start);
        let state = state_text(one, short.contains(id), now);
        table.row([id, &state, queue, user, &start, &lasts, &period(one), &peak, &definition.name]);
    }
    table
}

pub(super) fn details(reservation: &Reservation, is_short: bool, now: Timestamp) -> String {
    let definition = &reservation.definition;
    let stage = |Stage { size, containers, gang, duration_ms }: &Stage| {
        let size = units::resources(size);
        let duration = units::time_between(0, *duration_ms);
        format!("{containers} x ({size}) for {duration}, in gangs of {gang}")
    };
    let fields = output::fields(&[
        ("Reservation", &reservation.id),
        ("Name", &definition.name),
        ("State", &state_text(reservation, is_short, now)),
        ("Queue", &reservation.queue),
        ("User", &reservation.user),
        ("Accepted", &units::date(reservation.accepted)),
        ("Arrival", &units::date(definition.arrival)),
        ("Deadline", &units::date(definition.deadline)),
        ("Every", &period(reservation)),
        ("Interpreter", &definition.interpreter),
        ("Stages", &definition.stages.iter().map(stage).collect::<Vec<_>>().join("\n")),
    ]);
    let mut allotments = Table::new(["FROM", "UNTIL", "HOLDS"]);
    for one in &reservation.allotments {
        allotments.row([&units::date(one.start), &units::date(one.end), &units::resources(&one.size)]);
    }
    format!("{fields}\n\n{allotments}")
}

pub(super) fn shortage(reservation: &Reservation, now: Timestamp) -> String {
    format!(
        "{} of {} stays booked, but is short of room while these nodes are out. It needs {} from {}.",
        reservation.id,
        shown(&reservation.user),
        units::resources(&reservation.peak()),
        units::date(times(reservation, now).0),
    )
}

pub(super) fn summary(reservation: &Reservation, now: Timestamp) -> String {
    let (start, end) = times(reservation, now);
    let period = period(reservation);
    format!(
        "Reserved {}{} in {} from {} until {}{}.",
        if reservation.allotments.len() > 1 { "up to " } else { "" },
        units::resources(&reservation.peak()),
        reservation.queue,
        units::date(start),
        units::date(end),
        if period.is_empty() { period } else { format!(", and again every {period}") },
    )
}
