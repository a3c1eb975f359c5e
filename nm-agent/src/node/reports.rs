//! What the node tells the RM and application masters.

use std::ops::RangeBounds;

use model::link::{Health, Heartbeat, ReportedContainer};
use model::records::{
    Completion, Container, ContainerClaim, ContainerId, ContainerPhase, ContainerStatus, ExitStatus,
    MemoryUse, Refusal, Resources, Utilization,
};

use super::queues::PAUSED;
use super::{Live, Node, Stage};

impl Node {
    /// The news of these revisions of the ledger.
    pub(crate) fn heartbeat(
        &self,
        revisions: impl RangeBounds<u64>,
        health: Health,
        with_utilization: bool,
    ) -> Heartbeat {
        let held = |live: &Live| {
            let Container { id, version, ref size, execution, .. } = live.claim.container;
            ReportedContainer { id, version, size: size.clone(), execution }
        };
        let completed =
            self.ledger.unacknowledged.values().filter(|(revision, _)| revisions.contains(revision));
        let utilization = self
            .gauges
            .iter()
            .map(|(&id, gauge)| (id, Utilization { memory_mb: gauge.memory.present_mb, cores: gauge.cores }));
        Heartbeat {
            containers: self
                .ledger
                .live
                .values()
                .filter(|live| revisions.contains(&live.changed))
                .map(held)
                .collect(),
            completed: completed.map(|(_, completion)| completion.clone()).collect(),
            health,
            queued: self.opportunistic.len() as u32,
            utilization: with_utilization.then(|| utilization.collect()),
        }
    }

    pub(crate) fn capacity(&self) -> &Resources {
        &self.policy.capacity
    }

    /// Of the live containers, then of the ended ones that still have a status.
    pub(crate) fn claims(&self) -> impl Iterator<Item = &ContainerClaim> {
        let live = self.ledger.live.values().map(|live| &live.claim);
        live.chain(self.ledger.recent.iter().map(|(claim, _)| claim))
    }

    pub(crate) fn status(&self, id: ContainerId) -> Result<ContainerStatus, Refusal> {
        let ended =
            || self.ledger.recent.iter().rfind(|(_, completion)| completion.id == id).map(final_status);
        let live = self.ledger.live.get(&id).map(|live| self.live_status(live));
        live.or_else(ended).ok_or_else(|| self.not_here(id))
    }

    fn live_status(&self, live: &Live) -> ContainerStatus {
        let Container { id, ref size, execution, version, .. } = live.claim.container;
        let unmeasured = MemoryUse { limit_mb: size.memory_mb, ..MemoryUse::default() };
        let gauge = self.gauges.get(&id);
        let memory = gauge.map(|gauge| gauge.memory).or(live.launch.is_none().then_some(unmeasured));
        let (phase, diagnostics) = match (&live.stop, live.stage, memory) {
            (Some(ending), ..) => (ContainerPhase::Completing, ending.diagnostics.to_string()),
            (None, Stage::Paused, _) => (ContainerPhase::Paused, PAUSED.to_owned()),
            (None, _, None) => (ContainerPhase::Scheduled, String::new()),
            (None, _, Some(memory)) => (ContainerPhase::Running, memory_note(memory, size.memory_mb)),
        };
        // Figures from before an update would pass for its outcome.
        let memory = memory.filter(|_| gauge.map_or(0, |gauge| gauge.version) == version);
        let (exit, size) = (ExitStatus::INVALID, size.clone());
        ContainerStatus { id, phase, exit, diagnostics, size, execution, memory }
    }
}

fn memory_note(MemoryUse { present_mb, limit_mb, held_at_limit, .. }: MemoryUse, size_mb: i64) -> String {
    if held_at_limit {
        format!("Held at its limit of {limit_mb} MiB until it is given more memory")
    } else if present_mb > size_mb && limit_mb > size_mb {
        format!("Uses {present_mb} MiB, and must give memory back to fit its new size of {size_mb} MiB")
    } else {
        String::new()
    }
}

fn final_status((claim, completion): &(ContainerClaim, Completion)) -> ContainerStatus {
    ContainerStatus {
        id: completion.id,
        phase: ContainerPhase::Done,
        exit: completion.exit,
        diagnostics: completion.diagnostics.to_string(),
        size: claim.container.size.clone(),
        execution: claim.container.execution,
        memory: None,
    }
}
