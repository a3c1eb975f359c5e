//! What is replicated about an application.

use std::sync::Arc;

use model::records::{
    ApplicationState, AttemptId, FinalStatus, LaunchContext, Milestone, Refusal, Submission, TaskHistory,
    TaskSet, Timestamp, UsageReport,
};
use scheduler::Admission;
use serde::{Deserialize, Serialize};

use crate::node::{NodeNumber, NodeSet};

/// What is settled at submission.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Charter {
    pub(crate) submission: Submission,
    pub(crate) admission: Admission,
    pub(crate) submitted: Timestamp,
    pub(crate) max_attempts: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Phase {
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

impl Phase {
    pub(crate) fn has_ended(self) -> bool {
        matches!(self, Self::Finished | Self::Failed | Self::Killed)
    }

    pub(crate) fn visible(self) -> ApplicationState {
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
pub(crate) struct ApplicationRecord {
    pub(crate) charter: Arc<Charter>,
    pub(crate) phase: Phase,
    pub(crate) attempt: Option<AttemptId>,
    pub(crate) queue: String,
    pub(crate) priority: i32,
    pub(crate) diagnostics: Arc<str>,
    /// What the AM said when it unregistered.
    pub(crate) outcome: Option<FinalStatus>,
    pub(crate) launched: Option<Timestamp>,
    pub(crate) finished: Option<Timestamp>,
    pub(crate) deadline: Option<Timestamp>,
    /// When the latest attempts that count against the limit failed.
    pub(crate) failures: Vec<Timestamp>,
    /// Hosts where its AM failed.
    pub(crate) avoided_hosts: Vec<String>,
    /// Every node that ran one of its containers.
    pub(crate) nodes: NodeSet,
    pub(crate) tasks: TaskHistory,
    /// Kept here once the scheduler has forgotten the application.
    pub(crate) final_usage: Option<Box<UsageReport>>,
    pub(crate) timeline: Arc<Vec<Milestone>>,
    pub(crate) forgotten_steps: u64,
}

/// Stored in the log: add variants only at the end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Change {
    Entered(Phase, Timestamp),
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
    Noted(Milestone),
    /// By its place in the timeline.
    StepForgotten(u32),
}

impl ApplicationRecord {
    pub(crate) fn new(charter: Arc<Charter>) -> Self {
        let Admission { queue, priority, lifetime_seconds, .. } = &charter.admission;
        Self {
            phase: Phase::New,
            attempt: None,
            queue: queue.clone(),
            priority: *priority,
            diagnostics: Arc::default(),
            outcome: None,
            launched: None,
            finished: None,
            deadline: lifetime_seconds
                .map(|seconds| charter.submitted.saturating_add(seconds.saturating_mul(1000))),
            failures: Vec::new(),
            avoided_hosts: Vec::new(),
            nodes: NodeSet::default(),
            tasks: TaskHistory::default(),
            final_usage: None,
            timeline: Arc::default(),
            forgotten_steps: 0,
            charter,
        }
    }

    pub(crate) fn apply(&mut self, change: &Change) {
        match change {
            Change::Entered(phase, at) => {
                self.phase = *phase;
                if phase.visible().has_ended() {
                    self.finished.get_or_insert(self.charter.submitted.max(*at));
                }
            }
            Change::AttemptStarted(id) => self.attempt = Some(*id),
            Change::Diagnosed(text) => self.diagnostics = text.clone(),
            Change::OutcomeGiven(status) => self.outcome = Some(*status),
            Change::Launched(at) => self.launched = Some(*at),
            Change::FailureCounted(at) => {
                self.failures.push(*at);
                self.failures.drain(..self.failures.len().saturating_sub(self.charter.max_attempts as usize));
            }
            Change::HostAvoided(host) => self.avoided_hosts.push(host.clone()),
            Change::RanOn(node) => self.nodes.insert(*node),
            Change::TasksEnded { succeeded, failed } => self.count_tasks(succeeded, failed),
            Change::Moved(queue) => self.queue.clone_from(queue),
            Change::Prioritised(priority) => self.priority = *priority,
            Change::DeadlineSet(deadline) => self.deadline = Some(*deadline),
            Change::Noted(milestone) => Arc::make_mut(&mut self.timeline).push(milestone.clone()),
            Change::StepForgotten(place) if (*place as usize) < self.timeline.len() => {
                Arc::make_mut(&mut self.timeline).remove(*place as usize);
                self.forgotten_steps += 1;
            }
            Change::StepForgotten(_) => {}
            Change::Settled(usage) => {
                self.final_usage.clone_from(usage);
                // History keeps neither the job's secrets nor its bulk.
                let launch = &mut Arc::make_mut(&mut self.charter).submission.master_launch;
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
            range.clone().for_each(|task| _ = self.tasks.failures.remove(&task));
            self.tasks.succeeded.insert_range(range);
        }
    }

    pub(crate) fn refusal_in_this_state(&self, what: &str) -> Refusal {
        Refusal::general(format!(
            "Application {} in {} state {what}.",
            self.charter.submission.id,
            self.phase.visible()
        ))
    }

    pub(crate) fn final_status(&self) -> FinalStatus {
        self.outcome.unwrap_or(match self.phase {
            Phase::New | Phase::Submitted | Phase::Accepted | Phase::Running => FinalStatus::Undefined,
            Phase::Finishing | Phase::Finished | Phase::Failed => FinalStatus::Failed,
            Phase::Killed => FinalStatus::Killed,
        })
    }
}
