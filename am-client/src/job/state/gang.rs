//! `--gang`: the tasks start together, and if one does not succeed, all are stopped and start again together.
//!
//! The job decides about a restart when the last task has ended. A gang that has lost a container uses no retry, even if
//! other tasks have failed, because tasks fail when their peer vanishes, often before the RM declares its node lost.
//!
//! The RM's history covers only the time since the last restart. A task that is neither running nor in that history has
//! lost its container. So a new AM comes to the same decision as the one before it would have.

use model::records::{Completion, ExitStatus, GangRestarts, TaskNotes};

use super::{Effect, Job, RESTART_DELAY, ReleaseReason, Run};
use crate::job::summary::{Summary, failure};

#[derive(Debug, Default)]
pub(super) struct Gang {
    restarts: GangRestarts,
    /// The memory with which each task starts.
    memory_mb: i64,
    is_started: bool,
    is_stopping: bool,
    /// How the first lost container was lost, and how the first task failed, since the last restart.
    loss: Option<String>,
    failure: Option<String>,
    /// Nodes have refused too often to start one of the tasks.
    cannot_start: bool,
    /// Several tasks count as failed on the word of the RM's history, which does not tell failed tasks from stopped ones.
    pub(super) may_blame_stopped_tasks: bool,
    /// The gang has been stopped, and does not start again.
    pub(super) has_failed: bool,
}

impl Gang {
    pub(super) fn new(memory_mb: i64, restarts: GangRestarts) -> Self {
        Self { restarts, memory_mb, ..Self::default() }
    }
}

impl Job {
    /// Goes on from where the last AM was. The job already has the running and the ended tasks.
    pub(super) fn resume_gang(&mut self) {
        let known = self.runs.len() as u32 + self.summary.ended;
        let Some(gang) = self.gang.as_mut().filter(|_| known > 0) else { return };
        gang.is_started = true;
        if known < self.total {
            gang.loss = Some("a task lost its container while the job had no AM".to_owned());
        }
        gang.may_blame_stopped_tasks = self.summary.failed.len() > 1;
        if !self.summary.failed.is_empty() {
            gang.failure = Some("a task failed before the AM restarted".to_owned());
        }
        if gang.loss.is_some() || gang.failure.is_some() {
            self.stop_gang();
        }
    }

    /// Call it in every attempt but the first. A gang that has lost all its containers leaves no trace in the RM's history,
    /// so it counts as restarted even if it was still waiting. A count that is too low could make a task overwrite its
    /// checkpoint.
    pub(in crate::job) fn count_unseen_restart(&mut self) {
        let is_waiting = |gang: &&mut Gang| !gang.is_started && !gang.is_stopping;
        // If the tasks are delayed, this attempt has already counted a restart.
        if let Some(gang) = self.gang.as_mut().filter(is_waiting).filter(|_| self.delayed.is_empty()) {
            gang.restarts.count = gang.restarts.count.saturating_add(1);
            self.effects.push(Effect::Note(TaskNotes { gang: gang.restarts, ..TaskNotes::default() }));
        }
    }

    /// The tasks start once all have containers, since each must be told the hosts of the others.
    pub(super) fn start_gang_if_whole(&mut self) {
        let Some(gang) = self.gang.as_mut().filter(|_| self.runs.len() == self.total as usize) else {
            return;
        };
        gang.is_started = true;
        let mut members: Vec<_> = self.runs.values().map(|run| run.container.clone()).collect();
        members.sort_unstable_by_key(|container| container.task());
        self.effects.push(Effect::StartGang { members, restarts: gang.restarts.count });
    }

    pub(super) fn on_member_completed(&mut self, run: Run, end: &Completion) {
        let Some(mut gang) = self.gang.take() else { return };
        let task = run.task;
        if end.exit == ExitStatus::SUCCESS {
            self.summary.record(task, end);
        } else if self.was_killed(task) {
            self.record_kill(task, Some(end));
        } else if end.exit.is_blameless() {
            gang.memory_mb = gang.memory_mb.max(run.restart_mb);
            gang.cannot_start |= self.has_been_refused_too_often(&run, end);
            gang.loss.get_or_insert_with(|| run.describe_loss(end));
        } else if !(gang.is_stopping && end.exit == ExitStatus::KILLED_BY_MASTER) {
            self.summary.record(task, end);
            gang.failure.get_or_insert_with(|| failure(task, end.exit));
        }
        let must_stop = gang.is_stopping || end.exit != ExitStatus::SUCCESS;
        self.gang = Some(gang);
        if must_stop {
            self.stop_gang();
        }
    }

    /// Stops the tasks that still run. If none does, it restarts the gang or ends the job.
    pub(super) fn stop_gang(&mut self) {
        let Some(gang) = &mut self.gang else { return };
        let is_started = gang.is_started;
        if !std::mem::replace(&mut gang.is_stopping, true) {
            self.delayed.clear();
            self.changed_asks.extend(std::mem::take(&mut self.waiting).into_keys());
            for id in Vec::from_iter(self.runs.keys().copied()) {
                if is_started { self.stop(id) } else { self.release(id, ReleaseReason::NotStopped) }
            }
        }
        if self.runs.is_empty() {
            self.restart_gang_or_fail();
        }
    }

    fn restart_gang_or_fail(&mut self) {
        let Some(gang) = &mut self.gang else { return };
        let GangRestarts { count, mut retries } = gang.restarts;
        let may_restart = self.kills.stored.is_empty() && !gang.cannot_start;
        let notice = match (&gang.loss, &gang.failure) {
            (Some(loss), _) if may_restart => format!("{loss}; the whole gang will run again"),
            (None, Some(failure)) if may_restart && retries < self.spec.retries => {
                retries += 1;
                format!("{failure}; retry {retries} of {} for the whole gang", self.spec.retries)
            }
            _ => {
                gang.has_failed = true;
                return;
            }
        };
        let memory_mb = gang.memory_mb;
        let restarts = GangRestarts { count: count.saturating_add(1), retries };
        *gang = Gang::new(memory_mb, restarts);
        self.summary = Summary::default();
        self.effects.push(Effect::Note(TaskNotes { gang: restarts, ..TaskNotes::default() }));
        let until = self.now + RESTART_DELAY;
        self.delayed.extend((0..self.total).map(|task| (until, task, memory_mb)));
        self.notice(notice);
    }
}
