//! The containers of one simulated node, and what the node has yet to report about them.
//!
//! This stands in for the agent's node machine, which keeps each container's token, launch context and final
//! status for minutes. For 10,000 nodes that would take memory and time from the RMs that are being measured.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::sync::Arc;

use model::link::{Heartbeat, ReportedContainer};
use model::records::{ApplicationId, Completion, Container, ContainerId, ExitStatus, RunCost, Utilization};
use nm_core::ReportSource;
use roaring::RoaringBitmap;

/// Counts a node's changes. The revision at which a container started is also its key.
pub(crate) type Revision = u64;

pub(crate) struct Running {
    pub(crate) reported: ReportedContainer,
    /// The index of its queue in the stats. A master's container has none.
    pub(crate) queue: Option<usize>,
}

#[derive(Default)]
pub(crate) struct FakeContainers {
    revision: Revision,
    /// The running containers, oldest first.
    running: Vec<(Revision, Running)>,
    unacknowledged: VecDeque<(Revision, Completion)>,
    /// The numbers of the applications that have run here. In a long run that is nearly all of them.
    applications: RoaringBitmap,
    /// The first part of every application id.
    pub(crate) cluster_timestamp: i64,
}

impl FakeContainers {
    pub(crate) fn start(&mut self, container: &Container, queue: Option<usize>) -> Revision {
        let Container { id, version, ref size, execution, .. } = *container;
        self.applications.insert(id.application().number.cast_unsigned());
        self.revision += 1;
        let reported = ReportedContainer { id, version, size: size.clone(), execution };
        self.running.push((self.revision, Running { reported, queue }));
        self.revision
    }

    /// Returns `None` if the container has ended already.
    pub(crate) fn end(&mut self, key: Revision, exit: ExitStatus, diagnostics: Arc<str>) -> Option<Running> {
        let index = self.running.binary_search_by_key(&key, |(started, _)| *started).ok()?;
        let (_, ended) = self.running.remove(index);
        let cost = Some(RunCost { duration_ms: 0, peak_memory_mb: ended.reported.size.memory_mb });
        self.revision += 1;
        let completion = Completion { id: ended.reported.id, exit, diagnostics, cost };
        self.unacknowledged.push_back((self.revision, completion));
        Some(ended)
    }

    pub(crate) fn find(&self, is_wanted: impl Fn(ContainerId) -> bool) -> Vec<Revision> {
        let wanted = self.running.iter().filter(|(_, running)| is_wanted(running.reported.id));
        wanted.map(|(key, _)| *key).collect()
    }

    pub(crate) fn acknowledge(&mut self, id: ContainerId) {
        if let Some(index) = self.unacknowledged.iter().position(|(_, completion)| completion.id == id) {
            self.unacknowledged.remove(index);
        }
    }

    pub(crate) fn forget(&mut self, application: ApplicationId) {
        self.applications.remove(application.number.cast_unsigned());
    }
}

impl ReportSource for FakeContainers {
    fn applications(&self) -> Vec<ApplicationId> {
        let id = |number: u32| ApplicationId::new(self.cluster_timestamp, number.cast_signed());
        self.applications.iter().map(id).collect()
    }

    fn revision(&self) -> Revision {
        self.revision
    }

    /// The range always ends at the present revision, because there is no journal to wait for.
    fn heartbeat(&self, revisions: RangeInclusive<Revision>, with_utilization: bool) -> Heartbeat {
        let first = *revisions.start();
        let usage = |(_, Running { reported, .. }): &(Revision, Running)| {
            let size = &reported.size;
            (reported.id, Utilization { memory_mb: size.memory_mb / 2, cores: size.vcores as f32 / 2.0 })
        };
        let already_sent = self.unacknowledged.partition_point(|(revision, _)| *revision < first);
        let unsent = self.unacknowledged.range(already_sent..);
        let known =
            self.running.iter().rposition(|(revision, _)| *revision < first).map_or(0, |last| last + 1);
        Heartbeat {
            containers: self.running[known..].iter().map(|(_, running)| running.reported.clone()).collect(),
            completed: unsent.map(|(_, completion)| completion.clone()).collect(),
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
    fn a_completion_is_reported_once_on_a_connection_and_in_each_hello_until_it_is_acknowledged() {
        let mut host = FakeContainers { cluster_timestamp: 7, ..FakeContainers::default() };
        let [first, second] = [1, 2].map(|number| container(number, 0));
        let counts = |heartbeat: Heartbeat| (heartbeat.containers.len(), heartbeat.completed.len());
        let key = host.start(&first, None);
        host.start(&second, None);
        let already_sent = host.revision();
        assert!(host.end(key, ExitStatus::SUCCESS, "".into()).is_some());
        assert!(host.end(key, ExitStatus::PREEMPTED, "".into()).is_none());

        assert_eq!(counts(host.heartbeat(already_sent + 1..=host.revision(), false)), (0, 1));
        assert_eq!(counts(host.heartbeat(host.revision() + 1..=host.revision(), false)), (0, 0));
        assert_eq!(counts(host.heartbeat(0..=host.revision(), false)), (1, 1));
        host.acknowledge(first.id);
        assert_eq!(counts(host.heartbeat(0..=host.revision(), false)), (1, 0));
        assert_eq!(
            host.heartbeat(already_sent + 1..=host.revision(), true).utilization.unwrap()[0].0,
            second.id
        );

        assert_eq!(host.applications(), [first.id.application()]);
        host.forget(first.id.application());
        assert_eq!(host.applications(), []);
    }
}
