//! A job's decisions. Events and the time go in, and effects come out. No I/O and no clock.
//!
//! A task waits, runs in a container, and ends or waits again. Only the RM's word that a container has
//! completed ends a run, even one that the job gave up itself. So the job and the RM count alike, and
//! an AM that starts from the RM's record agrees with the one before it.

mod elastic;
#[cfg(test)]
mod tests;
mod updates;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem::take;
use std::time::Duration;

use model::records::{
    Completion, ContainerId, ContainerStatus, ExitStatus, FinalStatus, NodeId, TaskHistory, TaskSet,
};

use self::elastic::Appetite;
use self::updates::Changes;
use super::Spec;
use super::summary::{Summary, failure};
use crate::{Container, Error, Event, Update};

/// How long a task that was turned away rests, so that a full or broken node cannot spin the job.
const REST: Duration = Duration::from_millis(500);
/// After this many, a task that no node will start has failed.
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
    /// Bring the node up to this version, and then report [`Outcome::Applied`].
    Apply(Container),
    /// Report [`Outcome::Measured`].
    Measure(NodeId, Vec<ContainerId>),
    /// A line for the user.
    Notice(String),
}

/// What came of a call to a node.
#[derive(Debug)]
pub(super) enum Outcome {
    NotStarted(Vec<(ContainerId, Error)>),
    Applied { id: ContainerId, version: i32, refusal: Option<String> },
    Measured(NodeId, Vec<ContainerStatus>),
}

#[derive(Debug)]
pub(super) struct Job {
    spec: Spec,
    /// The scheduler rounds memory up to multiples of this.
    step_mb: i64,
    now: Duration,
    /// By the memory to start with, which is more for a task that outgrew its last node.
    waiting: BTreeMap<i64, TaskSet>,
    changed_asks: BTreeSet<i64>,
    /// When each may wait again, the task, and its memory.
    resting: VecDeque<(Duration, u32, i64)>,
    runs: BTreeMap<ContainerId, Run>,
    failures: BTreeMap<u32, u32>,
    refused_starts: BTreeMap<u32, u32>,
    /// While running tasks are short of memory, no more are started.
    is_short: bool,
    short_until: Duration,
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
    /// Why the job has released it.
    given_up: Option<GiveUp>,
    changes: Changes,
    appetite: Appetite,
}

#[derive(Debug)]
enum GiveUp {
    NotStarted(Error),
    NoRoomToGrow,
}

impl Job {
    pub(super) fn new(spec: Spec, step_mb: i64, history: &TaskHistory, survivors: &[Container]) -> Self {
        let spent = history.failures.iter().filter(|(_, failures)| **failures > spec.retries);
        let failed: TaskSet = spent.map(|(task, _)| *task..task.saturating_add(1)).collect();
        let mut waiting = TaskSet::default();
        waiting.insert_range(0..spec.tasks);
        for task in history.succeeded.ranges().chain(failed.ranges()).flatten() {
            waiting.remove(task);
        }
        let mut job = Self {
            step_mb: step_mb.max(1),
            now: Duration::ZERO,
            waiting: [(spec.memory_mb, waiting)].into(),
            changed_asks: [spec.memory_mb].into(),
            resting: VecDeque::new(),
            runs: BTreeMap::new(),
            failures: history.failures.clone(),
            refused_starts: BTreeMap::new(),
            is_short: false,
            short_until: Duration::ZERO,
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
        if !job.runs.is_empty() || job.summary.ended() > 0 {
            let (running, ended) = (job.runs.len(), job.summary.ended());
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
            // A task cannot be asked to hurry, and one on a lost node completes by itself.
            Event::PreemptionNotice(_) | Event::NodeChanged(_) => {}
        }
    }

    pub(super) fn on_outcome(&mut self, outcome: Outcome, now: Duration) {
        self.now = now;
        match outcome {
            Outcome::NotStarted(failures) => {
                failures.into_iter().for_each(|(id, error)| self.give_up(id, GiveUp::NotStarted(error)));
            }
            Outcome::Applied { id, version, refusal } => self.on_applied(id, version, refusal),
            Outcome::Measured(node, statuses) => self.on_measured(&node, &statuses),
        }
    }

    pub(super) fn needs_ticks(&self) -> bool {
        let is_tended = self.spec.is_elastic() || self.spec.opportunistic;
        self.is_short || !self.resting.is_empty() || (is_tended && !self.runs.is_empty())
    }

    pub(super) fn on_tick(&mut self, now: Duration) {
        self.now = now;
        while let Some((_, task, memory_mb)) = self.resting.pop_front_if(|(until, ..)| *until <= now) {
            self.wait(task, memory_mb);
        }
        if self.spec.is_elastic() {
            self.tend_memory();
        }
        if self.spec.opportunistic {
            self.promote_oldest();
        }
    }

    pub(super) fn take_effects(&mut self) -> Vec<Effect> {
        for memory_mb in take(&mut self.changed_asks) {
            let tasks = self.waiting.get(&memory_mb).filter(|_| !self.is_short).cloned().unwrap_or_default();
            self.effects.push(Effect::Ask { memory_mb, tasks });
        }
        take(&mut self.effects)
    }

    pub(super) fn progress(&self) -> f32 {
        self.summary.ended() as f32 / self.spec.tasks as f32
    }

    /// The final status and the diagnostics, once the job is over. A gang is over at its first failure,
    /// since the other members would wait for the failed one for ever.
    pub(super) fn verdict(&self) -> Option<(FinalStatus, String)> {
        let has_failed = !self.summary.failed.is_empty();
        let status = if has_failed { FinalStatus::Failed } else { FinalStatus::Succeeded };
        let is_over = self.summary.ended() >= self.spec.tasks || (self.spec.gang && has_failed);
        is_over.then(|| (status, self.summary.text(self.spec.tasks)))
    }

    /// Gives a container to its task, or back to the RM if that task does not wait.
    fn admit(&mut self, container: &Container) -> Option<u32> {
        let waiter = container.task().and_then(|task| {
            self.waiting
                .iter_mut()
                .find_map(|(memory_mb, tasks)| tasks.remove(task).then_some((task, *memory_mb)))
        });
        let Some((task, restart_mb)) = waiter else {
            self.effects.push(Effect::Release(container.id()));
            // The RM has counted this grant against tasks that still wait.
            self.changed_asks.extend(self.waiting.keys());
            return None;
        };
        let run = Run {
            task,
            container: container.clone(),
            started: self.now,
            restart_mb,
            given_up: None,
            changes: Changes::default(),
            appetite: Appetite::new(self.spec.memory_mb, self.now),
        };
        self.runs.insert(container.id(), run);
        Some(task)
    }

    fn on_completed(&mut self, end: &Completion) {
        let Some(Run { task, restart_mb, given_up, container, .. }) = self.runs.remove(&end.id) else {
            return;
        };
        if end.exit == ExitStatus::SUCCESS {
            return self.summary.record(task, end);
        }
        if !end.exit.is_blameless() {
            return self.on_failed(task, restart_mb, end);
        }
        let node = container.node();
        match given_up {
            Some(GiveUp::NotStarted(error)) => {
                let why = format!("node {node} did not start it: {error}");
                let refusals = self.refused_starts.entry(task).or_default();
                *refusals += 1;
                if *refusals >= MAX_REFUSED_STARTS {
                    return self.summary.record(task, &Completion::new(end.id, ExitStatus::INVALID, why));
                }
                self.notice(format!("task {task} waits again; {why}"));
                self.resting.push_back((self.now + REST, task, restart_mb));
            }
            Some(GiveUp::NoRoomToGrow) => {
                self.notice(format!(
                    "task {task} had no room to grow on {node}; it will start again with {restart_mb} MiB"
                ));
                self.wait(task, restart_mb);
            }
            None => {
                let why = end.diagnostics.lines().next().unwrap_or_default().trim_end_matches('.');
                self.notice(format!("task {task} lost its container ({why}); it will run again"));
                self.resting.push_back((self.now + REST, task, restart_mb));
            }
        }
    }

    fn on_failed(&mut self, task: u32, restart_mb: i64, end: &Completion) {
        let (failed, retries) = (failure(task, end.exit), self.spec.retries);
        let count = self.failures.remove(&task).unwrap_or(0).saturating_add(1);
        if count <= retries {
            self.failures.insert(task, count);
            self.notice(format!("{failed}; retry {count} of {retries}"));
            return self.wait(task, restart_mb);
        }
        self.summary.record(task, end);
        if self.verdict_is_far() {
            self.notice(failed);
        }
    }

    /// Whether a failure is news, or the summary is about to tell of it anyway.
    fn verdict_is_far(&self) -> bool {
        !self.spec.gang && self.summary.ended() < self.spec.tasks
    }

    fn wait(&mut self, task: u32, memory_mb: i64) {
        self.waiting.entry(memory_mb).or_default().insert(task);
        self.changed_asks.insert(memory_mb);
    }

    fn give_up(&mut self, id: ContainerId, why: GiveUp) {
        if let Some(run) = self.runs.get_mut(&id) {
            run.given_up = Some(why);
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
