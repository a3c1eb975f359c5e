//! Resizing, promoting and demoting running tasks, by hand or by policy.

use std::collections::BTreeMap;
use std::time::Duration;

use model::records::{ContainerId, ExecutionType, Resources, UpdateError, UpdateFault, UpdateKind};

use super::{Effect, Job, Run};
use crate::job::control::{Answer, Change, Listing, Order, RunningTask};
use crate::{Container, Update};

/// How long a policy leaves a task alone after the RM or the node refused a change to it.
const AFTER_REFUSAL: Duration = Duration::from_secs(2);

/// The changes to one container that are under way.
#[derive(Debug, Default)]
pub(super) struct Changes {
    /// What the RM has been asked for.
    pub(super) size: Option<Resources>,
    execution: Option<ExecutionType>,
    /// The RM has agreed, and the node is yet to follow.
    is_applying: bool,
    /// A user demoted it, so it is not promoted again unasked.
    is_pinned: bool,
    /// A user's last order was a resize, which is done whether or not a promotion still waits.
    was_resized: bool,
    refusal: Option<String>,
    /// No policy asks for anything before then.
    quiet_until: Duration,
}

impl Run {
    pub(super) fn is_open_to_change(&self, now: Duration) -> bool {
        self.given_up.is_none() && !self.changes.is_applying && now >= self.changes.quiet_until
    }

    pub(super) fn ask(&mut self, update: Update, now: Duration) -> Effect {
        match &update {
            Update::Increase(size) | Update::Decrease(size) => self.changes.size = Some(size.clone()),
            Update::Promote => self.changes.execution = Some(ExecutionType::Guaranteed),
            Update::Demote => self.changes.execution = Some(ExecutionType::Opportunistic),
        }
        self.changes.refusal = None;
        // One call carries one update for a container, so a second would push this one out.
        self.changes.quiet_until = now + Duration::from_millis(50);
        Effect::Update(self.container.clone(), update)
    }

    fn describe(&self, order: Order, now: Duration) -> RunningTask {
        let Changes { size, execution, is_applying, refusal, was_resized, .. } = &self.changes;
        let execution = execution.filter(|_| order == Order::List || !was_resized);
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
    /// `None` for an order that must be given again after the next event.
    pub(in crate::job) fn on_order(&mut self, order: Order, now: Duration) -> Option<Answer> {
        self.now = now;
        let answer = self.answer(order, now);
        let is_changing =
            answer.iter().flat_map(|listing| &listing.running).any(|task| task.pending.is_some());
        (!(is_changing && matches!(order, Order::Await(_)))).then_some(answer)
    }

    fn answer(&mut self, order: Order, now: Duration) -> Answer {
        let mut listing = Listing { tasks: self.spec.tasks, ..Listing::default() };
        match order {
            Order::List => {
                listing.running = self.runs.values().map(|run| run.describe(order, now)).collect();
                listing.running.sort_unstable_by_key(|running| running.task);
                (listing.succeeded, listing.failed) =
                    (self.summary.succeeded.clone(), self.summary.failed.clone());
            }
            Order::Show(task) | Order::Await(task) | Order::Change(task, _) => {
                let id = self.container_of(task)?;
                if let Order::Change(_, change) = order {
                    self.change(id, change)?;
                }
                listing.running.extend(self.runs.get(&id).map(|run| run.describe(order, now)));
            }
        }
        Ok(listing)
    }

    pub(super) fn on_updated(&mut self, kind: UpdateKind, container: Container) {
        let Some(run) = self.runs.get_mut(&container.id()) else { return };
        run.changes.settle(kind);
        // The RM drops an increase that waits when it demotes the container.
        run.changes.size.take_if(|_| kind == UpdateKind::Demote);
        run.changes.is_applying = true;
        run.appetite.restart(self.now);
        run.container = container.clone();
        self.effects.push(Effect::Apply(container));
    }

    pub(super) fn on_update_refused(&mut self, error: &UpdateError) {
        let Some(run) = self.runs.get_mut(&error.request.id) else { return };
        run.changes.settle(error.request.kind);
        let why = match error.fault {
            UpdateFault::InvalidContainerId => "its container has ended",
            UpdateFault::OutsideAllowedRange => "that is more than its queue allows one container",
            UpdateFault::IncorrectVersion | UpdateFault::UpdateOutstanding => {
                "another change came first; try again"
            }
        };
        run.changes.refusal = Some(format!("the RM refused: {why} ({})", error.fault));
        if error.fault != UpdateFault::IncorrectVersion {
            run.changes.quiet_until = self.now + AFTER_REFUSAL;
        }
    }

    pub(super) fn on_applied(&mut self, id: ContainerId, version: i32, refusal: Option<String>) {
        let Some(run) = self.runs.get_mut(&id) else { return };
        if run.container.version() == version {
            run.changes.is_applying = false;
            if refusal.is_some() {
                (run.changes.refusal, run.changes.quiet_until) = (refusal, self.now + AFTER_REFUSAL);
            }
        }
    }

    /// A promotion needs room on the task's own node, so each node's longest-running task stands in line.
    pub(super) fn promote_oldest(&mut self) {
        let mut oldest = BTreeMap::new();
        // Ids rise with each grant, so this goes from the oldest run to the youngest.
        for run in self.runs.values_mut() {
            if run.container.execution() == ExecutionType::Opportunistic && !run.changes.is_pinned {
                oldest.entry(run.container.node().clone()).or_insert(run);
            }
        }
        for run in oldest.into_values() {
            if run.changes.execution.is_none()
                && run.changes.size.is_none()
                && run.is_open_to_change(self.now)
            {
                self.effects.push(run.ask(Update::Promote, self.now));
            }
        }
    }

    fn container_of(&self, task: u32) -> Result<ContainerId, String> {
        let found = self.runs.values().find(|run| run.task == task && run.given_up.is_none());
        found.map(|run| run.container.id()).ok_or_else(|| match task {
            _ if task >= self.spec.tasks => {
                format!("there is no task {task}; the last is {}", self.spec.tasks - 1)
            }
            _ if self.summary.succeeded.contains(task) => format!("task {task} has already succeeded"),
            _ if self.summary.failed.contains(task) => format!("task {task} has already failed"),
            _ => format!("task {task} is not running; it waits for a container"),
        })
    }

    /// A task that already is as the user wants it stays as it is.
    fn change(&mut self, id: ContainerId, change: Change) -> Result<(), String> {
        let Some(run) = self.runs.get_mut(&id) else { return Ok(()) };
        let is_guaranteed = run.container.execution() == ExecutionType::Guaranteed;
        let is_changing = run.changes.execution.is_some();
        let update = match change {
            Change::Demote if is_changing && !is_guaranteed => {
                return Err(format!(
                    "task {} is opportunistic, and its promotion cannot be called off",
                    run.task
                ));
            }
            Change::Promote if is_changing && is_guaranteed => {
                return Err(format!("task {} is being demoted; try again", run.task));
            }
            Change::Promote | Change::Demote => {
                run.changes.is_pinned = change == Change::Demote;
                let is_needed = !is_changing && is_guaranteed == run.changes.is_pinned;
                is_needed.then_some(if is_guaranteed { Update::Demote } else { Update::Promote })
            }
            Change::Resize { memory_mb, vcores } => {
                let present = run.container.size();
                let memory_mb = memory_mb.map_or(present.memory_mb, |size| round_up(size, self.step_mb));
                let target = Resources::new(memory_mb, vcores.unwrap_or(present.vcores));
                let update = resize(present, target, run.changes.size.is_some())?;
                run.appetite.floor_mb = memory_mb;
                update
            }
        };
        run.changes.refusal = None;
        run.changes.was_resized = matches!(change, Change::Resize { .. });
        self.effects.extend(update.map(|update| run.ask(update, self.now)));
        Ok(())
    }
}

impl Changes {
    fn settle(&mut self, kind: UpdateKind) {
        match kind {
            UpdateKind::Increase | UpdateKind::Decrease => self.size = None,
            UpdateKind::Promote | UpdateKind::Demote => self.execution = None,
        }
    }
}

/// A decrease to the present size calls off an increase that waits.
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
