//! The wait before the first attempt: for other applications to succeed, and for a start time.

use model::records::{ApplicationId, FinalStatus, StepKind, Timestamp};
use model::wait::MAX_LISTED;

use super::Application;
use crate::calendar::local_time;
use crate::events::{ApplicationRegistryEvent, Message, Responder, ScheduleEvent, Step};
use crate::records::{ApplicationChange, ApplicationPhase};

impl Application {
    /// An application that no queue takes does not wait, so that its submitter hears of that at once.
    pub(super) fn start_or_wait(&mut self, step: &mut Step) {
        let accepted = &self.record.accepted;
        if accepted.submission.conditions.is_none() || accepted.admission.rejection.is_some() {
            return self.start_attempt(step);
        }
        self.enter(ApplicationPhase::Accepted, step);
        self.check_conditions(step);
        if let Some(awaited) = self.awaited_in_words() {
            self.note(StepKind::Accepted, &format!("It waits {awaited}"), step);
        }
    }

    fn awaited_in_words(&self) -> Option<String> {
        let conditions = self.record.accepted.submission.conditions.as_ref()?;
        let mut ids = Vec::from_iter(self.record.awaited.iter().take(MAX_LISTED).map(ToString::to_string));
        if self.record.awaited.len() > MAX_LISTED {
            ids.push(format!("{} more", self.record.awaited.len() - MAX_LISTED));
        }
        let dependencies = (!ids.is_empty()).then(|| format!("for the success of {}", ids.join(", ")));
        let time =
            self.awaited_time().map(|start| format!("until {}", local_time(start, &conditions.time_zone)));
        let parts = Vec::from_iter(dependencies.into_iter().chain(time));
        (!parts.is_empty()).then(|| parts.join(", and "))
    }

    /// A schedule's times are the registry's concern.
    pub(super) fn awaited_time(&self) -> Option<Timestamp> {
        let conditions = self.record.accepted.submission.conditions.as_ref()?;
        conditions.start.filter(|_| self.record.is_waiting_to_start() && conditions.every_ms.is_none())
    }

    pub(super) fn check_conditions(&mut self, step: &mut Step) {
        if !self.record.is_waiting_to_start() || !self.record.awaited.is_empty() {
            return;
        }
        if self.record.accepted.submission.is_schedule() {
            let ready = ApplicationRegistryEvent::Schedule(ScheduleEvent::Ready(
                self.id(),
                self.record.accepted.submitted,
            ));
            return step.send(Message::ApplicationRegistry(ready));
        }
        if self.awaited_time().is_some_and(|start| step.now.wall < start) {
            return;
        }
        // The wait does not count against the lifetime.
        if let Some(deadline) = self.record.accepted.end_of_lifetime(step.now.wall)
            && self.record.deadline.is_none()
        {
            self.decide(ApplicationChange::DeadlineSet(deadline), step);
        }
        self.start_attempt(step);
    }

    pub(super) fn dependency_ended(
        &mut self,
        dependency: ApplicationId,
        outcome: FinalStatus,
        step: &mut Step,
    ) {
        if self.record.phase.has_ended() || !self.record.awaited.contains(&dependency) {
            return;
        }
        if outcome != FinalStatus::Succeeded {
            let text = format!(
                "It did not run, because its dependency {dependency} did not succeed: that ended as {outcome}. \
                 `heddle app show {dependency}` says why."
            );
            return self.end(ApplicationPhase::Killed, &text, step);
        }
        self.decide(ApplicationChange::DependencySucceeded(dependency), step);
        self.check_conditions(step);
    }

    /// Unlike a kill, this lets the schedule's present run go on.
    pub(super) fn end_schedule(&mut self, by: &str, reply: Responder<()>, step: &mut Step) {
        if !self.record.phase.has_ended() {
            self.note_outcome(Some(FinalStatus::Ended), step);
            self.end(ApplicationPhase::Finished, &format!("The schedule was ended by {by}."), step);
        }
        step.reply(reply, Ok(()));
    }
}
