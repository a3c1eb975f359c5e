//! A container's time limit and grace time, which variables of its launch context set.

use std::time::Duration;

use model::records::{ExitStatus, GRACE_VARIABLE, TIME_LIMIT_VARIABLE};

use super::{ContainerStage, ExitReason, LiveContainer};

/// Ten years. A longer time is cut to this, so that adding it to a clock's reading cannot overflow.
const LONGEST: Duration = Duration::from_secs(3650 * 86_400);

impl ExitReason {
    /// Only a stop that the application has asked for can wait. After any other, the container's room is needed.
    pub(crate) fn allows_grace(&self) -> bool {
        [ExitStatus::EXCEEDED_TIME_LIMIT, ExitStatus::KILLED_BY_MASTER].contains(&self.exit)
    }
}

impl LiveContainer {
    pub fn time_limit(&self) -> Option<Duration> {
        self.duration(TIME_LIMIT_VARIABLE)
    }

    pub fn grace(&self) -> Option<Duration> {
        self.duration(GRACE_VARIABLE)
    }

    /// Whether the container is being stopped, and may use its grace time. Its limits stay in force meanwhile.
    pub fn is_in_grace(&self) -> bool {
        self.stop.as_ref().is_some_and(ExitReason::allows_grace)
            && self.stage != ContainerStage::Paused
            && self.grace().is_some()
    }

    fn duration(&self, variable: &str) -> Option<Duration> {
        let launch = self.launch.as_ref().or(self.runs.as_ref().map(|runs| &runs.current.launch))?;
        Some(Duration::from_millis(launch.number(variable)?).min(LONGEST))
    }
}
