//! How often a node reports. In a larger cluster each node reports less often, which bounds the
//! leader's load.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

/// The target rates at the leader, from all nodes together. Heartbeats count as reports too.
const REPORTS_PER_SECOND: u32 = 10_000;
const HEARTBEATS_PER_SECOND: u32 = 2_500;
/// Nodes are counted in these steps, so that the pace seldom changes.
const NODES_PER_STEP: u32 = 100;
/// A node that has been quiet may send this many reports at once.
const BURST: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pace {
    /// The time between heartbeats.
    pub interval: Duration,
    /// The shortest average time between the reports of a busy node.
    pub gap: Duration,
}

impl Pace {
    /// The pace of a small cluster, whose nodes report every event at once.
    pub fn unhurried(interval: Duration) -> Self {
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

/// Says when a node next reports on one connection.
#[derive(Debug)]
pub struct Pacer {
    pace: Pace,
    next_heartbeat: Instant,
    /// The time by which the reports so far would have been sent, if each had waited for the gap.
    throttled_until: Instant,
}

impl Pacer {
    /// The first heartbeat is due at once.
    pub fn new(now: Instant) -> Self {
        Self { pace: Pace::unhurried(Duration::from_secs(1)), next_heartbeat: now, throttled_until: now }
    }

    pub fn follow(&mut self, pace: Pace, now: Instant) {
        const BOUNDS: [Duration; 2] = [Duration::from_millis(1), Duration::from_secs(24 * 3600)];
        let interval = pace.interval.clamp(BOUNDS[0], BOUNDS[1]);
        self.pace = Pace { interval, gap: pace.gap.min(interval) };
        self.next_heartbeat = self.next_heartbeat.min(now + interval);
    }

    pub fn due(&self, has_news: bool, now: Instant) -> Instant {
        let delay =
            self.throttled_until.saturating_duration_since(now).saturating_sub(self.pace.gap * (BURST - 1));
        if has_news { self.next_heartbeat.min(now + delay) } else { self.next_heartbeat }
    }

    /// Whether a report sent now counts as the heartbeat. A heartbeat that is nearly due is sent
    /// early with the report.
    pub fn is_heartbeat(&self, now: Instant) -> bool {
        self.next_heartbeat <= now + self.pace.gap
    }

    pub fn sent(&mut self, was_heartbeat: bool, now: Instant) {
        self.throttled_until =
            (self.throttled_until.max(now) + self.pace.gap).min(now + self.pace.gap * BURST);
        if was_heartbeat {
            self.next_heartbeat = now + self.pace.interval;
        }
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

    #[test]
    fn a_quiet_node_reports_at_once_and_a_busy_one_keeps_the_gap() {
        let start = Instant::now();
        let mut pacer = Pacer::new(start);
        let mut now = start;
        pacer.follow(Pace { interval: 4 * SECOND, gap: SECOND }, now);
        let mut report = |has_news| {
            now = pacer.due(has_news, now).max(now);
            let is_heartbeat = pacer.is_heartbeat(now);
            pacer.sent(is_heartbeat, now);
            ((now - start).as_secs(), is_heartbeat)
        };
        assert_eq!(
            [true; 7].map(&mut report),
            [(0, true), (0, false), (0, false), (1, false), (2, false), (3, true), (4, false)]
        );
        assert_eq!([false, false, true].map(report), [(7, true), (11, true), (11, false)]);
    }
}
