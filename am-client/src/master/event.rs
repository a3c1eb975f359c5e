//! The events that an AM gets from the RM.

use model::records::{Completion, ContainerId, NodeReport, UpdateError, UpdateKind};

use crate::container::Container;

/// Something that the RM reports to an AM. Each event is delivered once, even across a failover.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Event {
    /// The RM has granted a container. Start it or release it. [`Master::claim`](crate::Master::claim) finds
    /// the request that it answers.
    Granted(Container),
    /// A container has ended, and its resources are free. It may belong to an earlier attempt.
    Completed(Completion),
    /// The RM has changed a container. Pass this new version to [`Nodes::update`](crate::Nodes::update), and
    /// use it for later updates. If an increase never reaches the node, the RM undoes it with a decrease.
    Updated(UpdateKind, Container),
    /// The RM refused an update. The container is unchanged.
    UpdateRefused(UpdateError),
    /// The container will be preempted unless it ends within the grace period.
    PreemptionNotice(ContainerId),
    /// A node became usable or unusable, or is being drained.
    NodeChanged(Box<NodeReport>),
}
