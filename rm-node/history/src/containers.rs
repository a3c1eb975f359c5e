//! What is kept of containers. One row, a [`Pack`], holds many ends and updates of one application's containers.

use std::sync::Arc;

use model::records::{
    ApplicationId, ContainerId, ExecutionType, ExitStatus, NodeId, Resources, RunCost, Timestamp, UpdateKind,
};
use serde::{Deserialize, Serialize};

/// The tasks of a pack are all from one block of this many indexes, so a page of tasks reads only its own packs.
pub(crate) const TASKS_PER_BLOCK: u32 = 4096;
const MAX_PER_PACK: usize = 4096;

/// Containers that run no task are in block -1.
pub(crate) fn block_of(task: Option<u32>) -> i64 {
    task.map_or(-1, |task| (task / TASKS_PER_BLOCK).into())
}

/// A container's id without its application's: the numbers of its attempt and of itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ContainerKey(pub(crate) i32, pub(crate) i64);

impl ContainerKey {
    pub(crate) fn of(id: ContainerId) -> Self {
        Self(id.attempt.number, id.number)
    }

    pub fn id_in(self, application: ApplicationId) -> ContainerId {
        application.attempt(self.0).container(self.1)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ContainerEnd {
    pub key: ContainerKey,
    pub task: Option<u32>,
    pub node: NodeId,
    /// This and `execution` are as they were at the end.
    pub size: Resources,
    pub execution: ExecutionType,
    pub granted: Timestamp,
    pub ended: Timestamp,
    pub exit: ExitStatus,
    pub cost: Option<RunCost>,
    /// The first line of its diagnostics, unless it succeeded. It is absent if the AM was not told of the end.
    pub(crate) reason: Option<Box<str>>,
    /// Whether its AM had received it.
    pub(crate) was_acquired: bool,
    /// Whether its node had reported it.
    pub(crate) was_started: bool,
}

impl ContainerEnd {
    /// Whether the container's own process failed. A container that its AM or the cluster stopped has not failed.
    pub(crate) fn has_failed(&self) -> bool {
        use ExitStatus as Exit;
        let is_stopped = [Exit::KILLED_BY_MASTER, Exit::KILLED_AFTER_APPLICATION_END].contains(&self.exit);
        self.exit != Exit::SUCCESS && !self.exit.is_blameless() && !is_stopped
    }

    /// False for a grant that its AM never got, or gave back unused.
    pub(crate) fn has_run(&self) -> bool {
        let is_given_back = self.exit == ExitStatus::ABORTED && self.reason.is_some() && !self.was_started;
        self.cost.is_some() || (self.was_acquired && !is_given_back)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ContainerUpdate {
    pub key: ContainerKey,
    pub kind: UpdateKind,
    pub at: Timestamp,
    pub(crate) granted: Timestamp,
    pub(crate) before: (Resources, ExecutionType),
    pub after: (Resources, ExecutionType),
}

/// The RMs cut their packs at different entries. So after a copy a container can be in two packs, and readers must
/// count it once.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Pack {
    /// The queue that the application was in.
    pub(crate) queue: Arc<str>,
    pub(crate) ends: Vec<ContainerEnd>,
    pub(crate) updates: Vec<ContainerUpdate>,
}

impl Pack {
    pub(crate) fn is_full(&self) -> bool {
        self.ends.len() + self.updates.len() >= MAX_PER_PACK
    }

    /// The earliest grant, and the latest end or update.
    pub(crate) fn span(&self) -> (Timestamp, Timestamp) {
        let ends = self.ends.iter().map(|end| (end.granted, end.ended));
        let updates = self.updates.iter().map(|update| (update.granted, update.at));
        let widen = |all: (Timestamp, Timestamp), (from, to)| (all.0.min(from), all.1.max(to));
        ends.chain(updates).fold((Timestamp::MAX, Timestamp::MIN), widen)
    }
}
