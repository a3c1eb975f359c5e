//! The scheduler's timers.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use protocol::records::{ApplicationId, ContainerId};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Alarm {
    /// A container was delivered and never started.
    Unused(ContainerId),
    /// An increase was delivered and never taken to the node.
    UnusedIncrease(ContainerId),
    /// A locality wait is over, or a gang has aged.
    Retry(ApplicationId),
    /// Room that other queues have given up may let more masters start.
    Activation,
    /// An auto-created queue has stayed empty.
    IdleQueue(String),
    /// A reservation starts, changes or ends, or its plan may no longer fit.
    Plans,
    PreemptionRound,
    /// A preempted container's grace period is over.
    Grace(ContainerId),
}

#[derive(Debug, Default)]
pub(crate) struct Alarms {
    times: BTreeMap<Alarm, Duration>,
    order: BTreeSet<(Duration, Alarm)>,
}

impl Alarms {
    pub(crate) fn set(&mut self, alarm: Alarm, at: Duration) {
        if let Some(old) = self.times.insert(alarm.clone(), at) {
            self.order.remove(&(old, alarm.clone()));
        }
        self.order.insert((at, alarm));
    }

    /// Leaves an alarm that is already set for an earlier time.
    pub(crate) fn set_by(&mut self, alarm: Alarm, at: Duration) {
        if self.times.get(&alarm).is_none_or(|old| at < *old) {
            self.set(alarm, at);
        }
    }

    pub(crate) fn absorb(&mut self, other: Self) {
        other.times.into_iter().for_each(|(alarm, at)| self.set_by(alarm, at));
    }

    pub(crate) fn cancel(&mut self, alarm: Alarm) {
        if let Some(at) = self.times.remove(&alarm) {
            self.order.remove(&(at, alarm));
        }
    }

    pub(crate) fn next(&self) -> Option<Duration> {
        self.order.first().map(|(at, _)| *at)
    }

    pub(crate) fn pop_due(&mut self, now: Duration) -> Option<Alarm> {
        self.next().filter(|at| *at <= now)?;
        let (_, alarm) = self.order.pop_first()?;
        self.times.remove(&alarm);
        Some(alarm)
    }
}
