//! When an application may start, and whether it repeats.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{ApplicationId, Timestamp};

pub const MAX_DEPENDENCIES: usize = 1000;
pub const SHORTEST_INTERVAL_MS: i64 = 1000;

/// Until these hold, an application is ACCEPTED, has no attempt, and is in no queue.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StartConditions {
    /// The applications that must succeed first.
    pub after: BTreeSet<ApplicationId>,
    pub start: Option<Timestamp>,
    /// Makes the application a schedule. A schedule never starts: the leader submits a copy of it at this interval.
    pub every_ms: Option<i64>,
    /// An IANA name, an offset or a POSIX rule. Times are shown in it, and a schedule counts its days in it.
    pub time_zone: String,
}
