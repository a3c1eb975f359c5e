//! What `heddle run` prints while a job is running. This file does no I/O and reads no clock.

use std::time::Duration;

use model::records::{ApplicationReport, ApplicationState};
use model::wait::{Limit, Wait};

use crate::units;

/// Waiting tasks are explained only once the job has made no progress for this long.
const STALLED_AFTER: Duration = Duration::from_secs(1);
const ASKING_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Status {
    tasks: u32,
    progress: f32,
    last_moved: Duration,
    next_asking: Duration,
    /// The limits that the user has been told about. The flag is true if the limit held back the master.
    told: Vec<(Limit, bool)>,
    /// The start conditions in the last report, a line for each.
    conditions: String,
}

/// Whether the job waits for its dependencies or its start time, which its diagnostics then name.
pub(super) fn is_waiting_to_start(report: &ApplicationReport) -> bool {
    report.state == ApplicationState::Accepted && report.attempt.number < 1
}

impl Status {
    pub(super) fn new(tasks: u32) -> Self {
        Self { tasks, ..Self::default() }
    }

    /// Whether the job has stalled, and it is time to ask the cluster why.
    pub(super) fn should_ask_why(&mut self, progress: f32, may_wait: bool, now: Duration) -> bool {
        if progress != self.progress {
            self.progress = progress;
            self.last_moved = now;
        }
        let is_due = may_wait && now >= self.next_asking.max(self.last_moved + STALLED_AFTER);
        if is_due {
            self.next_asking = now + ASKING_INTERVAL;
        }
        is_due
    }

    /// The start conditions that the user has not been told of yet.
    pub(super) fn new_conditions(&mut self, report: &ApplicationReport) -> Vec<String> {
        if !is_waiting_to_start(report) {
            return Vec::new();
        }
        let earlier = std::mem::replace(&mut self.conditions, report.diagnostics.clone());
        self.conditions.lines().filter(|line| !earlier.contains(line)).map(str::to_owned).collect()
    }

    /// The reasons that the user has not been given yet.
    pub(super) fn new_reasons(&mut self, waits: &[Wait]) -> Vec<String> {
        let mut reasons = Vec::new();
        for wait in waits {
            if self.mark_told(wait.limit, wait.is_master) {
                reasons.push(format!("Waiting: {wait}"));
            }
        }
        reasons
    }

    /// Returns false if the user has already been told about this limit.
    fn mark_told(&mut self, limit: Limit, is_master: bool) -> bool {
        let is_new = !self.told.contains(&(limit, is_master));
        if is_new {
            self.told.push((limit, is_master));
        }
        is_new
    }

    pub(super) fn line(&self, report: &ApplicationReport, now: Duration) -> String {
        let id = report.id;
        let time = units::time(now);
        if is_waiting_to_start(report) {
            return format!("waiting, {time}  {id}");
        }
        if report.state != ApplicationState::Running {
            return format!("starting, {time}  {id}");
        }
        let ended = (f64::from(report.progress) * f64::from(self.tasks)).round() as u32;
        // One container is the AM's.
        let running = u32::try_from(report.usage.used_containers.saturating_sub(1)).unwrap_or(0);
        let waiting = self.tasks.saturating_sub(ended).saturating_sub(running);
        format!("{ended}/{} done, {running} running, {waiting} waiting, {time}  {id}", self.tasks)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reason_is_given_once_and_only_when_the_job_stalls() {
        let mut status = Status::new(10);
        let mut asks = |progress, may_wait, millis| {
            status.should_ask_why(progress, may_wait, Duration::from_millis(millis))
        };
        assert!(!asks(0.1, true, 5000), "it has just moved");
        assert!(!asks(0.1, false, 6000), "nothing waits");
        assert!(asks(0.1, true, 6000));
        assert!(!asks(0.1, true, 6500), "it has just asked");
        assert!(asks(0.1, true, 7000));
        let reasons =
            [(Limit::NoRoom, false), (Limit::NoRoom, false), (Limit::NoRoom, true), (Limit::NoNodes, false)];
        assert_eq!(
            reasons.map(|(limit, is_master)| status.mark_told(limit, is_master)),
            [true, false, true, true]
        );
    }
}
