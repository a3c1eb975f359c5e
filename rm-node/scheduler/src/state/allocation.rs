//! An application's live containers.

use std::ops::Index;
use std::sync::Arc;

use imbl::OrdMap;
use model::records::{Container, ContainerId, ExecutionType, Resources, Timestamp};
use serde::{Deserialize, Serialize};

use super::nodes::Berth;

/// A live container.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Lease {
    pub container: Container,
    /// Its node's.
    pub berth: Berth,
    pub granted: Timestamp,
    pub is_master: bool,
    /// It was placed in a non-exclusive partition that it did not ask for.
    pub is_borrowed: bool,
    /// Its node has reported it.
    pub is_started: bool,
}

impl Lease {
    /// What it counts for against its node, its user and its queues.
    pub(crate) fn charge(&self) -> Option<&Resources> {
        (self.container.execution == ExecutionType::Guaranteed).then_some(&self.container.size)
    }
}

/// In the order of their ids. The keys leave out the application, which would double their size.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Leases(OrdMap<(i32, i64), Arc<Lease>>);

fn key(id: &ContainerId) -> (i32, i64) {
    (id.attempt.number, id.number)
}

impl Leases {
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn get(&self, id: &ContainerId) -> Option<&Arc<Lease>> {
        self.0.get(&key(id)).filter(|lease| lease.container.id == *id)
    }

    pub(crate) fn values(&self) -> impl DoubleEndedIterator<Item = &Arc<Lease>> {
        self.0.values()
    }

    pub(super) fn get_mut(&mut self, id: &ContainerId) -> Option<&mut Lease> {
        self.0.get_mut(&key(id)).map(Arc::make_mut)
    }

    pub(super) fn insert(&mut self, lease: Arc<Lease>) {
        self.0.insert(key(&lease.container.id), lease);
    }

    pub(super) fn remove(&mut self, id: &ContainerId) -> Option<Arc<Lease>> {
        self.0.remove(&key(id))
    }
}

impl Index<&ContainerId> for Leases {
    type Output = Arc<Lease>;

    fn index(&self, id: &ContainerId) -> &Arc<Lease> {
        &self.0[&key(id)]
    }
}
