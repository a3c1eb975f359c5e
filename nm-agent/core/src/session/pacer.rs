//! When the node next reports on one connection, at the pace that the leader has set.

use std::time::{Duration, Instant};

use model::pace::Pace;

/// A node that has been quiet may send this many reports at once.
const BURST: u32 = 3;
/// The bounds for a heartbeat interval, whatever the leader asks for.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(1);
const LONGEST_INTERVAL: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Debug)]
pub(super) struct Pacer {
    pace: Pace,
    next_heartbeat: Instant,
    /// When the next report could be sent if all earlier ones had kept the gap.
    gap_ends: Instant,
}

impl Pacer {
    /// The first heartbeat is due at once.
    pub(super) fn new(now: Instant) -> Self {
        Self { pace: Pace::without_gap(Duration::from_secs(1)), next_heartbeat: now, gap_ends: now }
    }

    pub(super) fn follow(&mut self, pace: Pace, now: Instant) {
        let interval = pace.interval.clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL);
        self.pace = Pace { interval, gap: pace.gap.min(interval) };
        self.next_heartbeat = self.next_heartbeat.min(now + interval);
    }

    pub(super) fn due(&self, has_changes: bool, now: Instant) -> Instant {
        let delay = self.gap_ends.saturating_duration_since(now).saturating_sub(self.pace.gap * (BURST - 1));
        if has_changes { self.next_heartbeat.min(now + delay) } else { self.next_heartbeat }
    }

    /// Whether a report that is sent now is the periodic heartbeat. A heartbeat that is nearly due goes early, together
    /// with the changes.
    pub(super) fn is_heartbeat(&self, now: Instant) -> bool {
        self.next_heartbeat <= now + self.pace.gap
    }

    pub(super) fn sent(&mut self, was_heartbeat: bool, now: Instant) {
        self.gap_ends = (self.gap_ends.max(now) + self.pace.gap).min(now + self.pace.gap * BURST);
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
