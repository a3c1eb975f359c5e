//! Whether a failed attempt is followed by another.

use std::sync::Arc;

use model::records::{ExitStatus, Happening, Timestamp};

use super::{Application, Change, Phase};
use crate::machine::{Message, Step};
use crate::scheduling;

/// More hosts than this say that the fault is not the hosts'.
const MAX_AVOIDED_HOSTS: usize = 1000;

/// Why an attempt failed.
#[derive(Clone, Debug, Default)]
pub(crate) struct Failure {
    pub(crate) diagnostics: Arc<str>,
    /// How and on which host the AM's container ended, if that was the cause.
    pub(crate) exit: Option<(ExitStatus, model::records::HostName)>,
}

impl Failure {
    fn counts(&self) -> bool {
        !self.exit.as_ref().is_some_and(|(exit, _)| exit.is_blameless())
    }

    /// The host, unless the exit status shows that the AM or the cluster was the cause.
    fn suspect_host(&self) -> Option<&str> {
        self.exit.as_ref().filter(|(exit, _)| !matches!(exit.0, 0 | -107..=-100)).map(|(_, host)| &**host)
    }
}

impl Application {
    pub(super) fn attempt_failed(&mut self, failure: &Failure, step: &mut Step) {
        if failure.counts() {
            self.decide(Change::FailureCounted(step.now.wall), step);
        }
        let charge = if failure.counts() { "" } else { "Not counted against its attempts. " };
        self.note(Happening::AttemptFailed, &format!("{charge}{}", failure.diagnostics), step);
        let Some(failed) = self.record.attempt.filter(|_| self.may_retry(step.now.wall)) else {
            return self.end(Phase::Failed, &self.failure_text(failure), step);
        };
        let avoided = &self.record.avoided_hosts;
        if let Some(host) = failure.suspect_host()
            && avoided.len() < MAX_AVOIDED_HOSTS
            && !avoided.iter().any(|known| known == host)
        {
            self.decide(Change::HostAvoided(host.to_owned()), step);
        }
        let keep_running = self.record.charter.submission.keep_containers;
        step.send(Message::Scheduler(scheduling::Event::EndAttempt { id: failed, keep_running }));
        self.start_attempt(step);
    }

    fn may_retry(&self, now: Timestamp) -> bool {
        let charter = &self.record.charter;
        let window = charter.submission.failure_validity_ms;
        let counted =
            self.record.failures.iter().filter(|at| window <= 0 || now.saturating_sub(**at) <= window);
        !charter.submission.unmanaged
            && charter.max_attempts > 1
            && counted.count() < charter.max_attempts as usize
    }

    fn failure_text(&self, Failure { diagnostics, .. }: &Failure) -> String {
        let (id, charter) = (self.id(), &self.record.charter);
        let summary = match (charter.submission.unmanaged, charter.submission.failure_validity_ms) {
            (true, _) => format!("Unmanaged application {id} failed"),
            (false, ..=0) => format!("Application {id} failed {} times", charter.max_attempts),
            (false, window) => {
                format!("Application {id} failed {} times within {window} ms", charter.max_attempts)
            }
        };
        format!("{summary} due to {diagnostics}. Failing the application.")
    }
}
