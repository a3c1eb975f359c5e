//! How far a schedule has come. Its application's record has the job that it runs.

use std::sync::Arc;

use model::records::{ApplicationId, Timestamp};
use serde::{Deserialize, Serialize};

use crate::calendar::Timetable;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Schedule {
    pub(crate) owner: Arc<str>,
    /// The token with which it was submitted. Revoking that token ends it.
    pub(crate) token: Option<u32>,
    pub every_ms: i64,
    pub time_zone: String,
    /// The time from which the intervals count. If the submission gave none, it is set with `next`.
    pub(crate) first: Option<Timestamp>,
    /// When the next run is due. It is absent until the schedule's dependencies have succeeded.
    pub next: Option<Timestamp>,
    pub last_run: Option<ApplicationId>,
    pub runs: u64,
    pub missed: u64,
    pub refused: u64,
    /// Why the latest run was refused, if it was.
    pub refusal: Option<Arc<str>>,
}

impl Schedule {
    pub(crate) fn timetable(&self) -> Timetable<'_> {
        Timetable { first: self.first.unwrap_or(0), every_ms: self.every_ms, time_zone: &self.time_zone }
    }
}
