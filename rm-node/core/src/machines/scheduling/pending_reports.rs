//! What the nodes have reported about their containers in the present wave.
//!
//! The reports are applied in the order of container ids, so that each application's records are fetched from
//! memory once.

use model::link::ReportedContainer;
use model::records::{Completion, ContainerId, NodeId};
use scheduler::Scheduler;

#[derive(Default)]
pub(super) struct PendingReports(Vec<(NodeId, ContainerNews)>);

enum ContainerNews {
    Present(ReportedContainer),
    Completed(Completion),
}

impl ContainerNews {
    fn container(&self) -> ContainerId {
        match self {
            Self::Present(container) => container.id,
            Self::Completed(completion) => completion.id,
        }
    }
}

impl PendingReports {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn add(
        &mut self,
        node: &NodeId,
        containers: Vec<ReportedContainer>,
        completed: Vec<Completion>,
    ) {
        for completion in completed {
            self.0.push((node.clone(), ContainerNews::Completed(completion)));
        }
        for container in containers {
            self.0.push((node.clone(), ContainerNews::Present(container)));
        }
    }

    pub(super) fn apply(&mut self, scheduler: &mut Scheduler) {
        // The sort is stable, so a container's start still comes before its end.
        self.0.sort_by_cached_key(|(_, news)| news.container());
        for (node, news) in std::mem::take(&mut self.0) {
            match news {
                ContainerNews::Present(container) => {
                    scheduler.reconcile_containers(&node, &[container], false)
                }
                ContainerNews::Completed(completion) => scheduler.finish(&node, completion),
            }
        }
    }
}
