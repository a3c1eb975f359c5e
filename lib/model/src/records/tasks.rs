//! Numbered tasks. An ask may carry task indexes, so that the RM can tell a restarted AM which
//! tasks have finished.

use std::collections::BTreeMap;
use std::ops::Range;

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
}

#[cfg(test)]
mod tests {
    use super::*;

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
