//! How long a task may run. Its node enforces that, so the time goes on counting while the job has no AM.

use model::records::{GRACE_VARIABLE, LaunchContext, TIME_LIMIT_VARIABLE};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimeLimit {
    /// For each run of a task.
    pub limit_ms: Option<u64>,
    /// The time between SIGTERM and SIGKILL. `None` leaves it to the node.
    pub grace_ms: Option<u64>,
}

impl TimeLimit {
    pub(crate) fn add_to(self, launch: &mut LaunchContext) {
        for (name, value) in [(TIME_LIMIT_VARIABLE, self.limit_ms), (GRACE_VARIABLE, self.grace_ms)] {
            if let Some(milliseconds) = value {
                launch.set_variable(name, milliseconds.to_string());
            }
        }
    }
}
