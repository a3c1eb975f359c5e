//! The counts behind the report.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hdrhistogram::Histogram;
use model::records::{NodeId, Resources};

use crate::outcome::{QueueOutcome, Waits};

const MAX_PROBLEMS: usize = 5;

#[derive(Default)]
pub(crate) struct Stats {
    pub(crate) queues: Vec<QueueStats>,
    queue_indexes: BTreeMap<String, usize>,
    /// The resources of the running containers.
    pub(crate) used: Resources,
    pub(crate) running: u64,
    pub(crate) measured: Measured,
    pub(crate) lost_nodes: BTreeSet<NodeId>,
    pub(crate) lost_containers: u64,
    pub(crate) disconnections: u64,
    pub(crate) late_heartbeats: u64,
    pub(crate) problems: Vec<String>,
}

/// The counts that are reset after the warm-up.
#[derive(Default)]
pub(crate) struct Measured {
    pub(crate) grants: u64,
    pub(crate) allocates: u64,
    pub(crate) memory_mb_seconds: f64,
    pub(crate) vcore_seconds: f64,
}

#[derive(Default)]
pub(crate) struct QueueStats {
    pub(crate) used_mb: i64,
    pub(crate) waiting_containers: u64,
    pub(crate) start_waits: WaitTimes,
    pub(crate) waiting_applications: u64,
    pub(crate) finished: u64,
    pub(crate) failed: u64,
    pub(crate) measured: QueueMeasured,
}

#[derive(Default)]
pub(crate) struct QueueMeasured {
    pub(crate) preempted: u64,
    /// One time for each grant.
    pub(crate) waits: WaitTimes,
    memory_mb_seconds: f64,
}

/// A histogram of times, in microseconds. Its percentiles are at most 1% high.
pub(crate) struct WaitTimes(Histogram<u64>);

impl Default for WaitTimes {
    fn default() -> Self {
        Self(Histogram::new(2).expect("a histogram can keep two significant digits"))
    }
}

impl WaitTimes {
    pub(crate) fn add(&mut self, time: Duration) {
        self.0.record(time.as_micros() as u64).expect("the histogram grows as needed");
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        self.0 += &other.0;
    }

    /// Returns `None` if the histogram is empty.
    pub(crate) fn summary(&self) -> Option<Waits> {
        let ms = |quantile| self.0.value_at_quantile(quantile) as f64 / 1e3;
        (!self.0.is_empty()).then(|| Waits { p50_ms: ms(0.5), p99_ms: ms(0.99), max_ms: ms(1.0) })
    }
}

impl Stats {
    pub(crate) fn queue_index(&mut self, name: &str) -> usize {
        if let Some(index) = self.queue_indexes.get(name) {
            return *index;
        }
        let index = self.queues.len();
        self.queues.push(QueueStats::default());
        self.queue_indexes.insert(name.to_owned(), index);
        index
    }

    /// Counts a container's start with `sign` 1, or its end with -1. A master's container has no queue.
    pub(crate) fn count_running(&mut self, size: &Resources, queue: Option<usize>, sign: i64) {
        self.used.memory_mb += sign * size.memory_mb;
        self.used.vcores += sign * size.vcores;
        self.running = self.running.saturating_add_signed(sign);
        if let Some(queue) = queue {
            self.queues[queue].used_mb += sign * size.memory_mb;
        }
    }

    pub(crate) fn granted(&mut self, queue: usize, wait: Duration) {
        let queue = &mut self.queues[queue];
        queue.waiting_containers -= 1;
        queue.measured.waits.add(wait);
        self.measured.grants += 1;
    }

    pub(crate) fn problem(&mut self, text: String) {
        if self.problems.len() < MAX_PROBLEMS && !self.problems.contains(&text) {
            self.problems.push(text);
        }
    }

    pub(crate) fn begin_measuring(&mut self) {
        self.measured = Measured::default();
        for queue in &mut self.queues {
            queue.measured = QueueMeasured::default();
        }
    }

    /// Adds the present use to the totals, as if it had lasted for `span`.
    pub(crate) fn add_usage(&mut self, span: Duration) {
        let seconds = span.as_secs_f64();
        self.measured.memory_mb_seconds += self.used.memory_mb as f64 * seconds;
        self.measured.vcore_seconds += self.used.vcores as f64 * seconds;
        for queue in &mut self.queues {
            queue.measured.memory_mb_seconds += queue.used_mb as f64 * seconds;
        }
    }

    /// `mb_seconds` is the cluster's memory times the length of the measurement.
    pub(crate) fn queue_outcomes(&self, mb_seconds: f64) -> Vec<QueueOutcome> {
        let outcome = |(name, index): (&String, &usize)| {
            let queue = &self.queues[*index];
            QueueOutcome {
                queue: name.clone(),
                grants: queue.measured.waits.0.len(),
                wait: queue.measured.waits.summary(),
                memory_percent: 100.0 * queue.measured.memory_mb_seconds / mb_seconds,
                preempted: queue.measured.preempted,
                waiting_containers: queue.waiting_containers,
                start_wait: queue.start_waits.summary(),
                waiting_applications: queue.waiting_applications,
                finished_applications: queue.finished,
                failed_applications: queue.failed,
            }
        };
        self.queue_indexes.iter().map(outcome).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_close_and_survive_a_merge() {
        let mut odd = WaitTimes::default();
        let mut even = WaitTimes::default();
        assert!(odd.summary().is_none());
        for ms in 1..=1000 {
            let half = if ms % 2 == 1 { &mut odd } else { &mut even };
            half.add(Duration::from_millis(ms));
        }
        odd.merge(&even);
        let Waits { p50_ms, p99_ms, max_ms } = odd.summary().unwrap();
        for (found, exact) in [(p50_ms, 500.0), (p99_ms, 990.0), (max_ms, 1000.0)] {
            assert!((exact..=exact * 1.01).contains(&found), "{found} is not close to {exact}");
        }
    }
}
