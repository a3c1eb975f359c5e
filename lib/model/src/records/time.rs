//! Time as a value, so that state machines need no clock.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// Milliseconds since the Unix epoch.
pub type Timestamp = i64;

/// One reading of both clocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Now {
    /// The time for logs and displays. It may jump.
    pub wall: Timestamp,
    /// The time for liveness and grace periods. It never goes back, and cannot be compared with
    /// another leader's.
    pub elapsed: Duration,
}

/// Reads the system's wall clock.
pub fn wall_clock() -> Timestamp {
    let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    since_epoch.as_millis().try_into().unwrap_or(Timestamp::MAX)
}
