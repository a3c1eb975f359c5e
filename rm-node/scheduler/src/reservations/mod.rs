//! Advance reservations: promises of a reservable queue's capacity at a later time.
//!
//! The [`Calendar`] is the replicated record. [`ReservationCalls`] reads it to answer a call, and returns the
//! [`CalendarChange`] to log. What each queue is guaranteed at a moment follows from the calendar and the time, so it
//! is not logged. As in YARN, a reservable queue together with its reservations is called a plan.

mod active;
mod booking;
mod calendar;
mod calls;
mod load;
mod placing;
mod request;
#[cfg(test)]
mod tests;
mod timeline;

pub(crate) use active::ActiveReservations;
pub(crate) use calendar::{Calendar, CalendarChange};
pub(crate) use calls::ReservationCalls;
use model::records::{Resources, Timestamp};

use crate::queues::{Calculator, PlanRules, Queue, Settings};

/// The end of the year 9999. Later times count as this one, so that sums of times cannot overflow.
const LATEST_TIME: Timestamp = 253_402_300_800_000;

/// One reservable queue at one moment.
#[derive(Clone, Copy)]
pub(crate) struct PlanView<'a> {
    pub queue: &'a Queue,
    pub rules: &'a PlanRules,
    pub settings: &'a Settings,
    /// The queue's guarantee in the default partition.
    pub capacity: &'a Resources,
    pub calendar: &'a Calendar,
    pub now: Timestamp,
}

impl PlanView<'_> {
    /// The part of `size` that the cluster's calculator looks at.
    fn counted(&self, size: &Resources) -> Resources {
        match self.settings.calculator {
            Calculator::Memory => Resources::new(size.memory_mb, 0),
            Calculator::Dominant => size.clone(),
        }
    }

    fn has_capacity_for(&self, size: &Resources) -> bool {
        self.counted(size).fits_in(self.capacity)
    }

    fn step_ms(&self) -> i64 {
        self.settings.reservations.step_ms
    }
}

fn round_down(amount: i64, step: i64) -> i64 {
    amount.div_euclid(step) * step
}

fn round_up(amount: i64, step: i64) -> i64 {
    round_down(amount.saturating_add(step - 1), step)
}
