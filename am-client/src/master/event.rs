//! What an AM hears from the RM.

use model::records::{Completion, ContainerId, NodeReport, UpdateError, UpdateKind};

use crate::Container;

/// One piece of news. Each comes once, whatever happens to the RMs.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Event {
    /// Start the container or release it. [`Master::claim`](crate::Master::claim) finds its request.
    Granted(Container),
    /// A container has ended, and its room is free. It may be one of an earlier attempt.
    Completed(Completion),
    /// A container's next version, for [`Nodes::update`](crate::Nodes::update) and for later updates. An
    /// increase that never reaches the node is taken back by a decrease.
    Updated(UpdateKind, Container),
    /// The RM refused an update. The container is as it was.
    UpdateRefused(UpdateError),
    /// The container will be preempted unless it ends within the grace period.
    PreemptionNotice(ContainerId),
    /// A node became usable or unusable, or is being drained.
    NodeChanged(Box<NodeReport>),
}
