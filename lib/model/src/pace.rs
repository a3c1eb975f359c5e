//! How often a node reports. The larger the cluster, the smaller each node's share of the leader's time.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

/// What the leader is to get in a second from all nodes together: of reports, and of heartbeats among them.
const REPORTS_PER_SECOND: u32 = 10_000;
const HEARTBEATS_PER_SECOND: u32 = 2_500;
/// Nodes are counted in these steps, so that the pace seldom changes.
const NODES_PER_STEP: u32 = 100;
/// A node that has been quiet may send this many reports at once.
const BURST: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pace {
    /// Between heartbeats.
    pub interval: Duration,
    /// Between the reports of a busy node.
    pub gap: Duration,
}

impl Pace {
    /// That of a small cluster, whose nodes report everything at once.
    pub fn unhurried(interval: Duration) -> Self {
        Self { interval, gap: Duration::ZERO }
    }

    /// Heartbeats are never more frequent than `shortest`, and are slowed to `longest` at most.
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
    next_beat: Instant,
    /// When the reports so far would have been sent, had they kept the gap.
    paid_until: Instant,
}

impl Pacer {
    /// The first heartbeat is due at once.
    pub fn new(now: Instant) -> Self {
        Self { pace: Pace::unhurried(Duration::from_secs(1)), next_beat: now, paid_until: now }
    }

    pub fn follow(&mut self, pace: Pace, now: Instant) {
        const SANE: [Duration; 2] = [Duration::from_millis(1), Duration::from_secs(24 * 3600)];
        let interval = pace.interval.clamp(SANE[0], SANE[1]);
        self.pace = Pace { interval, gap: pace.gap.min(interval) };
        self.next_beat = self.next_beat.min(now + interval);
    }

    pub fn due(&self, has_news: bool, now: Instant) -> Instant {
        let owed = self.paid_until.saturating_duration_since(now).saturating_sub(self.pace.gap * (BURST - 1));
        if has_news { self.next_beat.min(now + owed) } else { self.next_beat }
    }

    /// Whether a report now is to be the heartbeat. One that is nearly due goes with the news.
    pub fn is_heartbeat(&self, now: Instant) -> bool {
        self.next_beat <= now + self.pace.gap
    }

    pub fn sent(&mut self, was_heartbeat: bool, now: Instant) {
        self.paid_until = (self.paid_until.max(now) + self.pace.gap).min(now + self.pace.gap * BURST);
        if was_heartbeat {
            self.next_beat = now + self.pace.interval;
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
        let (mut pacer, mut now) = (Pacer::new(start), start);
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
