//! The options that make a job wait, or repeat it.

use std::sync::Arc;

use jiff::fmt::temporal::DateTimePrinter;
use jiff::tz::TimeZone;
use model::records::{ApplicationId, SHORTEST_INTERVAL_MS, StartConditions, wall_clock};

use super::Warn;
use crate::units;
use crate::when::{When, milliseconds};

/// A start time that is further in the past than this gets a warning.
const PAST_MS: i64 = 60_000;

#[derive(clap::Args)]
pub struct ConditionOptions {
    /// Start only when these applications have succeeded. If one does not, the job ends without running
    #[arg(long, value_name = "ID[,ID]", value_delimiter = ',')]
    pub after: Vec<ApplicationId>,
    /// Start no earlier than this: 10m from now, 03:00, '2030-01-31 03:00', or 2030-01-31T03:00:00Z
    #[arg(long, value_name = "WHEN", value_parser = When::parse)]
    start: Option<When>,
    /// Make a schedule that runs the job at this interval, from now or from --start, and print its id. Whole days keep
    /// the time of day in your time zone. A run waits for the one before it to end
    #[arg(long = "every", value_name = "TIME", value_parser = parse_interval)]
    every_ms: Option<i64>,
}

impl ConditionOptions {
    pub fn is_empty(&self) -> bool {
        self.after.is_empty() && self.start.is_none() && self.every_ms.is_none()
    }

    pub fn is_schedule(&self) -> bool {
        self.every_ms.is_some()
    }

    pub(super) fn resolve(&self, warn: Warn) -> Option<Arc<StartConditions>> {
        if self.is_empty() {
            return None;
        }
        let now = wall_clock();
        let start = self.start.map(|start| start.moment(now, now));
        if let Some(start) = start.filter(|start| *start < now - PAST_MS && !self.is_schedule()) {
            warn(format!(
                "the start time {} has passed, so the job does not wait for it",
                units::date(start)
            ));
        }
        let after = self.after.iter().copied().collect();
        Some(Arc::new(StartConditions {
            after,
            start,
            every_ms: self.every_ms,
            time_zone: local_time_zone(),
        }))
    }
}

/// A zone whose name the system does not give is taken to have its present offset all year.
fn local_time_zone() -> String {
    let zone = TimeZone::try_system().unwrap_or(TimeZone::UTC);
    let fixed = || zone.to_offset(jiff::Timestamp::now()).to_string();
    DateTimePrinter::new().time_zone_to_string(&zone).unwrap_or_else(|_| fixed())
}

fn parse_interval(text: &str) -> Result<i64, String> {
    match milliseconds(text)? {
        ..SHORTEST_INTERVAL_MS => Err("expected at least 1s".to_owned()),
        interval => Ok(interval),
    }
}
