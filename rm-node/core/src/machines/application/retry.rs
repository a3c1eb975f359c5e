//! Whether a failed attempt is followed by another.

use model::records::{StepKind, Timestamp};

use super::Application;
use crate::events::{AttemptFailure, Message, SchedulerEvent, Step};
use crate::records::{ApplicationChange, ApplicationPhase};

/// If an AM has failed on more hosts than this, the hosts are not the cause.
const MAX_AVOIDED_HOSTS: usize = 1000;

impl AttemptFailure {
    /// Whether the failure counts against the application's limit on attempts.
    fn counts(&self) -> bool {
        !self.exit.as_ref().is_some_and(|(exit, _)| exit.is_blameless())
    }

    /// The AM's host, unless the exit status shows that the AM itself or the cluster caused the failure.
    fn suspect_host(&self) -> Option<&str> {
        self.exit.as_ref().filter(|(exit, _)| !matches!(exit.0, 0 | -107..=-100)).map(|(_, host)| &**host)
    }
}

impl Application {
    pub(super) fn attempt_failed(&mut self, failure: &AttemptFailure, step: &mut Step) {
        if failure.counts() {
            self.decide(ApplicationChange::FailureCounted(step.now.wall), step);
        }
        let charge = if failure.counts() { "" } else { "Not counted against its attempts. " };
        self.note(StepKind::AttemptFailed, &format!("{charge}{}", failure.diagnostics), step);
        let Some(failed) = self.record.attempt.filter(|_| self.may_retry(step.now.wall)) else {
            return self.end(ApplicationPhase::Failed, &self.failure_text(failure), step);
        };
        let avoided = &self.record.avoided_hosts;
        if let Some(host) = failure.suspect_host()
            && avoided.len() < MAX_AVOIDED_HOSTS
            && !avoided.iter().any(|known| known == host)
        {
            self.decide(ApplicationChange::HostAvoided(host.to_owned()), step);
        }
        let keep_running = self.record.accepted.submission.keep_containers;
        step.send(Message::Scheduler(SchedulerEvent::EndAttempt { id: failed, keep_running }));
        self.start_attempt(step);
    }

    fn may_retry(&self, now: Timestamp) -> bool {
        let accepted = &self.record.accepted;
        let window = accepted.submission.failure_validity_ms;
        let counted =
            self.record.failures.iter().filter(|at| window <= 0 || now.saturating_sub(**at) <= window);
        !accepted.submission.unmanaged
            && accepted.max_attempts > 1
            && counted.count() < accepted.max_attempts as usize
    }

    fn failure_text(&self, AttemptFailure { diagnostics, .. }: &AttemptFailure) -> String {
        let id = self.id();
        let accepted = &self.record.accepted;
        let summary = match (accepted.submission.unmanaged, accepted.submission.failure_validity_ms) {
            (true, _) => format!("Unmanaged application {id} failed"),
            (false, ..=0) => format!("Application {id} failed {} times", accepted.max_attempts),
            (false, window) => {
                format!("Application {id} failed {} times within {window} ms", accepted.max_attempts)
            }
        };
        format!("{summary} due to {diagnostics}. Failing the application.")
    }
}
