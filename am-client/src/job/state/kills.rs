//! `heddle task kill`. The job acts on a kill only once the RM has stored it, so no later AM runs the task again.

use std::collections::BTreeSet;
use std::time::Duration;

use model::records::{Completion, TaskNotes, TaskSet};

use super::{Effect, Job};
use crate::job::summary::killed;

/// How long the answer to a kill waits for the task to end.
const ANSWER_DELAY: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub(super) struct Kills {
    /// The kills that the RM has yet to store.
    asked: BTreeSet<u32>,
    pub(super) stored: TaskSet,
    answer_by: Duration,
}

impl Kills {
    pub(super) fn are_under_way(&self, now: Duration) -> bool {
        !self.asked.is_empty() || now < self.answer_by
    }
}

impl Job {
    /// Begins the kill if it is new and possible. Returns false once the order can be answered.
    pub(super) fn kill_is_under_way(&mut self, task: u32) -> bool {
        if self.kills.stored.contains(task) {
            return self.now < self.kills.answer_by && self.run_of(task).is_some();
        }
        if self.has_ended(task) || !self.spec.tasks_to_run().contains(task) {
            return false;
        }
        if self.kills.asked.insert(task) {
            let killed = std::iter::once(task..task + 1).collect();
            self.effects.push(Effect::Note(TaskNotes { killed, ..TaskNotes::default() }));
        }
        true
    }

    pub(in crate::job) fn on_kills_stored(&mut self, stored: &TaskSet) {
        let tasks: Vec<_> = self.kills.asked.extract_if(.., |task| stored.contains(*task)).collect();
        for task in tasks {
            self.kills.answer_by = self.now + ANSWER_DELAY;
            self.kill(task);
        }
    }

    /// A task that succeeded before its kill took effect has still succeeded.
    pub(super) fn was_killed(&self, task: u32) -> bool {
        self.kills.stored.contains(task) && !self.summary.succeeded.contains(task)
    }

    pub(super) fn kill(&mut self, task: u32) {
        self.kills.stored.insert(task);
        let running = self.run_of(task).map(|run| run.container.id());
        if running.is_none() && !self.has_ended(task) {
            self.withdraw(task);
            self.record_kill(task, None);
        }
        if self.gang.is_some() {
            self.stop_gang();
        } else if let Some(id) = running {
            self.stop(id);
        }
    }

    pub(super) fn record_kill(&mut self, task: u32, end: Option<&Completion>) {
        self.summary.record_kill(task, end);
        self.announce_failure(killed(task));
    }

    fn has_ended(&self, task: u32) -> bool {
        self.summary.succeeded.contains(task) || self.summary.failed.contains(task)
    }

    fn withdraw(&mut self, task: u32) {
        self.backlog.remove(task);
        self.delayed.retain(|(_, delayed, _)| *delayed != task);
        for (memory_mb, tasks) in &mut self.waiting {
            if tasks.remove(task) {
                self.changed_asks.insert(*memory_mb);
            }
        }
    }
}
