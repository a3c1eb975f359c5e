//! The scheduler's timers.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use model::records::{ApplicationId, ContainerId};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Alarm {
    /// This container, and those of its application before it, have had their time to start.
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

    fn unused_of(&self, id: ApplicationId) -> impl DoubleEndedIterator<Item = (&Alarm, &Duration)> {
        let [first, last] = [(i32::MIN, i64::MIN), (i32::MAX, i64::MAX)]
            .map(|(attempt, number)| Alarm::Unused(id.attempt(attempt).container(number)));
        self.times.range(first..=last)
    }

    /// Containers that expire within one `grain` of time share the alarm of the last.
    pub(crate) fn set_unused(&mut self, last: ContainerId, at: Duration, grain: Duration) {
        let slot = |time: Duration| time.as_nanos() / grain.as_nanos().max(1);
        let earlier = self.unused_of(last.application()).next_back();
        if let Some((alarm, _)) = earlier.filter(|(_, time)| slot(**time) == slot(at)) {
            self.cancel(alarm.clone());
        }
        self.set(Alarm::Unused(last), at);
    }

    pub(crate) fn cancel_unused(&mut self, id: ApplicationId) {
        for alarm in self.unused_of(id).map(|(alarm, _)| alarm.clone()).collect::<Vec<_>>() {
            self.cancel(alarm);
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
