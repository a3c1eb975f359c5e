//! The leader's clock. It leaves out any time for which the leader itself was paused, because a paused RM would
//! otherwise wake to find every node and AM overdue, and expire them all.

use std::time::Duration;

use model::records::{Now, Timestamp};
use tokio::time::Instant;

/// The clock is read at least this often, so a much longer gap means that the leader was paused.
const TICK: Duration = Duration::from_millis(250);

pub(super) struct Clock {
    wall_clock: fn() -> Timestamp,
    last_read: Instant,
    elapsed: Duration,
}

impl Clock {
    pub(super) fn start(wall_clock: fn() -> Timestamp) -> Self {
        Self { wall_clock, last_read: Instant::now(), elapsed: Duration::ZERO }
    }

    pub(super) fn read(&mut self) -> Now {
        let before = std::mem::replace(&mut self.last_read, Instant::now());
        self.elapsed += (self.last_read - before).min(TICK * 2);
        Now { wall: (self.wall_clock)(), elapsed: self.elapsed }
    }

    /// Waits until `deadline` or the next tick.
    pub(super) async fn wait(&self, deadline: Option<Duration>) {
        let left = deadline.map_or(TICK, |deadline| deadline.saturating_sub(self.elapsed).min(TICK));
        if !left.is_zero() {
            tokio::time::sleep_until(self.last_read + left).await;
        }
    }
}
