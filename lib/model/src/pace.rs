//! How often a node reports. In a larger cluster each node reports less often, which bounds the
//! leader's load.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The target rates at the leader, from all nodes together. Heartbeats count as reports too.
const REPORTS_PER_SECOND: u32 = 10_000;
const HEARTBEATS_PER_SECOND: u32 = 2_500;
/// Nodes are counted in these steps, so that the pace seldom changes.
const NODES_PER_STEP: u32 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pace {
    /// The time between heartbeats.
    pub interval: Duration,
    /// The shortest average time between the reports of a busy node.
    pub gap: Duration,
}

impl Pace {
    /// The pace of a small cluster, whose nodes report every event at once.
    pub fn without_gap(interval: Duration) -> Self {
        Self { interval, gap: Duration::ZERO }
    }

    /// The pace for a cluster of this size. The heartbeat interval is at least `shortest`, and is
    /// stretched to at most `longest`.
    pub fn of_cluster(nodes: usize, shortest: Duration, longest: Duration) -> Self {
        let counted = u32::try_from(nodes).unwrap_or(u32::MAX) / NODES_PER_STEP * NODES_PER_STEP;
        let round = Duration::from_secs(counted.into());
        let interval = (round / HEARTBEATS_PER_SECOND).min(longest).max(shortest);
        Self { interval, gap: (round / REPORTS_PER_SECOND).min(interval) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn only_a_large_cluster_is_slowed() {
        let millis = |nodes| {
            let Pace { interval, gap } = Pace::of_cluster(nodes, SECOND, 6 * SECOND);
            (interval.as_millis(), gap.as_millis())
        };
        assert_eq!(
            [99, 1_000, 2_599, 10_000, usize::MAX].map(millis),
            [(1000, 0), (1000, 100), (1000, 250), (4000, 1000), (6000, 6000)]
        );
        assert_eq!(Pace::of_cluster(10_000, 9 * SECOND, SECOND).interval, 9 * SECOND);
    }
}
