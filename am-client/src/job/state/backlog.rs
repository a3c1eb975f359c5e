//! `--max-parallel`. The job asks for a task's container only when fewer tasks than that have been asked for and have not
//! ended. So the RM cannot grant too many, and a task that runs again keeps its place.

use model::records::TaskSet;

use super::Job;

/// The tasks that the job has not asked for yet.
#[derive(Debug, Default)]
pub(super) struct Backlog {
    tasks: TaskSet,
    /// It is kept because counting the tasks takes a scan.
    count: u32,
}

impl Backlog {
    pub(super) fn remove(&mut self, task: u32) {
        self.count -= u32::from(self.tasks.remove(task));
    }
}

impl Job {
    fn max_parallel(&self) -> Option<u32> {
        self.spec.sweep.max_parallel.filter(|_| !self.spec.gang).map(|limit| limit.max(1))
    }

    /// Moves the waiting tasks into the backlog, if the job has a limit.
    pub(super) fn fill_backlog(&mut self) {
        if self.max_parallel().is_some() {
            let tasks = self.waiting.remove(&self.spec.memory_mb).unwrap_or_default();
            self.backlog = Backlog { count: tasks.len(), tasks };
        }
    }

    pub(super) fn take_from_backlog(&mut self) {
        while let Some(task) = self.backlog.tasks.first()
            && Some(self.total.saturating_sub(self.summary.ended + self.backlog.count)) < self.max_parallel()
        {
            self.backlog.remove(task);
            self.wait(task, self.spec.memory_mb);
        }
    }
}
