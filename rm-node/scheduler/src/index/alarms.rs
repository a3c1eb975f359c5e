//! The scheduler's timers.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use model::records::{ApplicationId, ContainerId};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Alarm {
    /// The time for starting this container, and those of its application before it, is over.
    Unused(ContainerId),
    /// An increase was delivered and never taken to the node.
    UnusedIncrease(ContainerId),
    /// A locality wait is over, a gang has aged, or a hold is due for review.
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
pub(super) struct Alarms {
    times: BTreeMap<Alarm, Duration>,
    order: BTreeSet<(Duration, Alarm)>,
}

impl Alarms {
    pub(super) fn set(&mut self, alarm: Alarm, at: Duration) {
        if let Some(old) = self.times.insert(alarm.clone(), at) {
            self.order.remove(&(old, alarm.clone()));
        }
        self.order.insert((at, alarm));
    }

    /// Sets an alarm, unless it is already set for an earlier time.
    pub(super) fn set_by(&mut self, alarm: Alarm, at: Duration) {
        if self.times.get(&alarm).is_none_or(|old| at < *old) {
            self.set(alarm, at);
        }
    }

    fn unused_of(&self, id: ApplicationId) -> impl DoubleEndedIterator<Item = (&Alarm, &Duration)> {
        let first = Alarm::Unused(id.attempt(i32::MIN).container(i64::MIN));
        let last = Alarm::Unused(id.attempt(i32::MAX).container(i64::MAX));
        self.times.range(first..=last)
    }

    /// An application's containers that expire within the same slot of time share the alarm of the last one.
    pub(super) fn set_unused(&mut self, last: ContainerId, at: Duration, slot_length: Duration) {
        let slot = |time: Duration| time.as_nanos() / slot_length.as_nanos().max(1);
        let earlier = self.unused_of(last.application()).next_back();
        if let Some((alarm, _)) = earlier.filter(|(_, time)| slot(**time) == slot(at)) {
            self.cancel(alarm.clone());
        }
        self.set(Alarm::Unused(last), at);
    }

    pub(super) fn cancel_unused(&mut self, id: ApplicationId) {
        for alarm in self.unused_of(id).map(|(alarm, _)| alarm.clone()).collect::<Vec<_>>() {
            self.cancel(alarm);
        }
    }

    pub(super) fn merge(&mut self, other: Self) {
        for (alarm, at) in other.times {
            self.set_by(alarm, at);
        }
    }

    pub(super) fn cancel(&mut self, alarm: Alarm) {
        if let Some(at) = self.times.remove(&alarm) {
            self.order.remove(&(at, alarm));
        }
    }

    pub(super) fn next(&self) -> Option<Duration> {
        self.order.first().map(|(at, _)| *at)
    }

    pub(super) fn pop_due(&mut self, now: Duration) -> Option<Alarm> {
        if self.next()? > now {
            return None;
        }
        let (_, alarm) = self.order.pop_first()?;
        self.times.remove(&alarm);
        Some(alarm)
    }
}
