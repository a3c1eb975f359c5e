//! An application's live containers.

use std::ops::Index;
use std::sync::Arc;

use imbl::OrdMap;
use model::records::{Container, ContainerId, ExecutionType, Resources, Timestamp};
use serde::{Deserialize, Serialize};

use super::nodes::NodeUseIndex;

/// A live container.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ContainerAllocation {
    pub container: Container,
    /// Where its node's usage is counted.
    pub use_index: NodeUseIndex,
    pub granted: Timestamp,
    pub is_master: bool,
    /// It was placed in a non-exclusive partition that it did not ask for.
    pub is_borrowed: bool,
    /// Its node has reported it.
    pub is_started: bool,
}

impl ContainerAllocation {
    /// What it counts for against its node, its user and its queues. An opportunistic container counts for nothing.
    pub(crate) fn charge(&self) -> Option<&Resources> {
        (self.container.execution == ExecutionType::Guaranteed).then_some(&self.container.size)
    }
}

/// One application's containers, in the order of their ids. The keys leave out the application's id, which would double
/// their size.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ContainerAllocations(OrdMap<(i32, i64), Arc<ContainerAllocation>>);

fn key(id: &ContainerId) -> (i32, i64) {
    (id.attempt.number, id.number)
}

impl ContainerAllocations {
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn get(&self, id: &ContainerId) -> Option<&Arc<ContainerAllocation>> {
        self.0.get(&key(id)).filter(|allocation| allocation.container.id == *id)
    }

    pub(crate) fn values(&self) -> impl DoubleEndedIterator<Item = &Arc<ContainerAllocation>> {
        self.0.values()
    }

    pub(super) fn get_mut(&mut self, id: &ContainerId) -> Option<&mut ContainerAllocation> {
        self.0.get_mut(&key(id)).map(Arc::make_mut)
    }

    pub(super) fn insert(&mut self, allocation: Arc<ContainerAllocation>) {
        self.0.insert(key(&allocation.container.id), allocation);
    }

    pub(super) fn remove(&mut self, id: &ContainerId) -> Option<Arc<ContainerAllocation>> {
        self.0.remove(&key(id))
    }
}

impl Index<&ContainerId> for ContainerAllocations {
    type Output = Arc<ContainerAllocation>;

    fn index(&self, id: &ContainerId) -> &Arc<ContainerAllocation> {
        &self.0[&key(id)]
    }
}
