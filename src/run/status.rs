//! What `heddle run` says while a job is under way. No I/O and no clock.

use std::collections::BTreeSet;
use std::time::Duration;

use protocol::records::{ApplicationReport, ApplicationState};

use crate::units;

const REASON_PREFIX: &str = "Waiting: ";
/// Tasks that wait their turn in a job that moves need no explanation.
const STALLED_AFTER: Duration = Duration::from_secs(1);
const MAX_REASONS: usize = 50;

pub(super) struct Status {
    tasks: u32,
    progress: f32,
    last_moved: Duration,
    /// Without their numbers, which change all the time.
    reasons: BTreeSet<String>,
}

impl Status {
    pub(super) fn new(tasks: u32) -> Self {
        Self { tasks, progress: 0.0, last_moved: Duration::ZERO, reasons: BTreeSet::new() }
    }

    /// The reasons for a stall that the user has not been given yet.
    pub(super) fn new_reasons(&mut self, progress: f32, diagnostics: &str, now: Duration) -> Vec<String> {
        if progress != self.progress {
            (self.progress, self.last_moved) = (progress, now);
        }
        let is_stalled = self.is_stalled(now);
        let reasons = diagnostics.lines().filter(|line| is_stalled && line.starts_with(REASON_PREFIX));
        let is_new = |line: &&str| {
            // The limit comes first, and a list of its holders may follow.
            let gist =
                line.split("application_").next().unwrap_or(line).replace(|c: char| c.is_ascii_digit(), "");
            self.reasons.len() < MAX_REASONS && self.reasons.insert(gist)
        };
        reasons.filter(is_new).map(str::to_owned).collect()
    }

    pub(super) fn is_stalled(&self, now: Duration) -> bool {
        now >= self.last_moved + STALLED_AFTER
    }

    pub(super) fn line(&self, report: &ApplicationReport, now: Duration) -> String {
        let (id, time) = (report.id, units::time(now));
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
        let mut said =
            |progress, text: &str, seconds| status.new_reasons(progress, text, Duration::from_secs(seconds));
        assert!(said(0.1, "Waiting: 8 of 8 used", 5).is_empty());
        assert_eq!(said(0.1, "An attempt failed\nWaiting: 8 of 8 used", 6), ["Waiting: 8 of 8 used"]);
        assert!(said(0.1, "Waiting: 7 of 8 used", 7).is_empty());
        assert_eq!(said(0.1, "Waiting: no node", 8), ["Waiting: no node"]);
    }
}
