//! Works out, for reports, why each waiting application waits.
//!
//! A round explains every application that waited when it began, a bounded number in each pass, and publishes
//! the reasons together at its end.

use std::collections::BTreeMap;
use std::time::Duration;

use model::records::{ApplicationId, Now};
use model::wait::Wait;
use scheduler::Scheduler;

use crate::events::{Output, StatusUpdate, Step};

/// The most applications that one pass explains, so that a long queue holds up no grant.
pub(super) const APPLICATIONS_PER_PASS: usize = 256;
/// The time from the start of one round to the start of the next is at least the sum of these two.
const ROUND_INTERVAL: Duration = Duration::from_millis(100);
const ROUND_INTERVAL_PER_APPLICATION: Duration = Duration::from_millis(1);

pub(super) struct Explanations {
    /// The applications that the present round has yet to explain. It is empty between rounds.
    remaining: Vec<ApplicationId>,
    explained: BTreeMap<ApplicationId, Vec<Wait>>,
    /// Whether a reason may have changed since the latest round began.
    is_stale: bool,
    next_round: Duration,
}

impl Explanations {
    pub(super) fn new() -> Self {
        Self { remaining: Vec::new(), explained: BTreeMap::new(), is_stale: true, next_round: Duration::ZERO }
    }

    pub(super) fn invalidate(&mut self) {
        self.is_stale = true;
    }

    /// Does one pass's share of the present round. It first starts a round if one is due.
    pub(super) fn advance(&mut self, scheduler: &Scheduler, step: &mut Step) {
        if self.remaining.is_empty() {
            self.is_stale = step.now.elapsed < self.next_round;
            if self.is_stale {
                return;
            }
            self.remaining = scheduler.waiting_applications();
            let interval = ROUND_INTERVAL + ROUND_INTERVAL_PER_APPLICATION * self.remaining.len() as u32;
            self.next_round = step.now.elapsed + interval;
        }
        let first = self.remaining.len().saturating_sub(APPLICATIONS_PER_PASS);
        for id in self.remaining.drain(first..) {
            let waits = scheduler.explain(id);
            if !waits.is_empty() {
                self.explained.insert(id, waits);
            }
        }
        if self.remaining.is_empty() {
            step.output(Output::Status(StatusUpdate::Waits(std::mem::take(&mut self.explained))));
            step.output(Output::Status(StatusUpdate::Usage(scheduler.derived_usage())));
        }
    }

    pub(super) fn next_wake(&self, now: Now) -> Option<Duration> {
        if self.remaining.is_empty() { self.is_stale.then_some(self.next_round) } else { Some(now.elapsed) }
    }
}
