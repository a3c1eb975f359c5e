//! What is replicated about an application.

use std::collections::BTreeSet;
use std::sync::Arc;

use model::records::{
    ApplicationId, ApplicationState, AttemptId, FinalStatus, HistoryStep, LaunchContext, Refusal, Submission,
    TaskHistory, TaskNotes, TaskSet, Timestamp, UsageReport,
};
use scheduler::Admission;
use schema::{Since, VariantSince};
use serde::{Deserialize, Serialize};

use super::{NodeNumber, NodeSet};

/// A submission, together with what the RM decided when it accepted it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AcceptedSubmission {
    pub submission: Submission,
    pub admission: Admission,
    pub submitted: Timestamp,
    pub max_attempts: u32,
}

impl AcceptedSubmission {
    pub(crate) fn end_of_lifetime(&self, from: Timestamp) -> Option<Timestamp> {
        self.admission.lifetime_seconds.map(|seconds| from.saturating_add(seconds.saturating_mul(1000)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ApplicationPhase {
    New,
    Submitted,
    Accepted,
    Running,
    /// The AM has given its outcome, and its container has yet to exit.
    Finishing,
    Finished,
    Failed,
    Killed,
}

impl ApplicationPhase {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Finished | Self::Failed | Self::Killed)
    }

    pub fn visible(self) -> ApplicationState {
        match self {
            Self::New => ApplicationState::New,
            Self::Submitted => ApplicationState::Submitted,
            Self::Accepted => ApplicationState::Accepted,
            Self::Running => ApplicationState::Running,
            Self::Finishing | Self::Finished => ApplicationState::Finished,
            Self::Failed => ApplicationState::Failed,
            Self::Killed => ApplicationState::Killed,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ApplicationRecord {
    pub accepted: Arc<AcceptedSubmission>,
    pub phase: ApplicationPhase,
    pub attempt: Option<AttemptId>,
    pub queue: String,
    pub priority: i32,
    pub diagnostics: Arc<str>,
    /// What the AM said when it unregistered.
    pub outcome: Option<FinalStatus>,
    pub launched: Option<Timestamp>,
    pub finished: Option<Timestamp>,
    pub deadline: Option<Timestamp>,
    /// When the latest attempts that count against the limit failed.
    pub failures: Vec<Timestamp>,
    /// Hosts where its AM failed.
    pub avoided_hosts: Vec<String>,
    /// Every node that ran one of its containers.
    pub nodes: NodeSet,
    pub tasks: TaskHistory,
    /// The application's usage, which is kept here once the scheduler has removed the application.
    pub final_usage: Option<Box<UsageReport>>,
    pub timeline: Arc<Vec<HistoryStep>>,
    pub forgotten_steps: u64,
    /// A line for each of its delegation tokens that cannot be renewed.
    #[serde(with = "Since::<2>")]
    pub token_warnings: Arc<str>,
    /// Those of its dependencies that have yet to succeed.
    #[serde(with = "Since::<2>")]
    pub awaited: BTreeSet<ApplicationId>,
}

/// Stored in the log: add variants only at the end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ApplicationChange {
    Entered(ApplicationPhase, Timestamp),
    AttemptStarted(AttemptId),
    Diagnosed(Arc<str>),
    OutcomeGiven(FinalStatus),
    Launched(Timestamp),
    FailureCounted(Timestamp),
    HostAvoided(String),
    RanOn(NodeNumber),
    TasksEnded {
        succeeded: TaskSet,
        failed: Vec<u32>,
    },
    Moved(String),
    Prioritised(i32),
    Settled(Option<Box<UsageReport>>),
    DeadlineSet(Timestamp),
    Noted(HistoryStep),
    /// The step at this index of the timeline is dropped.
    StepForgotten(u32),
    TokenWarnings(#[serde(with = "VariantSince::<2>")] Arc<str>),
    DependencySucceeded(#[serde(with = "VariantSince::<2>")] ApplicationId),
    TasksNoted(#[serde(with = "VariantSince::<2>")] TaskNotes),
}

impl ApplicationRecord {
    pub fn new(accepted: Arc<AcceptedSubmission>) -> Self {
        let Admission { queue, priority, .. } = &accepted.admission;
        let conditions = accepted.submission.conditions.as_ref();
        Self {
            phase: ApplicationPhase::New,
            attempt: None,
            queue: queue.clone(),
            priority: *priority,
            diagnostics: Arc::default(),
            outcome: None,
            launched: None,
            finished: None,
            deadline: accepted.end_of_lifetime(accepted.submitted).filter(|_| conditions.is_none()),
            failures: Vec::new(),
            avoided_hosts: Vec::new(),
            nodes: NodeSet::default(),
            tasks: TaskHistory::default(),
            final_usage: None,
            timeline: Arc::default(),
            forgotten_steps: 0,
            token_warnings: Arc::default(),
            awaited: conditions.map(|conditions| conditions.after.clone()).unwrap_or_default(),
            accepted,
        }
    }

    pub fn apply(&mut self, change: &ApplicationChange) {
        match change {
            ApplicationChange::Entered(phase, at) => {
                self.phase = *phase;
                if phase.visible().has_ended() {
                    self.finished.get_or_insert(self.accepted.submitted.max(*at));
                }
            }
            ApplicationChange::AttemptStarted(id) => self.attempt = Some(*id),
            ApplicationChange::Diagnosed(text) => self.diagnostics = text.clone(),
            ApplicationChange::TokenWarnings(text) => self.token_warnings = text.clone(),
            ApplicationChange::DependencySucceeded(id) => _ = self.awaited.remove(id),
            ApplicationChange::OutcomeGiven(status) => self.outcome = Some(*status),
            ApplicationChange::Launched(at) => self.launched = Some(*at),
            ApplicationChange::FailureCounted(at) => {
                self.failures.push(*at);
                self.failures
                    .drain(..self.failures.len().saturating_sub(self.accepted.max_attempts as usize));
            }
            ApplicationChange::HostAvoided(host) => self.avoided_hosts.push(host.clone()),
            ApplicationChange::RanOn(node) => self.nodes.insert(*node),
            ApplicationChange::TasksEnded { succeeded, failed } => self.count_tasks(succeeded, failed),
            ApplicationChange::TasksNoted(notes) => self.tasks.add_notes(notes),
            ApplicationChange::Moved(queue) => self.queue.clone_from(queue),
            ApplicationChange::Prioritised(priority) => self.priority = *priority,
            ApplicationChange::DeadlineSet(deadline) => self.deadline = Some(*deadline),
            ApplicationChange::Noted(step) => Arc::make_mut(&mut self.timeline).push(step.clone()),
            ApplicationChange::StepForgotten(place) if (*place as usize) < self.timeline.len() => {
                Arc::make_mut(&mut self.timeline).remove(*place as usize);
                self.forgotten_steps += 1;
            }
            ApplicationChange::StepForgotten(_) => {}
            ApplicationChange::Settled(usage) => {
                self.final_usage.clone_from(usage);
                // The history keeps only the ACLs of the launch context, because the rest is large and has secrets.
                let launch = &mut Arc::make_mut(&mut self.accepted).submission.master_launch;
                *launch = LaunchContext { acls: launch.acls.clone(), ..LaunchContext::default() };
                self.tasks = TaskHistory::default();
            }
        }
    }

    fn count_tasks(&mut self, succeeded: &TaskSet, failed: &[u32]) {
        for task in failed {
            let count = self.tasks.failures.entry(*task).or_default();
            *count = count.saturating_add(1);
        }
        for range in succeeded.ranges() {
            for task in range.clone() {
                self.tasks.failures.remove(&task);
            }
            self.tasks.succeeded.insert_range(range);
        }
    }

    /// Whether it waits for its start conditions, or is a schedule.
    pub fn is_waiting_to_start(&self) -> bool {
        self.phase == ApplicationPhase::Accepted && self.attempt.is_none()
    }

    pub fn refusal_in_this_state(&self, what: &str) -> Refusal {
        let id = self.accepted.submission.id;
        if self.is_waiting_to_start() {
            let remedy = "Do that once it has started, or kill it and submit it again";
            return Refusal::general(format!("Application {id} is in no queue yet, and {what}. {remedy}."));
        }
        Refusal::general(format!("Application {id} in {} state {what}.", self.phase.visible()))
    }

    pub fn final_status(&self) -> FinalStatus {
        self.outcome.unwrap_or(match self.phase {
            ApplicationPhase::New
            | ApplicationPhase::Submitted
            | ApplicationPhase::Accepted
            | ApplicationPhase::Running => FinalStatus::Undefined,
            ApplicationPhase::Finishing | ApplicationPhase::Finished | ApplicationPhase::Failed => {
                FinalStatus::Failed
            }
            ApplicationPhase::Killed => FinalStatus::Killed,
        })
    }
}
