//! Numbered tasks. An ask may carry task indexes, so that the RM can tell a restarted AM which
//! tasks have finished.

use std::collections::BTreeMap;
use std::ops::Range;

use schema::Since;
use serde::{Deserialize, Serialize};

use super::named_enum;

named_enum! {
    /// The state of a task of a `heddle run` job.
    TaskState {
        /// It waits for its first run, or for another.
        Waiting = "WAITING",
        Running = "RUNNING",
        Succeeded = "SUCCEEDED",
        Failed = "FAILED",
        /// Its last run was stopped, and it will not run again.
        Killed = "KILLED",
        /// Its job has ended without running it.
        NotStarted = "NOT_STARTED",
    }
}

/// A set of task indexes, held as ranges.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskSet {
    /// Maps each range's start to its exclusive end. No two ranges touch.
    ranges: BTreeMap<u32, u32>,
}

impl TaskSet {
    pub fn ranges(&self) -> impl Iterator<Item = Range<u32>> + '_ {
        self.ranges.iter().map(|(start, end)| *start..*end)
    }

    pub fn range_count(&self) -> usize {
        self.ranges.len()
    }

    pub fn len(&self) -> u32 {
        self.ranges().map(|range| range.end - range.start).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.ranges.is_empty()
    }

    pub fn first(&self) -> Option<u32> {
        self.ranges.keys().next().copied()
    }

    pub fn contains(&self, task: u32) -> bool {
        self.ranges.range(..=task).next_back().is_some_and(|(_, end)| task < *end)
    }

    pub fn insert(&mut self, task: u32) {
        self.insert_range(task..task.saturating_add(1));
    }

    pub fn insert_range(&mut self, Range { mut start, mut end }: Range<u32>) {
        if start >= end {
            return;
        }
        while let Some((&other_start, &other_end)) = self.ranges.range(..=end).next_back()
            && other_end >= start
        {
            self.ranges.remove(&other_start);
            start = start.min(other_start);
            end = end.max(other_end);
        }
        self.ranges.insert(start, end);
    }

    /// Returns whether the task was in the set.
    pub fn remove(&mut self, task: u32) -> bool {
        let holder = self.ranges.range(..=task).next_back().filter(|(_, end)| task < **end);
        let Some((&start, &end)) = holder else { return false };
        self.ranges.remove(&start);
        self.insert_range(start..task);
        self.insert_range(task + 1..end);
        true
    }
}

impl FromIterator<Range<u32>> for TaskSet {
    fn from_iter<I: IntoIterator<Item = Range<u32>>>(ranges: I) -> Self {
        let mut set = Self::default();
        for range in ranges {
            set.insert_range(range);
        }
        set
    }
}

/// How an application's tasks have ended, over all its attempts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskHistory {
    pub succeeded: TaskSet,
    /// For each task that has not succeeded, how often it ended by its own fault.
    pub failures: BTreeMap<u32, u32>,
    /// This is not part of the stable API.
    #[doc(hidden)]
    #[serde(default, with = "Since::<2>")]
    pub notes: TaskNotes,
}

impl TaskHistory {
    /// A restart of the gang erases how its tasks have ended, because they all run again.
    pub fn add_notes(&mut self, notes: &TaskNotes) {
        if notes.gang > self.notes.gang {
            self.succeeded = TaskSet::default();
            self.failures.clear();
        }
        self.notes.merge(notes);
    }
}

/// What an AM has decided about its tasks, and the RM keeps for the next attempt. Adding the same notes twice changes
/// nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskNotes {
    /// The tasks that a user has killed, and that must not run again.
    pub killed: TaskSet,
    pub gang: GangRestarts,
}

impl TaskNotes {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn merge(&mut self, other: &Self) {
        for range in other.killed.ranges() {
            self.killed.insert_range(range);
        }
        self.gang = self.gang.max(other.gang);
    }
}

/// How often a gang has been restarted as a whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct GangRestarts {
    pub count: u32,
    /// How many of the restarts followed a failure, and so used a retry.
    pub retries: u32,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_restart_of_a_gang_erases_its_history_once() {
        let restart = TaskNotes { gang: GangRestarts { count: 1, retries: 1 }, ..TaskNotes::default() };
        let mut history = TaskHistory { failures: [(1, 1)].into(), ..TaskHistory::default() };
        history.succeeded.insert(0);
        history.add_notes(&restart);
        assert_eq!(history, TaskHistory { notes: restart.clone(), ..TaskHistory::default() });
        history.succeeded.insert(0);
        history.add_notes(&restart);
        history.add_notes(&TaskNotes { killed: std::iter::once(1..2).collect(), ..TaskNotes::default() });
        assert!(history.succeeded.contains(0) && history.notes.killed.contains(1));
        assert_eq!(history.notes.gang, restart.gang);
    }

    #[test]
    fn ranges_merge_and_split() {
        let mut set: TaskSet = [0..2, 5..7, 2..3, 9..9].into_iter().collect();
        assert_eq!(set.ranges().collect::<Vec<_>>(), [0..3, 5..7]);
        set.insert_range(3..5);
        assert!(set.remove(4) && !set.remove(4));
        assert_eq!(set.ranges().collect::<Vec<_>>(), [0..4, 5..7]);
        assert_eq!((set.len(), set.first(), set.contains(6), set.contains(7)), (6, Some(0), true, false));
    }
}
