//! What one simulated node holds, and what it has to tell.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use model::link::{Heartbeat, ReportedContainer};
use model::records::{ApplicationId, Completion, Container, ContainerId, ExitStatus, RunCost, Utilization};

/// Counts a node's changes. The revision at which a container started is also its key.
pub(crate) type Revision = u64;

pub(crate) struct Running {
    pub(crate) held: ReportedContainer,
    /// Its index in the tally. A master's container has none.
    pub(crate) queue: Option<usize>,
}

#[derive(Default)]
pub(crate) struct Host {
    revision: Revision,
    /// Oldest first.
    running: Vec<(Revision, Running)>,
    unacknowledged: VecDeque<(Revision, Completion)>,
    /// In a long run each node has met each application, so each number has only a bit, in words of 64.
    applications: BTreeMap<i32, u64>,
}

fn bit_of(application: ApplicationId) -> (i32, u64) {
    (application.number.div_euclid(64), 1 << application.number.rem_euclid(64))
}

impl Host {
    pub(crate) fn start(&mut self, container: &Container, queue: Option<usize>) -> Revision {
        let Container { id, version, ref size, execution, .. } = *container;
        let (word, bit) = bit_of(id.application());
        *self.applications.entry(word).or_default() |= bit;
        self.revision += 1;
        let held = ReportedContainer { id, version, size: size.clone(), execution };
        self.running.push((self.revision, Running { held, queue }));
        self.revision
    }

    /// `None` if it has ended already.
    pub(crate) fn end(&mut self, key: Revision, exit: ExitStatus, diagnostics: Arc<str>) -> Option<Running> {
        let place = self.running.binary_search_by_key(&key, |(started, _)| *started).ok()?;
        let (_, ended) = self.running.remove(place);
        let cost = Some(RunCost { duration_ms: 0, peak_memory_mb: ended.held.size.memory_mb });
        self.revision += 1;
        let completion = Completion { id: ended.held.id, exit, diagnostics, cost };
        self.unacknowledged.push_back((self.revision, completion));
        Some(ended)
    }

    pub(crate) fn find(&self, is_meant: impl Fn(ContainerId) -> bool) -> Vec<Revision> {
        self.running.iter().filter(|(_, running)| is_meant(running.held.id)).map(|(key, _)| *key).collect()
    }

    pub(crate) fn acknowledge(&mut self, id: ContainerId) {
        if let Some(place) = self.unacknowledged.iter().position(|(_, completion)| completion.id == id) {
            self.unacknowledged.remove(place);
        }
    }

    pub(crate) fn forget(&mut self, application: ApplicationId) {
        let (word, bit) = bit_of(application);
        if self.applications.get_mut(&word).is_some_and(|bits| {
            *bits &= !bit;
            *bits == 0
        }) {
            self.applications.remove(&word);
        }
    }

    pub(crate) fn applications(&self, cluster_timestamp: i64) -> Vec<ApplicationId> {
        let numbers = self.applications.iter().flat_map(|(word, bits)| {
            (0..64).filter(move |bit| bits >> bit & 1 == 1).map(move |bit| word * 64 + bit)
        });
        numbers.map(|number| ApplicationId::new(cluster_timestamp, number)).collect()
    }

    pub(crate) fn revision(&self) -> Revision {
        self.revision
    }

    /// The news after a revision. After 0, that is everything.
    pub(crate) fn heartbeat(&self, after: Revision, with_utilization: bool) -> Heartbeat {
        let usage = |(_, Running { held, .. }): &(Revision, Running)| {
            (
                held.id,
                Utilization { memory_mb: held.size.memory_mb / 2, cores: held.size.vcores as f32 / 2.0 },
            )
        };
        let told = self.unacknowledged.partition_point(|(revision, _)| *revision <= after);
        let known =
            self.running.iter().rposition(|(revision, _)| *revision <= after).map_or(0, |last| last + 1);
        Heartbeat {
            containers: self.running[known..].iter().map(|(_, running)| running.held.clone()).collect(),
            completed: self.unacknowledged.range(told..).map(|(_, completion)| completion.clone()).collect(),
            utilization: with_utilization.then(|| self.running.iter().map(usage).collect()),
            ..Heartbeat::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::demand::tests::container;

    #[test]
    fn a_completion_is_told_once_on_a_connection_and_in_each_hello_until_it_is_acknowledged() {
        let (mut host, [first, second]) = (Host::default(), [1, 2].map(|number| container(number, 0)));
        let counts = |heartbeat: Heartbeat| (heartbeat.containers.len(), heartbeat.completed.len());
        let key = host.start(&first, None);
        host.start(&second, None);
        let told = host.revision();
        assert!(host.end(key, ExitStatus::SUCCESS, "".into()).is_some());
        assert!(host.end(key, ExitStatus::PREEMPTED, "".into()).is_none());

        assert_eq!(counts(host.heartbeat(told, false)), (0, 1));
        assert_eq!(counts(host.heartbeat(host.revision(), false)), (0, 0));
        assert_eq!(counts(host.heartbeat(0, false)), (1, 1));
        host.acknowledge(first.id);
        assert_eq!(counts(host.heartbeat(0, false)), (1, 0));
        assert_eq!(host.heartbeat(told, true).utilization.unwrap()[0].0, second.id);

        assert_eq!(host.applications(7), [first.id.application()]);
        host.forget(first.id.application());
        assert_eq!(host.applications(7), []);
    }
}
