//! Resizing, promoting and demoting running tasks, on a user's order or automatically.

use std::collections::BTreeMap;
use std::time::Duration;

use model::records::{ContainerId, ExecutionType, Resources, UpdateError, UpdateFault, UpdateKind};

use super::{Effect, Job, Run};
use crate::container::Container;
use crate::job::control::{Answer, Listing, RunningTask, TaskChange, TaskOrder};
use crate::master::Update;

/// How long the job makes no automatic update of a task after the RM or the node has refused one.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(2);

/// The updates of one container that are in progress.
#[derive(Debug, Default)]
pub(super) struct PendingUpdates {
    /// This and `execution` are what the RM has been asked for.
    pub(super) size: Option<Resources>,
    execution: Option<ExecutionType>,
    /// The RM has granted an update, and the node does not enforce it yet.
    is_applying: bool,
    /// A user demoted the container, so the job does not promote it automatically.
    is_pinned: bool,
    /// The user's last order was a resize. That order is complete even if a promotion is still waiting.
    was_resized: bool,
    refusal: Option<String>,
    /// The job makes no automatic update before this time.
    no_updates_until: Duration,
}

impl Run {
    pub(super) fn may_be_updated(&self, now: Duration) -> bool {
        self.release_reason.is_none() && !self.updates.is_applying && now >= self.updates.no_updates_until
    }

    pub(super) fn ask(&mut self, update: Update, now: Duration) -> Effect {
        match &update {
            Update::Increase(size) | Update::Decrease(size) => self.updates.size = Some(size.clone()),
            Update::Promote => self.updates.execution = Some(ExecutionType::Guaranteed),
            Update::Demote => self.updates.execution = Some(ExecutionType::Opportunistic),
        }
        self.updates.refusal = None;
        // One call carries one update for a container, so an immediate second update would replace this one.
        self.updates.no_updates_until = now + Duration::from_millis(50);
        Effect::Update(self.container.clone(), update)
    }

    fn describe(&self, order: TaskOrder, now: Duration) -> RunningTask {
        let PendingUpdates { size, execution, is_applying, refusal, was_resized, .. } = &self.updates;
        let execution = execution.filter(|_| order == TaskOrder::List || !was_resized);
        let pending = match (size, execution) {
            (Some(size), _) => {
                let plural = if size.vcores == 1 { "" } else { "s" };
                Some(format!("room for {} MiB and {} vcore{plural}", size.memory_mb, size.vcores))
            }
            (_, Some(ExecutionType::Guaranteed)) => Some("guaranteed room".to_owned()),
            (_, Some(ExecutionType::Opportunistic)) => Some("its demotion".to_owned()),
            _ => is_applying.then(|| "its node".to_owned()),
        };
        RunningTask {
            task: self.task,
            container: self.container.id(),
            node: self.container.node().clone(),
            memory_mb: self.container.size().memory_mb,
            vcores: self.container.size().vcores,
            execution: self.container.execution(),
            seconds: now.saturating_sub(self.started).as_secs(),
            pending,
            refusal: refusal.clone(),
        }
    }
}

impl Job {
    /// Returns `None` if the order has no answer yet. The caller repeats it after the next event.
    pub(in crate::job) fn on_order(&mut self, order: TaskOrder, now: Duration) -> Option<Answer> {
        self.now = now;
        if let TaskOrder::Kill(task) = order
            && self.kill_is_under_way(task)
        {
            return None;
        }
        let answer = self.answer(order, now);
        let is_changing =
            answer.iter().flat_map(|listing| &listing.running).any(|task| task.pending.is_some());
        (!(is_changing && matches!(order, TaskOrder::Await(_)))).then_some(answer)
    }

    fn answer(&mut self, order: TaskOrder, now: Duration) -> Answer {
        let mut listing = Listing { tasks: self.spec.tasks, ..Listing::default() };
        match order {
            TaskOrder::List => {
                listing.running = self.runs.values().map(|run| run.describe(order, now)).collect();
                listing.running.sort_unstable_by_key(|running| running.task);
                listing.succeeded = self.summary.succeeded.clone();
                listing.indexes = self.spec.indexes.is_some().then(|| self.spec.tasks_to_run());
                listing.failed = self.summary.failed.clone();
            }
            TaskOrder::Kill(task) => match self.run_of(task) {
                Some(run) => listing.running.push(run.describe(order, now)),
                None if self.was_killed(task) => listing.failed.insert(task),
                None => return Err(self.why_not_running(task)),
            },
            TaskOrder::Show(task) | TaskOrder::Await(task) | TaskOrder::Change(task, _) => {
                let id = self.container_of(task)?;
                if let TaskOrder::Change(_, change) = order {
                    self.change(id, change)?;
                }
                listing.running.extend(self.runs.get(&id).map(|run| run.describe(order, now)));
            }
        }
        Ok(listing)
    }

    pub(super) fn on_updated(&mut self, kind: UpdateKind, container: Container) {
        let Some(run) = self.runs.get_mut(&container.id()) else { return };
        run.updates.confirm(kind);
        if kind == UpdateKind::Demote {
            // The RM drops a waiting increase when it demotes the container.
            run.updates.size = None;
        }
        run.updates.is_applying = true;
        run.memory.restart(self.now);
        run.container = container.clone();
        self.effects.push(Effect::Apply(container));
    }

    pub(super) fn on_update_refused(&mut self, error: &UpdateError) {
        let Some(run) = self.runs.get_mut(&error.request.id) else { return };
        run.updates.confirm(error.request.kind);
        let why = match error.fault {
            UpdateFault::InvalidContainerId => "its container has ended",
            UpdateFault::OutsideAllowedRange => "that is more than its queue allows one container",
            UpdateFault::IncorrectVersion | UpdateFault::UpdateOutstanding => {
                "another change came first; try again"
            }
        };
        run.updates.refusal = Some(format!("the RM refused: {why} ({})", error.fault));
        if error.fault != UpdateFault::IncorrectVersion {
            run.updates.no_updates_until = self.now + PAUSE_AFTER_REFUSAL;
        }
    }

    pub(super) fn on_applied(&mut self, id: ContainerId, version: i32, refusal: Option<String>) {
        let Some(run) = self.runs.get_mut(&id) else { return };
        if run.container.version() == version {
            run.updates.is_applying = false;
            if refusal.is_some() {
                run.updates.refusal = refusal;
                run.updates.no_updates_until = self.now + PAUSE_AFTER_REFUSAL;
            }
        }
    }

    /// Asks to promote the longest-running task on each node, since a promotion needs room on the task's own node.
    pub(super) fn promote_oldest(&mut self) {
        let mut oldest = BTreeMap::new();
        // Ids rise with each grant, so this goes from the oldest run to the youngest.
        for run in self.runs.values_mut() {
            if run.container.execution() == ExecutionType::Opportunistic && !run.updates.is_pinned {
                oldest.entry(run.container.node().clone()).or_insert(run);
            }
        }
        for run in oldest.into_values() {
            if run.updates.execution.is_none() && run.updates.size.is_none() && run.may_be_updated(self.now) {
                self.effects.push(run.ask(Update::Promote, self.now));
            }
        }
    }

    fn container_of(&self, task: u32) -> Result<ContainerId, String> {
        let found = self.runs.values().find(|run| run.task == task && run.release_reason.is_none());
        found.map(|run| run.container.id()).ok_or_else(|| self.why_not_running(task))
    }

    fn why_not_running(&self, task: u32) -> String {
        match task {
            _ if task >= self.spec.tasks => {
                format!("there is no task {task}; the last is {}", self.spec.tasks - 1)
            }
            _ if !self.spec.tasks_to_run().contains(task) => format!("this job does not run task {task}"),
            _ if self.summary.succeeded.contains(task) => format!("task {task} has already succeeded"),
            _ if self.summary.failed.contains(task) => format!("task {task} has already failed"),
            _ => format!("task {task} is not running; it waits for a container"),
        }
    }

    /// Carries out a user's order. It does nothing if the task already has that size or execution type.
    fn change(&mut self, id: ContainerId, change: TaskChange) -> Result<(), String> {
        let Some(run) = self.runs.get_mut(&id) else { return Ok(()) };
        let is_guaranteed = run.container.execution() == ExecutionType::Guaranteed;
        let is_changing = run.updates.execution.is_some();
        let update = match change {
            TaskChange::Demote if is_changing && !is_guaranteed => {
                return Err(format!(
                    "task {} is opportunistic, and its promotion cannot be called off",
                    run.task
                ));
            }
            TaskChange::Promote if is_changing && is_guaranteed => {
                return Err(format!("task {} is being demoted; try again", run.task));
            }
            TaskChange::Promote | TaskChange::Demote => {
                run.updates.is_pinned = change == TaskChange::Demote;
                let is_needed = !is_changing && is_guaranteed == run.updates.is_pinned;
                is_needed.then_some(if is_guaranteed { Update::Demote } else { Update::Promote })
            }
            TaskChange::Resize { memory_mb, vcores } => {
                let present = run.container.size();
                let memory_mb = memory_mb.map_or(present.memory_mb, |size| round_up(size, self.step_mb));
                let target = Resources::new(memory_mb, vcores.unwrap_or(present.vcores));
                let update = resize(present, target, run.updates.size.is_some())?;
                run.memory.floor_mb = memory_mb;
                update
            }
        };
        run.updates.refusal = None;
        run.updates.was_resized = matches!(change, TaskChange::Resize { .. });
        if let Some(update) = update {
            self.effects.push(run.ask(update, self.now));
        }
        Ok(())
    }
}

impl PendingUpdates {
    fn confirm(&mut self, kind: UpdateKind) {
        match kind {
            UpdateKind::Increase | UpdateKind::Decrease => self.size = None,
            UpdateKind::Promote | UpdateKind::Demote => self.execution = None,
        }
    }
}

/// Chooses the update for a new size. A decrease to the present size cancels a waiting increase.
fn resize(present: &Resources, target: Resources, is_resizing: bool) -> Result<Option<Update>, String> {
    if target.memory_mb <= 0 || target.vcores <= 0 {
        Err("a task needs some memory and at least one vcore".to_owned())
    } else if target == *present && !is_resizing {
        Ok(None)
    } else if target.fits_in(present) {
        Ok(Some(Update::Decrease(target)))
    } else if present.fits_in(&target) {
        Ok(Some(Update::Increase(target)))
    } else {
        Err(format!("going from {present} to {target} both grows and shrinks; change one at a time"))
    }
}

pub(super) fn round_up(memory_mb: i64, step_mb: i64) -> i64 {
    (memory_mb.saturating_add(step_mb - 1) / step_mb).saturating_mul(step_mb)
}
