//! Records how the tasks ended, and writes the summary that the user sees.

use std::fmt::Write;

use model::records::{Completion, ExitStatus, RunCost, TaskSet};

/// Up to this many tasks get a row each.
const MAX_ROWS: usize = 20;
const MAX_FAILURES_SHOWN: usize = 5;
const MAX_FAILURE_BYTES: usize = 6000;
const MAX_RANGES_SHOWN: usize = 20;

#[derive(Debug, Default)]
pub(super) struct Summary {
    pub(super) succeeded: TaskSet,
    pub(super) failed: TaskSet,
    /// The total size of the two sets. It is kept because counting them takes a scan.
    pub(super) ended: u32,
    /// How many tasks ended under an earlier AM. Their time and memory are not known.
    inherited: u32,
    /// The time and memory of each task's last run.
    costs: Vec<(u32, RunCost)>,
    failures: Vec<String>,
}

impl Summary {
    pub(super) fn inheriting(succeeded: TaskSet, failed: TaskSet) -> Self {
        let ended = succeeded.len() + failed.len();
        Self { succeeded, failed, ended, inherited: ended, ..Self::default() }
    }

    pub(super) fn record(&mut self, task: u32, end: &Completion) {
        self.ended += 1;
        self.costs.extend(end.cost.map(|cost| (task, cost)));
        if end.exit == ExitStatus::SUCCESS {
            return self.succeeded.insert(task);
        }
        self.failed.insert(task);
        if self.failures.len() < MAX_FAILURES_SHOWN {
            let details = shorten(end.diagnostics.trim_end());
            let separator = if details.is_empty() { "" } else { ":\n  " };
            let indented = details.replace('\n', "\n  ");
            self.failures.push(format!("{}{separator}{indented}", failure(task, end.exit)));
        }
    }

    /// `end` is absent if the task had no container.
    pub(super) fn record_kill(&mut self, task: u32, end: Option<&Completion>) {
        self.ended += 1;
        self.costs.extend(end.and_then(|end| end.cost).map(|cost| (task, cost)));
        self.failed.insert(task);
        if self.failures.len() < MAX_FAILURES_SHOWN {
            self.failures.push(killed(task));
        }
    }

    /// The text has the result on its first line, then the first failures, then the tasks' time and memory.
    pub(super) fn text(&self, tasks: u32) -> String {
        let mut text = match (tasks, self.failed.len()) {
            (_, 0) if self.ended < tasks => "A task was killed.".to_owned(),
            (1, 0) => "The task succeeded.".to_owned(),
            (1, _) => "The task failed.".to_owned(),
            (_, 0) => format!("All {tasks} tasks succeeded."),
            (_, failed) => format!("{failed} of {tasks} tasks failed: {}.", task_ranges(&self.failed)),
        };
        if self.ended < tasks {
            text += " The rest of the gang was stopped.";
        }
        for failure in &self.failures {
            let _ = write!(text, "\n{failure}");
        }
        self.write_costs(&mut text);
        if self.inherited > 0 {
            let count = self.inherited;
            let _ = write!(text, "\n{count} ended before the AM restarted; `heddle app logs` has more.");
        }
        text
    }

    fn write_costs(&self, text: &mut String) {
        if !self.costs.is_empty() {
            *text += "\nTASK         TIME  PEAK MEMORY";
        }
        let mut row = |name: &str, duration_ms: u64, peak_mb: i64| {
            let _ = write!(text, "\n{name:<7}{:>9.2}s{peak_mb:>9} MiB", duration_ms as f64 / 1000.0);
        };
        let count = self.costs.len();
        if count > MAX_ROWS {
            let mut durations: Vec<_> = self.costs.iter().map(|(_, cost)| cost.duration_ms).collect();
            let mut peaks: Vec<_> = self.costs.iter().map(|(_, cost)| cost.peak_memory_mb).collect();
            durations.sort_unstable();
            peaks.sort_unstable();
            for (name, rank) in
                [("least", 0), ("median", count / 2), ("95%", count * 95 / 100), ("most", count - 1)]
            {
                row(name, durations[rank], peaks[rank]);
            }
        } else {
            let mut costs = self.costs.clone();
            costs.sort_unstable_by_key(|(task, _)| *task);
            for (task, cost) in costs {
                row(&task.to_string(), cost.duration_ms, cost.peak_memory_mb);
            }
        }
    }
}

/// Returns a phrase such as "task 3 failed with exit code 7".
pub(super) fn failure(task: u32, exit: ExitStatus) -> String {
    let meaning = match exit {
        ExitStatus::EXCEEDED_MEMORY => " (out of memory)",
        ExitStatus::EXCEEDED_TIME_LIMIT => " (it reached its time limit)",
        ExitStatus::EXCESS_LOGS => " (too much output)",
        ExitStatus::INVALID => " (it never started)",
        _ => "",
    };
    format!("task {task} failed with exit code {exit}{meaning}")
}

pub(super) fn killed(task: u32) -> String {
    format!("task {task} was killed with `heddle task kill`")
}

/// Formats a set of tasks like "0-3, 7, 9-10".
pub fn task_ranges(tasks: &TaskSet) -> String {
    let format_range = |range: std::ops::Range<u32>| match range.len() {
        1 => range.start.to_string(),
        _ => format!("{}-{}", range.start, range.end - 1),
    };
    let mut parts: Vec<_> = tasks.ranges().take(MAX_RANGES_SHOWN).map(format_range).collect();
    parts.extend(tasks.ranges().nth(MAX_RANGES_SHOWN).map(|_| "and more".to_owned()));
    parts.join(", ")
}

/// Cuts out the middle of a long text, because the cause is at its start and the task's last output at its end.
fn shorten(text: &str) -> String {
    if text.len() <= MAX_FAILURE_BYTES {
        return text.to_owned();
    }
    let head = text.floor_char_boundary(MAX_FAILURE_BYTES / 3);
    let tail = text.ceil_char_boundary(text.len() - MAX_FAILURE_BYTES * 2 / 3);
    format!("{} [...] {}", &text[..head], &text[tail..])
}
