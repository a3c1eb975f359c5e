//! The calls that read the history, which are also JSON bodies under `/api/v1`.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::records::{
    ApplicationId, ApplicationReport, ApplicationState, ContainerId, ExecutionType, FinalStatus, NodeId,
    TaskState, Timestamp,
};

crate::calls! {
    /// Finds applications, live or ended, the newest first. Filters combine with AND, and the values within one with OR.
    /// An empty filter passes everything.
    #[derive(Default, ToSchema)]
    "findApplications": pub struct FindApplications {
        /// FAILED and KILLED also match an application that has finished with that outcome.
        #[serde(default)]
        pub states: BTreeSet<ApplicationState>,
        #[serde(default)]
        pub outcomes: BTreeSet<FinalStatus>,
        /// A queue's path, or the end of it. A parent stands for the queues below it.
        #[serde(default)]
        pub queues: BTreeSet<String>,
        #[serde(default)]
        pub users: BTreeSet<String>,
        #[serde(default)]
        pub kinds: BTreeSet<String>,
        #[serde(default)]
        pub tags: BTreeSet<String>,
        pub name: Option<String>,
        /// The earliest submission, in milliseconds since the Unix epoch.
        pub since: Option<i64>,
        /// Only submissions before this time.
        pub until: Option<i64>,
        pub limit: Option<usize>,
        /// The last page's `next`.
        pub after: Option<ListPosition>,
    } -> ApplicationPage;

    /// Lists a job's tasks in the order of their indexes, starting at the index `from`. An empty `states` stands for all.
    "listTasks": pub struct ListTasks {
        pub id: ApplicationId,
        pub from: u32,
        pub states: BTreeSet<TaskState>,
        pub limit: Option<usize>,
    } -> TaskPage;

    "getUsage": pub struct GetUsage { pub since: Timestamp, pub until: Timestamp, pub by: Grouping } -> UsageByGroup;
}

/// What a search asks about an application.
pub struct Searchable<'a> {
    pub state: ApplicationState,
    pub outcome: FinalStatus,
    pub user: &'a str,
    pub kind: &'a str,
    pub name: &'a str,
    pub tags: &'a BTreeSet<String>,
    pub submitted: Timestamp,
}

impl FindApplications {
    /// Checks every filter but `queues`.
    pub fn matches(&self, application: &Searchable) -> bool {
        let Searchable { state, outcome, user, kind, name, tags, submitted } = *application;
        let is_in = |wanted: &ApplicationState| match wanted {
            ApplicationState::Failed => state == *wanted || outcome == FinalStatus::Failed,
            ApplicationState::Killed => state == *wanted || outcome == FinalStatus::Killed,
            _ => state == *wanted,
        };
        (self.states.is_empty() || self.states.iter().any(is_in))
            && (self.outcomes.is_empty() || self.outcomes.contains(&outcome))
            && (self.users.is_empty() || self.users.contains(user))
            && (self.kinds.is_empty()
                || self.kinds.iter().any(|wanted| wanted.to_lowercase() == kind.to_lowercase()))
            && (self.tags.is_empty() || self.tags.iter().any(|wanted| tags.contains(&wanted.to_lowercase())))
            && self.name.as_ref().is_none_or(|wanted| wanted == name)
            && self.since.is_none_or(|since| submitted >= since)
            && self.until.is_none_or(|until| submitted < until)
    }

    /// `queue` is an application's queue. That is only a short name if the application was rejected.
    pub fn matches_queue(&self, queue: &str) -> bool {
        let parents = queue.match_indices('.').map(|(end, _)| &queue[..end]);
        let is_wanted = |path| self.queues.iter().any(|name| is_queue_named(path, name));
        self.queues.is_empty()
            || parents.chain([queue]).any(is_wanted)
            || self.queues.iter().any(|name| is_queue_named(name, queue))
    }

    pub fn may_match_ended(&self) -> bool {
        self.states.is_empty() || self.states.iter().any(|state| state.has_ended())
    }
}

/// Whether `name` is this queue's full path, or the end of that path.
pub fn is_queue_named(path: &str, name: &str) -> bool {
    path.strip_suffix(name).is_some_and(|parent| parent.is_empty() || parent.ends_with('.'))
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ListPosition {
    pub submitted: i64,
    pub id: ApplicationId,
}

/// A page may be short, or even empty, and still have a next one.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ApplicationPage {
    #[schema(value_type = Vec<Object>)]
    pub applications: Vec<ApplicationReport>,
    pub next: Option<ListPosition>,
    /// Present if the search reaches back past the history: applications that ended before this time may be missing.
    pub kept_since: Option<i64>,
    /// False while the leader has yet to copy a part of the history from another RM.
    pub is_complete: bool,
}

/// A task, with its last run. The times are in milliseconds since the Unix epoch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TaskRow {
    pub task: u32,
    pub state: TaskState,
    /// How many times it has been started.
    pub runs: u32,
    pub exit_code: Option<i32>,
    /// Why the run did not succeed.
    pub reason: Option<String>,
    pub node: Option<NodeId>,
    pub container: Option<ContainerId>,
    pub execution_type: Option<ExecutionType>,
    pub memory_mb: Option<i64>,
    pub vcores: Option<i64>,
    pub peak_memory_mb: Option<i64>,
    /// When its container was granted.
    pub started: Option<i64>,
    pub ended: Option<i64>,
    pub duration_ms: Option<u64>,
    /// The duration in whole seconds.
    pub seconds: Option<u64>,
    /// What a change to the running task waits for. Only the job's AM knows that, so an RM leaves it empty.
    pub waits_for: Option<String>,
}

impl TaskRow {
    /// A task that has had no run.
    pub fn new(task: u32, state: TaskState) -> Self {
        Self {
            task,
            state,
            runs: 0,
            exit_code: None,
            reason: None,
            node: None,
            container: None,
            execution_type: None,
            memory_mb: None,
            vcores: None,
            peak_memory_mb: None,
            started: None,
            ended: None,
            duration_ms: None,
            seconds: None,
            waits_for: None,
        }
    }

    pub fn lasting(self, duration_ms: u64) -> Self {
        Self { duration_ms: Some(duration_ms), seconds: Some(duration_ms / 1000), ..self }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TaskPage {
    pub tasks: Vec<TaskRow>,
    /// The index at which the next page starts.
    pub next: Option<u32>,
    /// Whether the job's AM runs, and the caller may give it orders.
    pub may_ask_master: bool,
    /// Present if the history has dropped records that are as new as the job: runs before this time may be missing.
    pub kept_since: Option<i64>,
    /// False while the leader has yet to copy a part of the history from another RM.
    pub is_complete: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Grouping {
    #[default]
    User,
    Queue,
    /// An application counts for each of its tags, and for none if it has none.
    Tag,
    /// One group, whose name is empty.
    Cluster,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct UsageByGroup {
    /// The period that was summed. An end whose records are no longer kept is widened to the whole hour.
    pub since: i64,
    pub until: i64,
    /// Nothing is known to have run before this time.
    pub earliest: Option<i64>,
    /// Work before this time may be missing.
    pub kept_since: i64,
    /// False while the leader has yet to copy a part of the history from another RM.
    pub is_complete: bool,
    pub groups: BTreeMap<String, Usage>,
}

/// What one group has used in a period.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Usage {
    /// The applications that waited or ran at some time in the period.
    pub applications: i64,
    /// These three count the applications that ended in the period, by outcome.
    pub succeeded: i64,
    pub failed: i64,
    pub killed: i64,
    /// The applications whose first AM was launched in the period.
    pub launched: i64,
    /// How long those had waited for it, in all.
    pub wait_seconds: f64,
    pub longest_wait_seconds: f64,
    /// The containers that ended in the period.
    pub containers: i64,
    pub failed_containers: i64,
    /// This and the next three are what guaranteed containers were granted.
    pub vcore_seconds: i64,
    pub memory_mb_seconds: i64,
    pub gpu_seconds: i64,
    /// Each custom resource, in its own unit.
    pub resource_seconds: BTreeMap<String, i64>,
    pub opportunistic_vcore_seconds: i64,
    pub opportunistic_memory_mb_seconds: i64,
    /// What the ended containers whose memory was measured would have needed, each at the size of its peak.
    pub peak_memory_mb_seconds: i64,
    /// What those same containers were granted.
    pub measured_memory_mb_seconds: i64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queue_is_found_by_its_path_its_name_or_a_parents() {
        let finds = |name: &str, queue| {
            FindApplications { queues: [name.to_owned()].into(), ..FindApplications::default() }
                .matches_queue(queue)
        };
        for name in ["root.lab.etl", "lab.etl", "etl", "lab", "root.lab", "root"] {
            assert!(finds(name, "root.lab.etl"), "{name}");
        }
        for name in ["tl", "la", "root.etl", "lab.etl.x"] {
            assert!(!finds(name, "root.lab.etl"), "{name}");
        }
        assert!(finds("root.absent", "absent"));
    }
}
