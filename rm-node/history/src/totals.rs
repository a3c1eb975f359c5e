//! Sums up what applications and containers have used.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use model::history::Usage;
use model::records::{ExecutionType, FinalStatus, Resources, Timestamp, UsageReport};
use rm_core::records::{ApplicationRecord, AttemptRecord};
use serde::{Deserialize, Serialize};

use crate::application::EndedApplication;
use crate::containers::Pack;

pub(crate) const HOUR_MS: Timestamp = 3_600_000;

/// What one user has used in one queue, in some span of time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Amounts {
    /// The applications that were submitted before the span, and had not ended when it began.
    pub(crate) carried_over: i64,
    submitted: i64,
    succeeded: i64,
    failed: i64,
    killed: i64,
    launched: i64,
    wait_ms: i64,
    longest_wait_ms: i64,
    containers: i64,
    failed_containers: i64,
    vcore_ms: i128,
    memory_mb_ms: i128,
    custom_ms: BTreeMap<Arc<str>, i128>,
    opportunistic_vcore_ms: i128,
    opportunistic_memory_mb_ms: i128,
    peak_mb_ms: i128,
    measured_mb_ms: i128,
}

impl Amounts {
    pub(crate) fn add(&mut self, other: &Self) {
        self.carried_over += other.carried_over;
        self.submitted += other.submitted;
        self.succeeded += other.succeeded;
        self.failed += other.failed;
        self.killed += other.killed;
        self.launched += other.launched;
        self.wait_ms += other.wait_ms;
        self.longest_wait_ms = self.longest_wait_ms.max(other.longest_wait_ms);
        self.containers += other.containers;
        self.failed_containers += other.failed_containers;
        self.vcore_ms += other.vcore_ms;
        self.memory_mb_ms += other.memory_mb_ms;
        for (name, amount) in &other.custom_ms {
            *self.custom_ms.entry(name.clone()).or_default() += amount;
        }
        self.opportunistic_vcore_ms += other.opportunistic_vcore_ms;
        self.opportunistic_memory_mb_ms += other.opportunistic_memory_mb_ms;
        self.peak_mb_ms += other.peak_mb_ms;
        self.measured_mb_ms += other.measured_mb_ms;
    }

    fn hold(&mut self, size: &Resources, execution: ExecutionType, ms: i128) {
        if execution == ExecutionType::Opportunistic {
            self.opportunistic_vcore_ms += i128::from(size.vcores) * ms;
            self.opportunistic_memory_mb_ms += i128::from(size.memory_mb) * ms;
            return;
        }
        self.vcore_ms += i128::from(size.vcores) * ms;
        self.memory_mb_ms += i128::from(size.memory_mb) * ms;
        for custom in size.custom() {
            *self.custom_ms.entry(custom.name.clone()).or_default() += i128::from(custom.amount) * ms;
        }
    }

    pub(crate) fn to_usage(&self) -> Usage {
        let seconds = |ms: i128| ms as f64 / 1000.0;
        let whole_seconds = |ms: i128| seconds(ms).round() as i64;
        Usage {
            applications: self.carried_over + self.submitted,
            succeeded: self.succeeded,
            failed: self.failed,
            killed: self.killed,
            launched: self.launched,
            wait_seconds: seconds(self.wait_ms.into()),
            longest_wait_seconds: seconds(self.longest_wait_ms.into()),
            containers: self.containers,
            failed_containers: self.failed_containers,
            vcore_seconds: whole_seconds(self.vcore_ms),
            memory_mb_seconds: whole_seconds(self.memory_mb_ms),
            gpu_seconds: whole_seconds(self.custom_ms.get("yarn.io/gpu").copied().unwrap_or(0)),
            resource_seconds: self
                .custom_ms
                .iter()
                .map(|(name, ms)| (name.to_string(), whole_seconds(*ms)))
                .collect(),
            opportunistic_vcore_seconds: whole_seconds(self.opportunistic_vcore_ms),
            opportunistic_memory_mb_seconds: whole_seconds(self.opportunistic_memory_mb_ms),
            peak_memory_mb_seconds: whole_seconds(self.peak_mb_ms),
            measured_memory_mb_seconds: whole_seconds(self.measured_mb_ms),
        }
    }
}

/// Amounts for each step of time. Whatever falls outside the window is left out.
pub(crate) struct Tally {
    window: Range<Timestamp>,
    step_ms: Timestamp,
    /// The key is the number of the step, counted from the Unix epoch.
    pub(crate) steps: BTreeMap<i64, Amounts>,
}

impl Tally {
    pub(crate) fn by_hour() -> Self {
        Self { window: 0..Timestamp::MAX, step_ms: HOUR_MS, steps: BTreeMap::new() }
    }

    /// A tally with one step.
    pub(crate) fn of_window(window: Range<Timestamp>) -> Self {
        Self { window, step_ms: Timestamp::MAX, steps: BTreeMap::new() }
    }

    fn at(&mut self, time: Timestamp) -> Option<&mut Amounts> {
        self.window.contains(&time).then(|| self.steps.entry(time / self.step_ms).or_default())
    }

    fn next_step(&self, time: Timestamp) -> Timestamp {
        (time / self.step_ms + 1).saturating_mul(self.step_ms)
    }

    /// Calls `add` with each step's share of the span, in milliseconds.
    fn spread(&mut self, span: Range<Timestamp>, mut add: impl FnMut(&mut Amounts, i128)) {
        let mut start = span.start.max(self.window.start);
        let end = span.end.min(self.window.end);
        while start < end {
            let next = self.next_step(start).min(end);
            add(self.steps.entry(start / self.step_ms).or_default(), (next - start).into());
            start = next;
        }
    }

    pub(crate) fn add_holding(&mut self, span: Range<Timestamp>, size: &Resources, execution: ExecutionType) {
        self.spread(span, |amounts, ms| amounts.hold(size, execution, ms));
    }

    /// A container counts with its last size for its whole life. Each update corrects that for the time before it,
    /// so nothing has to be remembered between a container's updates and its end.
    pub(crate) fn add_pack(&mut self, pack: &Pack) {
        for update in &pack.updates {
            self.spread(update.granted..update.at, |amounts, ms| {
                amounts.hold(&update.before.0, update.before.1, ms);
                amounts.hold(&update.after.0, update.after.1, -ms);
            });
        }
        for end in &pack.ends {
            let peak_mb = end.cost.map(|cost| cost.peak_memory_mb).filter(|peak| *peak > 0);
            self.spread(end.granted..end.ended, |amounts, ms| {
                amounts.hold(&end.size, end.execution, ms);
                if let Some(peak_mb) = peak_mb {
                    // A container that was shrunk can have a peak above its last size.
                    amounts.peak_mb_ms += i128::from(peak_mb.min(end.size.memory_mb)) * ms;
                    amounts.measured_mb_ms += i128::from(end.size.memory_mb) * ms;
                }
            });
            if let Some(amounts) = self.at(end.ended) {
                amounts.containers += 1;
                amounts.failed_containers += i64::from(end.has_failed());
            }
        }
    }

    /// Counts an application that has lasted until `until`, but not its containers.
    pub(crate) fn add_application(
        &mut self,
        record: &ApplicationRecord,
        first_attempt: Option<&AttemptRecord>,
        until: Timestamp,
    ) {
        let submitted = record.accepted.submitted;
        if let Some(amounts) = self.at(submitted) {
            amounts.submitted += 1;
        }
        let mut start =
            if submitted < self.window.start { self.window.start } else { self.next_step(submitted) };
        while start <= until
            && let Some(amounts) = self.at(start)
        {
            amounts.carried_over += 1;
            start = self.next_step(start);
        }
        if let Some(launched) = record.launched
            && let Some(amounts) = self.at(launched)
        {
            let wait_ms = (launched - first_attempt.map_or(submitted, |attempt| attempt.started)).max(0);
            amounts.launched += 1;
            amounts.wait_ms += wait_ms;
            amounts.longest_wait_ms = amounts.longest_wait_ms.max(wait_ms);
        }
    }

    pub(crate) fn add_ended(&mut self, application: &EndedApplication) {
        let ended = application.ended();
        self.add_application(&application.record, application.first_attempt(), ended);
        let Some(amounts) = self.at(ended) else { return };
        match application.record.final_status() {
            FinalStatus::Succeeded => amounts.succeeded += 1,
            FinalStatus::Failed => amounts.failed += 1,
            FinalStatus::Killed => amounts.killed += 1,
            FinalStatus::Undefined | FinalStatus::Ended => {}
        }
    }

    /// Spreads the application's own sums evenly over its run. It is for an application whose containers are unknown.
    pub(crate) fn add_estimate(&mut self, application: &EndedApplication) {
        let record = &application.record;
        let Some(UsageReport { vcore_seconds, memory_seconds, custom_seconds, .. }) =
            record.final_usage.as_deref()
        else {
            return;
        };
        let start = record.launched.unwrap_or(record.accepted.submitted);
        let length = (application.ended() - start).max(1);
        self.spread(start..start + length, |amounts, ms| {
            let share = |seconds: &i64| i128::from(*seconds) * 1000 * ms / i128::from(length);
            amounts.vcore_ms += share(vcore_seconds);
            amounts.memory_mb_ms += share(memory_seconds);
            for (name, seconds) in custom_seconds {
                *amounts.custom_ms.entry(name.as_str().into()).or_default() += share(seconds);
            }
        });
    }
}
