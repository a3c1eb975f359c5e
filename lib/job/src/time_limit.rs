//! How long a task may run. Its node enforces that, so the time goes on counting while the job has no AM.

use model::records::{GRACE_VARIABLE, LaunchContext, TIME_LIMIT_VARIABLE};
use serde::{Deserialize, Serialize};

const DEFAULT_GRACE_MS: u64 = 10_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimeLimit {
    /// For each run of a task.
    pub limit_ms: Option<u64>,
    /// The time between SIGTERM and SIGKILL. `None` leaves it to the node.
    pub grace_ms: Option<u64>,
}

impl TimeLimit {
    /// With a limit, the grace has a default of its own.
    pub fn new(limit_ms: Option<u64>, grace_ms: Option<u64>) -> Self {
        Self { limit_ms, grace_ms: grace_ms.or(limit_ms.map(|_| DEFAULT_GRACE_MS)) }
    }

    pub(crate) fn add_to(self, launch: &mut LaunchContext) {
        for (name, value) in [(TIME_LIMIT_VARIABLE, self.limit_ms), (GRACE_VARIABLE, self.grace_ms)] {
            if let Some(milliseconds) = value {
                launch.set_variable(name, milliseconds.to_string());
            }
        }
    }
}
