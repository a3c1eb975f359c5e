//! What the registry does for dependencies, reruns and scheduled runs, when an application is submitted and when it ends.

use std::collections::BTreeSet;

use model::records::{ApplicationId, Refusal, RefusalKind, Submission};

use super::ApplicationRegistry;
use crate::events::{ApplicationEvent, Ending, Message, Origin, Step, SubmissionContext};
use crate::records::{AcceptedSubmission, ClusterChange, KeptChange};
use crate::state::ClusterState;

const MAX_DEPENDENCIES_IN_ALL: usize = 1_000_000;

/// Pairs of an unfinished application and one that waits for it. They are derived from the waiting applications.
#[derive(Default, PartialEq)]
pub(super) struct Dependents(BTreeSet<(ApplicationId, ApplicationId)>);

impl Dependents {
    pub(super) fn new(state: &ClusterState) -> Self {
        let mut pairs = BTreeSet::new();
        for (id, record) in state.live_applications() {
            pairs.extend(record.awaited.iter().map(|dependency| (*dependency, *id)));
        }
        Self(pairs)
    }

    fn take(&mut self, dependency: ApplicationId) -> Vec<ApplicationId> {
        let lowest = ApplicationId::new(i64::MIN, i32::MIN);
        let highest = ApplicationId::new(i64::MAX, i32::MAX);
        let pairs = self.0.extract_if((dependency, lowest)..=(dependency, highest), |_| true);
        pairs.map(|(_, waiting)| waiting).collect()
    }
}

fn dependencies(submission: &Submission) -> impl Iterator<Item = ApplicationId> {
    submission.conditions.iter().flat_map(|conditions| conditions.after.iter().copied())
}

impl ApplicationRegistry {
    /// Returns the key of the upload that the application is to get a copy of, if any.
    pub(super) fn check_context(
        &self,
        submission: &Submission,
        user: &str,
        context: &SubmissionContext,
    ) -> Result<Option<ApplicationId>, Refusal> {
        let has_outcome = |id| context.ended_dependencies.iter().any(|(ended, _)| *ended == id);
        if let Some(id) = dependencies(submission).find(|id| !self.live.contains(id) && !has_outcome(*id)) {
            // The service repeats a call that gets this kind of refusal, and then finds the outcome.
            return Err(Refusal::new(RefusalKind::Standby, format!("{id} has just ended; try again")));
        }
        if self.dependents.0.len() + dependencies(submission).count() > MAX_DEPENDENCIES_IN_ALL {
            return Err(Refusal::general(format!(
                "The waiting applications may have {MAX_DEPENDENCIES_IN_ALL} dependencies in all. Wait for some to start"
            )));
        }
        if submission.is_schedule() {
            self.check_room_for_schedule(user)?;
        }
        match context.origin {
            Origin::Client | Origin::Rerun { needs_upload: false, .. } => Ok(None),
            Origin::Rerun { of, needs_upload: true } => self.upload_for_rerun(of, user).map(Some),
            // A schedule has at most one run, so that run's copy needs no limit of its own.
            Origin::Schedule(run) => {
                self.check_is_due(run)?;
                Ok(self.record.uploads.has(run.schedule).then_some(run.schedule))
            }
        }
    }

    pub(super) fn application_created(
        &mut self,
        accepted: &AcceptedSubmission,
        context: SubmissionContext,
        upload: Option<ApplicationId>,
        step: &mut Step,
    ) {
        let id = accepted.submission.id;
        if let Some(from) = upload {
            self.decide(ClusterChange::Kept(KeptChange::UploadCopied { from, to: id }), step);
        }
        if let Origin::Schedule(run) = context.origin {
            self.run_submitted(run, id, step);
        }
        self.add_schedule(accepted, context.token, step);
        self.dependents.0.extend(dependencies(&accepted.submission).map(|dependency| (dependency, id)));
        for (dependency, outcome) in context.ended_dependencies {
            self.dependents.0.remove(&(dependency, id));
            step.send(Message::Application(id, ApplicationEvent::DependencyEnded(dependency, outcome)));
        }
    }

    /// The dependents hear of the end in the same wave, so it does not matter when the application is forgotten.
    pub(super) fn application_ending(&mut self, ending: Ending, step: &mut Step) {
        let id = ending.accepted.submission.id;
        for waiting in self.dependents.take(id) {
            step.send(Message::Application(waiting, ApplicationEvent::DependencyEnded(id, ending.outcome)));
        }
        for dependency in dependencies(&ending.accepted.submission) {
            self.dependents.0.remove(&(dependency, id));
        }
        self.schedule_or_run_ended(id, ending.outcome, step);
        self.keep_job(ending, step);
    }
}
