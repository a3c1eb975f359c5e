//! The counts behind the report.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use model::records::{NodeId, Resources};

use crate::QueueOutcome;
use crate::histogram::Histogram;

const MAX_PROBLEMS: usize = 5;

#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) queues: Vec<QueueTally>,
    queue_indexes: BTreeMap<String, usize>,
    /// What the nodes hold.
    pub(crate) used: Resources,
    pub(crate) running: u64,
    pub(crate) measured: Measured,
    pub(crate) lost_nodes: BTreeSet<NodeId>,
    pub(crate) lost_containers: u64,
    pub(crate) disconnections: u64,
    pub(crate) late_heartbeats: u64,
    pub(crate) problems: Vec<String>,
}

/// What starts afresh after the warm-up.
#[derive(Default)]
pub(crate) struct Measured {
    pub(crate) grants: u64,
    pub(crate) allocates: u64,
    pub(crate) memory_mb_seconds: f64,
    pub(crate) vcore_seconds: f64,
}

#[derive(Default)]
pub(crate) struct QueueTally {
    pub(crate) used_mb: i64,
    pub(crate) waiting_containers: u64,
    pub(crate) start_waits: Histogram,
    pub(crate) waiting_applications: u64,
    pub(crate) finished: u64,
    pub(crate) failed: u64,
    pub(crate) measured: QueueMeasured,
}

#[derive(Default)]
pub(crate) struct QueueMeasured {
    grants: u64,
    pub(crate) preempted: u64,
    pub(crate) waits: Histogram,
    memory_mb_seconds: f64,
}

impl Tally {
    pub(crate) fn queue_index(&mut self, name: &str) -> usize {
        *self.queue_indexes.entry(name.to_owned()).or_insert_with(|| {
            self.queues.push(QueueTally::default());
            self.queues.len() - 1
        })
    }

    /// Counts containers that a node takes, or with -1 gives up. A master's has no queue.
    pub(crate) fn hold(&mut self, size: &Resources, queue: Option<usize>, sign: i64) {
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
        queue.measured.grants += 1;
        queue.measured.waits.add(wait, 1);
        self.measured.grants += 1;
    }

    pub(crate) fn problem(&mut self, text: String) {
        if self.problems.len() < MAX_PROBLEMS && !self.problems.contains(&text) {
            self.problems.push(text);
        }
    }

    pub(crate) fn begin_measuring(&mut self) {
        self.measured = Measured::default();
        self.queues.iter_mut().for_each(|queue| queue.measured = QueueMeasured::default());
    }

    /// Takes the present use to have lasted for `span`.
    pub(crate) fn pass(&mut self, span: Duration) {
        let seconds = span.as_secs_f64();
        self.measured.memory_mb_seconds += self.used.memory_mb as f64 * seconds;
        self.measured.vcore_seconds += self.used.vcores as f64 * seconds;
        for queue in &mut self.queues {
            queue.measured.memory_mb_seconds += queue.used_mb as f64 * seconds;
        }
    }

    /// `mb_seconds` is what the cluster had to give.
    pub(crate) fn queue_outcomes(&self, mb_seconds: f64) -> Vec<QueueOutcome> {
        let outcome = |(name, index): (&String, &usize)| {
            let queue = &self.queues[*index];
            QueueOutcome {
                queue: name.clone(),
                grants: queue.measured.grants,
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
