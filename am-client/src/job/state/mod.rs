//! A job's decisions. Events and the time go in, and effects come out. It does no I/O and reads no clock.
//!
//! A task waits, runs in a container, and ends or waits again. A run ends only when the RM reports its
//! container as completed, even if the job released the container itself. So the job and the RM count the
//! same runs, and a restarted AM that reads the RM's record agrees with the AM before it.

mod elastic;
#[cfg(test)]
mod tests;
mod updates;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem::take;
use std::time::Duration;

use job::Spec;
use model::records::{
    Completion, ContainerId, ContainerStatus, ExitStatus, FinalStatus, NodeId, TaskHistory, TaskSet,
};

use self::elastic::MemoryHistory;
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
    Release(ContainerId),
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
}

impl Job {
    pub(super) fn new(spec: Spec, step_mb: i64, history: &TaskHistory, survivors: &[Container]) -> Self {
        let exhausted = history.failures.iter().filter(|(_, failures)| **failures > spec.retries);
        let failed: TaskSet = exhausted.map(|(task, _)| *task..task.saturating_add(1)).collect();
        let mut waiting = spec.tasks_to_run();
        let total = waiting.len();
        for task in history.succeeded.ranges().chain(failed.ranges()).flatten() {
            waiting.remove(task);
        }
        let mut job = Self {
            total,
            step_mb: step_mb.max(1),
            now: Duration::ZERO,
            waiting: [(spec.memory_mb, waiting)].into(),
            changed_asks: [spec.memory_mb].into(),
            delayed: VecDeque::new(),
            runs: BTreeMap::new(),
            failures: history.failures.clone(),
            refused_starts: BTreeMap::new(),
            lacks_memory: false,
            lacks_memory_until: Duration::ZERO,
            next_eviction: Duration::ZERO,
            measuring: BTreeSet::new(),
            summary: Summary::inheriting(history.succeeded.clone(), failed),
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
        job
    }

    pub(super) fn on_event(&mut self, event: Event, now: Duration) {
        self.now = now;
        match event {
            Event::Granted(container) => {
                if let Some(task) = self.admit(&container) {
                    self.effects.push(Effect::Start(task, container));
                }
            }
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
        }
    }

    pub(super) fn needs_ticks(&self) -> bool {
        let has_policy = self.spec.is_elastic() || self.spec.opportunistic;
        self.lacks_memory || !self.delayed.is_empty() || (has_policy && !self.runs.is_empty())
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

    /// The final status and the diagnostics, once the job is over. A gang is over at its first failure,
    /// since the other members would wait for the failed one for ever.
    pub(super) fn final_report(&self) -> Option<(FinalStatus, String)> {
        let has_failed = !self.summary.failed.is_empty();
        let status = if has_failed { FinalStatus::Failed } else { FinalStatus::Succeeded };
        let is_over = self.summary.ended >= self.total || (self.spec.gang && has_failed);
        is_over.then(|| (status, self.summary.text(self.total)))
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
        let Some(Run { task, restart_mb, release_reason, container, .. }) = self.runs.remove(&end.id) else {
            return;
        };
        if end.exit == ExitStatus::SUCCESS {
            return self.summary.record(task, end);
        }
        if !end.exit.is_blameless() {
            return self.on_failed(task, restart_mb, end);
        }
        let node = container.node();
        match release_reason {
            Some(ReleaseReason::NotStarted(error)) => {
                let why = format!("node {node} did not start it: {error}");
                let refusals = self.refused_starts.entry(task).or_default();
                *refusals += 1;
                if *refusals >= MAX_REFUSED_STARTS {
                    return self.summary.record(task, &Completion::new(end.id, ExitStatus::INVALID, why));
                }
                self.notice(format!("task {task} waits again; {why}"));
                self.delayed.push_back((self.now + RESTART_DELAY, task, restart_mb));
            }
            Some(ReleaseReason::NoRoomToGrow) => {
                self.notice(format!(
                    "task {task} had no room to grow on {node}; it will start again with {restart_mb} MiB"
                ));
                self.wait(task, restart_mb);
            }
            None => {
                let why = end.diagnostics.lines().next().unwrap_or_default().trim_end_matches('.');
                self.notice(format!("task {task} lost its container ({why}); it will run again"));
                self.delayed.push_back((self.now + RESTART_DELAY, task, restart_mb));
            }
        }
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
        // If the job is over, its summary is about to report the failure.
        if !self.spec.gang && self.summary.ended < self.total {
            self.notice(failed);
        }
    }

    fn wait(&mut self, task: u32, memory_mb: i64) {
        self.waiting.entry(memory_mb).or_default().insert(task);
        self.changed_asks.insert(memory_mb);
    }

    fn release(&mut self, id: ContainerId, why: ReleaseReason) {
        if let Some(run) = self.runs.get_mut(&id) {
            run.release_reason = Some(why);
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
