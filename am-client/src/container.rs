//! A granted container, as its AM sees it.

use model::records::{ContainerId, ExecutionType, Grant, NodeId, Resources};

/// One version of a granted container, with the token that lets [`Nodes`](crate::Nodes) start or update it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Container(pub(crate) Grant);

impl Container {
    /// The container's id, which is the same in every version.
    pub fn id(&self) -> ContainerId {
        self.0.container.id
    }

    /// The node on which the container runs.
    pub fn node(&self) -> &NodeId {
        &self.0.container.node
    }

    /// The size that was asked for, rounded up to a multiple of the minimum allocation.
    pub fn size(&self) -> &Resources {
        &self.0.container.size
    }

    /// Whether the container is guaranteed or opportunistic.
    pub fn execution(&self) -> ExecutionType {
        self.0.container.execution
    }

    /// The container's version. It is 0 at the grant, and each update adds 1.
    pub fn version(&self) -> i32 {
        self.0.container.version
    }

    /// The priority of the request that the container answers.
    pub fn priority(&self) -> i32 {
        self.0.container.priority
    }

    /// The id of the request that the container answers.
    pub fn request_id(&self) -> i64 {
        self.0.container.request_id
    }

    /// The container's task number, if it answers [`Master::request_tasks`](crate::Master::request_tasks).
    pub fn task(&self) -> Option<u32> {
        self.0.container.task
    }

    /// The grant as the RM sent it. This is not part of the stable API.
    #[doc(hidden)]
    pub fn grant(&self) -> &Grant {
        &self.0
    }
}
