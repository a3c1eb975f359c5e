//! Advance reservations: what a user asks for, and what the plan promises in return.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{ReservationId, Resources, Timestamp, named_enum};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReservationDefinition {
    pub name: String,
    /// The earliest start.
    pub arrival: Timestamp,
    /// The latest end.
    pub deadline: Timestamp,
    pub interpreter: Interpreter,
    pub stages: Vec<Stage>,
    /// The period in milliseconds, as the client wrote it. `0` means that it happens once.
    pub recurrence: String,
    /// The priority is stored and reported. As in Hadoop, it plays no part in planning.
    pub priority: Option<i32>,
}

named_enum! {
    /// How the stages of a reservation relate to one another.
    Interpreter {
        /// The first stage that fits.
        Any = "R_ANY",
        All = "R_ALL",
        /// Each stage after the one before.
        Order = "R_ORDER",
        /// Each stage straight after the one before.
        OrderNoGap = "R_ORDER_NO_GAP",
    }
}

/// Containers of one size, each needed for the same time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stage {
    pub size: Resources,
    pub containers: i32,
    /// How many must run together. Hadoop calls this the concurrency.
    pub gang: i32,
    pub duration_ms: i64,
}

/// An accepted reservation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reservation {
    pub id: ReservationId,
    /// The full path of the queue whose plan holds it.
    pub queue: String,
    pub user: Arc<str>,
    /// When its present definition was accepted.
    pub accepted: Timestamp,
    pub definition: ReservationDefinition,
    /// The allotments of the first occurrence, in order of time. They never overlap.
    pub allotments: Vec<Allotment>,
}

/// Resources promised from `start` until just before `end`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allotment {
    pub start: Timestamp,
    pub end: Timestamp,
    pub size: Resources,
}

impl ReservationDefinition {
    /// The period in milliseconds, if it recurs.
    pub fn period_ms(&self) -> Option<i64> {
        self.recurrence.trim().parse().ok().filter(|&period| period > 0)
    }
}

impl Reservation {
    /// From the start of the first allotment to the end of the last.
    pub fn first_occurrence(&self) -> Option<std::ops::Range<Timestamp>> {
        Some(self.allotments.first()?.start..self.allotments.last()?.end)
    }

    /// The occurrence that is under way at `now`, or else the next one. `None` once it has ended.
    pub fn occurrence(&self, now: Timestamp) -> Option<std::ops::Range<Timestamp>> {
        let first = self.first_occurrence()?;
        if now < first.end {
            return Some(first);
        }
        let period = self.definition.period_ms()?;
        let shift = (now.checked_sub(first.end)? / period).checked_add(1)?.checked_mul(period)?;
        Some(first.start.checked_add(shift)?..first.end.checked_add(shift)?)
    }

    /// The most of each resource that it holds at any time.
    pub fn peak(&self) -> Resources {
        self.allotments
            .iter()
            .fold(Resources::ZERO, |peak, allotment| peak.zip_with(&allotment.size, i64::max))
    }
}
