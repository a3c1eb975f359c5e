//! A job's decisions. Events and the time go in, and effects come out. It does no I/O and reads no clock.
//!
//! A task waits, runs in a container, and ends or waits again. A run ends only when the RM reports its
//! container as completed, even if the job released the container itself. So the job and the RM count the
//! same runs, and a restarted AM that reads the RM's record agrees with the AM before it.

mod backlog;
mod elastic;
mod gang;
mod kills;
#[cfg(test)]
mod tests;
mod updates;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem::take;
use std::time::Duration;

use job::Spec;
use model::records::{
    Completion, ContainerId, ContainerStatus, ExitStatus, FinalStatus, NodeId, TaskHistory, TaskNotes,
    TaskSet,
};

use self::backlog::Backlog;
use self::elastic::MemoryHistory;
use self::gang::Gang;
use self::kills::Kills;
use self::updates::PendingUpdates;
use super::summary::{Summary, failure};
use crate::container::Container;
use crate::error::Error;
use crate::master::{Event, Update};

/// How long a task waits after it has lost its container, so that a full or broken node cannot make the job spin.
const RESTART_DELAY: Duration = Duration::from_millis(500);
/// A task fails once nodes have refused to start it this many times.
const MAX_REFUSED_STARTS: u32 = 5;
const MAX_NOTICES: u32 = 200;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Effect {
    /// These are now the tasks that want a container of this size.
    Ask {
        memory_mb: i64,
        tasks: TaskSet,
    },
    Start(u32, Container),
    /// Start all tasks. `members` has their containers, in the order of the tasks.
    StartGang {
        members: Vec<Container>,
        restarts: u32,
    },
    /// Ask the node to stop the container, and then report [`NodeReply::Stopped`]. Unlike a release, this leaves the
    /// task its grace time.
    Stop(Container),
    Release(ContainerId),
    /// Have the RM keep this for the next AM.
    Note(TaskNotes),
    Update(Container, Update),
    /// Send this version to the node, and then report [`NodeReply::Applied`].
    Apply(Container),
    /// Ask the node for these containers' status, and then report [`NodeReply::Measured`].
    Measure(NodeId, Vec<ContainerId>),
    /// Print this line for the user.
    Notice(String),
}

/// The result of a call to a node.
#[derive(Debug)]
pub(super) enum NodeReply {
    NotStarted(Vec<(ContainerId, Error)>),
    Applied { id: ContainerId, version: i32, refusal: Option<String> },
    Measured(NodeId, Vec<ContainerStatus>),
    Stopped { id: ContainerId, is_accepted: bool },
}

#[derive(Debug)]
pub(super) struct Job {
    spec: Spec,
    /// How many tasks the job runs.
    total: u32,
    /// The scheduler rounds memory up to multiples of this.
    step_mb: i64,
    now: Duration,
    /// The waiting tasks, by the memory that they start with. That is more for a task that could not grow.
    waiting: BTreeMap<i64, TaskSet>,
    changed_asks: BTreeSet<i64>,
    backlog: Backlog,
    gang: Option<Gang>,
    kills: Kills,
    /// The tasks that wait out `RESTART_DELAY`: when the delay ends, the task, and its memory.
    delayed: VecDeque<(Duration, u32, i64)>,
    runs: BTreeMap<ContainerId, Run>,
    failures: BTreeMap<u32, u32>,
    refused_starts: BTreeMap<u32, u32>,
    /// While running tasks are short of memory, no more are started.
    lacks_memory: bool,
    lacks_memory_until: Duration,
    next_eviction: Duration,
    measuring: BTreeSet<NodeId>,
    summary: Summary,
    notices: u32,
    effects: Vec<Effect>,
}

/// One task in one container.
#[derive(Debug)]
struct Run {
    task: u32,
    container: Container,
    started: Duration,
    /// The memory for its next run.
    restart_mb: i64,
    /// Why the job has released the container, if it has.
    release_reason: Option<ReleaseReason>,
    updates: PendingUpdates,
    memory: MemoryHistory,
}

#[derive(Debug)]
enum ReleaseReason {
    NotStarted(Error),
    NoRoomToGrow,
    /// The task must end, and no node can be asked to stop it.
    NotStopped,
}

impl Run {
    /// Says why the run has ended through no fault of its task.
    fn describe_loss(&self, end: &Completion) -> String {
        let (task, node) = (self.task, self.container.node());
        match &self.release_reason {
            Some(ReleaseReason::NotStarted(error)) => {
                format!("node {node} did not start task {task} ({error})")
            }
            Some(ReleaseReason::NoRoomToGrow) => format!("task {task} had no room to grow on {node}"),
            Some(ReleaseReason::NotStopped) => {
                format!("task {task} is on node {node}, which does not answer")
            }
            None => {
                let why = end.diagnostics.lines().next().unwrap_or_default().trim_end_matches('.');
                format!("task {task} lost its container ({why})")
            }
        }
    }
}

impl Job {
    pub(super) fn new(spec: Spec, step_mb: i64, history: &TaskHistory, survivors: &[Container]) -> Self {
        // A gang's retries are those of the whole gang.
        let retries = if spec.gang { 0 } else { spec.retries };
        let exhausted = history.failures.iter().filter(|(_, failures)| **failures > retries);
        let mut failed: TaskSet = exhausted.map(|(task, _)| *task..task.saturating_add(1)).collect();
        let mut succeeded = history.succeeded.clone();
        // In format 1 the history still has the runs from before a gang's restart.
        for task in survivors.iter().filter_map(Container::task).filter(|_| spec.gang) {
            succeeded.remove(task);
            failed.remove(task);
        }
        let mut waiting = spec.tasks_to_run();
        let total = waiting.len();
        for task in succeeded.ranges().chain(failed.ranges()).flatten() {
            waiting.remove(task);
        }
        let mut job = Self {
            total,
            step_mb: step_mb.max(1),
            now: Duration::ZERO,
            waiting: [(spec.memory_mb, waiting)].into(),
            changed_asks: [spec.memory_mb].into(),
            backlog: Backlog::default(),
            gang: spec.gang.then(|| Gang::new(spec.memory_mb, history.notes.gang)),
            kills: Kills::default(),
            delayed: VecDeque::new(),
            runs: BTreeMap::new(),
            failures: history.failures.clone(),
            refused_starts: BTreeMap::new(),
            lacks_memory: false,
            lacks_memory_until: Duration::ZERO,
            next_eviction: Duration::ZERO,
            measuring: BTreeSet::new(),
            summary: Summary::inheriting(succeeded, failed),
            notices: 0,
            effects: Vec::new(),
            spec,
        };
        for container in survivors {
            job.admit(container);
        }
        if !job.runs.is_empty() || job.summary.ended > 0 {
            let running = job.runs.len();
            let ended = job.summary.ended;
            job.notice(format!(
                "the job's AM was restarted; it adopts {running} running tasks, and {ended} have ended"
            ));
        }
        job.fill_backlog();
        job.kills.stored = history.notes.killed.clone();
        job.resume_gang();
        for task in history.notes.killed.ranges().flatten() {
            job.kill(task);
        }
        job
    }

    pub(super) fn on_event(&mut self, event: Event, now: Duration) {
        self.now = now;
        match event {
            Event::Granted(container) => match self.admit(&container) {
                Some(_) if self.gang.is_some() => self.start_gang_if_whole(),
                Some(task) => self.effects.push(Effect::Start(task, container)),
                None => {}
            },
            Event::Completed(end) => self.on_completed(&end),
            Event::Updated(kind, container) => self.on_updated(kind, container),
            Event::UpdateRefused(error) => self.on_update_refused(&error),
            // The job cannot make a task end sooner, and the RM completes the containers of a lost node.
            Event::PreemptionNotice(_) | Event::NodeChanged(_) => {}
        }
    }

    pub(super) fn on_node_reply(&mut self, reply: NodeReply, now: Duration) {
        self.now = now;
        match reply {
            NodeReply::NotStarted(failures) => {
                for (id, error) in failures {
                    self.release(id, ReleaseReason::NotStarted(error));
                }
            }
            NodeReply::Applied { id, version, refusal } => self.on_applied(id, version, refusal),
            NodeReply::Measured(node, statuses) => self.on_measured(&node, &statuses),
            NodeReply::Stopped { is_accepted: true, .. } => {}
            NodeReply::Stopped { id, is_accepted: false } => self.release(id, ReleaseReason::NotStopped),
        }
    }

    pub(super) fn needs_ticks(&self) -> bool {
        let has_policy = self.spec.is_elastic() || self.spec.opportunistic;
        self.lacks_memory
            || !self.delayed.is_empty()
            || self.kills.are_under_way(self.now)
            || (has_policy && !self.runs.is_empty())
    }

    pub(super) fn on_tick(&mut self, now: Duration) {
        self.now = now;
        while let Some((_, task, memory_mb)) = self.delayed.pop_front_if(|(until, ..)| *until <= now) {
            self.wait(task, memory_mb);
        }
        if self.spec.is_elastic() {
            self.manage_memory();
        }
        if self.spec.opportunistic {
            self.promote_oldest();
        }
    }

    pub(super) fn take_effects(&mut self) -> Vec<Effect> {
        self.take_from_backlog();
        for memory_mb in take(&mut self.changed_asks) {
            let tasks =
                self.waiting.get(&memory_mb).filter(|_| !self.lacks_memory).cloned().unwrap_or_default();
            self.effects.push(Effect::Ask { memory_mb, tasks });
        }
        take(&mut self.effects)
    }

    pub(super) fn progress(&self) -> f32 {
        self.summary.ended as f32 / self.total as f32
    }

    /// The final status and the diagnostics, once the job is over.
    pub(super) fn final_report(&self) -> Option<(FinalStatus, String)> {
        let has_failed = !self.summary.failed.is_empty() || self.summary.ended < self.total;
        let status = if has_failed { FinalStatus::Failed } else { FinalStatus::Succeeded };
        let is_over =
            self.summary.ended >= self.total || self.gang.as_ref().is_some_and(|gang| gang.has_failed);
        is_over.then(|| {
            let mut text = self.summary.text(self.total);
            if self.gang.as_ref().is_some_and(|gang| gang.may_blame_stopped_tasks) {
                text += "\nSome of the failed tasks may only have been stopped; `heddle task list` shows those with exit code -105.";
            }
            (status, text)
        })
    }

    /// Gives a container to its task, or releases it if that task is not waiting.
    fn admit(&mut self, container: &Container) -> Option<u32> {
        let waiting = container.task().and_then(|task| {
            let (memory_mb, tasks) = self.waiting.iter_mut().find(|(_, tasks)| tasks.contains(task))?;
            Some((task, *memory_mb, tasks))
        });
        let Some((task, restart_mb, tasks)) = waiting else {
            self.effects.push(Effect::Release(container.id()));
            // The RM has counted this grant against tasks that still wait.
            self.changed_asks.extend(self.waiting.keys());
            return None;
        };
        tasks.remove(task);
        let run = Run {
            task,
            container: container.clone(),
            started: self.now,
            restart_mb,
            release_reason: None,
            updates: PendingUpdates::default(),
            memory: MemoryHistory::new(self.spec.memory_mb, self.now),
        };
        self.runs.insert(container.id(), run);
        Some(task)
    }

    fn on_completed(&mut self, end: &Completion) {
        let Some(run) = self.runs.remove(&end.id) else { return };
        let Run { task, restart_mb, .. } = run;
        if self.gang.is_some() {
            self.on_member_completed(run, end);
        } else if end.exit == ExitStatus::SUCCESS {
            self.summary.record(task, end);
        } else if self.was_killed(task) {
            self.record_kill(task, Some(end));
        } else if !end.exit.is_blameless() {
            self.on_failed(task, restart_mb, end);
        } else if matches!(run.release_reason, Some(ReleaseReason::NoRoomToGrow)) {
            self.notice(format!("{}; it will start again with {restart_mb} MiB", run.describe_loss(end)));
            self.wait(task, restart_mb);
        } else if !self.has_been_refused_too_often(&run, end) {
            self.notice(format!("{}; it will run again", run.describe_loss(end)));
            self.delayed.push_back((self.now + RESTART_DELAY, task, restart_mb));
        }
    }

    /// Counts the run if its node refused to start it. If that was once too often, the task has failed.
    fn has_been_refused_too_often(&mut self, run: &Run, end: &Completion) -> bool {
        let Some(ReleaseReason::NotStarted(error)) = &run.release_reason else { return false };
        let refusals = self.refused_starts.entry(run.task).or_default();
        *refusals += 1;
        if *refusals < MAX_REFUSED_STARTS {
            return false;
        }
        let why = format!("node {} did not start it: {error}", run.container.node());
        self.summary.record(run.task, &Completion::new(end.id, ExitStatus::INVALID, why));
        true
    }

    fn on_failed(&mut self, task: u32, restart_mb: i64, end: &Completion) {
        let failed = failure(task, end.exit);
        let retries = self.spec.retries;
        let count = self.failures.remove(&task).unwrap_or(0).saturating_add(1);
        if count <= retries {
            self.failures.insert(task, count);
            self.notice(format!("{failed}; retry {count} of {retries}"));
            return self.wait(task, restart_mb);
        }
        self.summary.record(task, end);
        self.announce_failure(failed);
    }

    /// Says nothing if the job is over, because its summary is about to report the failure.
    fn announce_failure(&mut self, text: String) {
        if !self.spec.gang && self.summary.ended < self.total {
            self.notice(text);
        }
    }

    fn run_of(&self, task: u32) -> Option<&Run> {
        self.runs.values().find(|run| run.task == task)
    }

    fn stop(&mut self, id: ContainerId) {
        if let Some(run) = self.runs.get(&id).filter(|run| run.release_reason.is_none()) {
            self.effects.push(Effect::Stop(run.container.clone()));
        }
    }

    fn wait(&mut self, task: u32, memory_mb: i64) {
        self.waiting.entry(memory_mb).or_default().insert(task);
        self.changed_asks.insert(memory_mb);
    }

    fn release(&mut self, id: ContainerId, why: ReleaseReason) {
        if let Some(run) = self.runs.get_mut(&id) {
            run.release_reason.get_or_insert(why);
            self.effects.push(Effect::Release(id));
        }
    }

    fn notice(&mut self, text: String) {
        self.notices = self.notices.saturating_add(1);
        if self.notices <= MAX_NOTICES {
            self.effects.push(Effect::Notice(text));
        } else if self.notices == MAX_NOTICES + 1 {
            self.effects
                .push(Effect::Notice("further failures and reruns are not reported one by one".into()));
        }
    }
}
