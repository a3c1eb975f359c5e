//! What a wave's nodes have said of their containers.
//!
//! It is taken in by container, so that each application's records are fetched from memory once.

use model::link::ReportedContainer;
use model::records::{Completion, ContainerId, NodeId};
use scheduler::Scheduler;

#[derive(Default)]
pub(super) struct Tidings(Vec<(NodeId, Tiding)>);

enum Tiding {
    Held(ReportedContainer),
    Completed(Completion),
}

impl Tiding {
    fn container(&self) -> ContainerId {
        match self {
            Self::Held(held) => held.id,
            Self::Completed(completion) => completion.id,
        }
    }
}

impl Tidings {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn add(&mut self, node: &NodeId, held: Vec<ReportedContainer>, completed: Vec<Completion>) {
        let tidings = completed.into_iter().map(Tiding::Completed).chain(held.into_iter().map(Tiding::Held));
        self.0.extend(tidings.map(|tiding| (node.clone(), tiding)));
    }

    pub(super) fn tell(&mut self, scheduler: &mut Scheduler) {
        // The sort is stable, so a container's start still comes before its end.
        self.0.sort_by_cached_key(|(_, tiding)| tiding.container());
        for (node, tiding) in std::mem::take(&mut self.0) {
            match tiding {
                Tiding::Held(held) => scheduler.node_holds(&node, &[held], false),
                Tiding::Completed(completion) => scheduler.finish(&node, completion),
            }
        }
    }
}
