//! The application's timeline, which `heddle app history` shows. Each step is recorded with its cause.

use std::collections::BTreeMap;
use std::sync::Arc;

use model::records::{ApplicationId, Completion, ExitStatus, HistoryStep, StepKind};
use scheduler::Admission;

use super::Application;
use crate::events::{EndedContainer, Step};
use crate::records::{ApplicationChange, ApplicationPhase, ApplicationRecord};

const MAX_STEPS: usize = 100;
const MAX_CAUSE_CHARS: usize = 500;

impl Application {
    pub(super) fn note(&mut self, kind: StepKind, cause: &str, step: &mut Step) {
        let steps = &self.record.timeline;
        if steps.len() >= MAX_STEPS {
            // There can be any number of steps about containers, and they must not push out the application's own.
            let oldest = steps.iter().position(|kept| is_about_containers(kept.step)).unwrap_or(1);
            self.decide(ApplicationChange::StepForgotten(oldest as u32), step);
        }
        let cause: Arc<str> = match cause.trim().char_indices().nth(MAX_CAUSE_CHARS) {
            Some((end, _)) => format!("{}...", &cause.trim()[..end]).into(),
            None => cause.trim().into(),
        };
        let attempt = self.record.attempt.map_or(0, |attempt| attempt.number);
        log(self.id(), kind, attempt, &cause);
        let noted = HistoryStep { at: step.now.wall, step: kind, attempt, cause };
        self.decide(ApplicationChange::Noted(noted), step);
    }

    pub(super) fn note_submission(&mut self, step: &mut Step) {
        let Admission { user, queue, priority, .. } = &self.record.accepted.admission;
        let cause = format!("By {user} to queue {queue} with priority {priority}");
        self.note(StepKind::Submitted, &cause, step);
    }

    pub(super) fn note_acceptance(&mut self, step: &mut Step) {
        let ApplicationRecord { queue, accepted, attempt, .. } = &self.record;
        let cause = match attempt.map_or(1, |attempt| attempt.number) {
            1 if accepted.submission.unmanaged => {
                format!("Queue {queue} took it; its owner starts its master")
            }
            1 => format!("Queue {queue} took it; it needs a container for its master"),
            _ => format!("The last attempt failed, and fewer than {} failures count", accepted.max_attempts),
        };
        self.note(StepKind::Accepted, &cause, step);
    }

    pub(super) fn note_end(&mut self, diagnostics: &str, step: &mut Step) {
        match self.record.phase {
            ApplicationPhase::Killed => self.note(StepKind::Killed, diagnostics, step),
            ApplicationPhase::Failed => self.note(StepKind::Failed, diagnostics, step),
            _ if self.record.attempt.is_none() => self.note(StepKind::Finished, diagnostics, step),
            _ => {
                let outcome = self.record.final_status();
                let cause = format!("Its master ended with the outcome {outcome}. {diagnostics}");
                self.note(StepKind::Finished, &cause, step);
            }
        }
    }

    /// Records one step for each exit status that the AM did not ask for.
    pub(super) fn note_unexpected_ends(&mut self, ended: &[EndedContainer], step: &mut Step) {
        let mut by_exit = BTreeMap::new();
        for entry in ended.iter().filter(|ended| !was_intended(ended)) {
            by_exit.entry(entry.completion.exit.0).or_insert((entry, 0)).1 += 1;
        }
        for (EndedContainer { container, completion, .. }, count) in by_exit.into_values().take(MAX_STEPS) {
            let Completion { id, exit, diagnostics, .. } = completion;
            let kind = match *exit {
                ExitStatus::PREEMPTED | ExitStatus::EVICTED => StepKind::ContainersPreempted,
                _ => StepKind::ContainersFailed,
            };
            let task = container.task.map(|task| format!(" (task {task})")).unwrap_or_default();
            let others = if count > 1 { format!(" and {} more", count - 1) } else { String::new() };
            let cause = format!("{id}{task} on {}{others} ended with {exit}. {diagnostics}", container.node);
            self.note(kind, &cause, step);
        }
    }
}

/// At the default level, the log shows only how attempts fail and how applications end.
fn log(application: ApplicationId, step: StepKind, attempt: i32, cause: &str) {
    match step {
        StepKind::AttemptFailed | StepKind::Finished | StepKind::Failed | StepKind::Killed => {
            tracing::info!(%application, attempt, cause, "{step}");
        }
        _ => tracing::debug!(%application, attempt, cause, "{step}"),
    }
}

fn is_about_containers(kind: StepKind) -> bool {
    matches!(kind, StepKind::ContainersFailed | StepKind::ContainersPreempted | StepKind::ContainersUpdated)
}

fn was_intended(ended: &EndedContainer) -> bool {
    ended.is_released || matches!(ended.completion.exit, ExitStatus::SUCCESS | ExitStatus::KILLED_BY_MASTER)
}
