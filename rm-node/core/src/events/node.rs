//! The events of a node.

use std::sync::Arc;

use model::calls::NodeSize;
use model::link::{NodeHello, Order, Report};
use model::pace::Pace;
use model::records::{ApplicationId, Container};

use super::ConnectionId;
use crate::records::{AcceptedSubmission, HostLists, NodeAdmission};

pub enum NodeEvent {
    Connected(Box<NodeHello>, ConnectionId, NodeAdmission),
    /// The agent's hello listed these applications, and they may not know of the node, or their order to clean
    /// up was lost.
    HasApplications(Vec<ApplicationId>),
    Reported(ConnectionId, Report),
    /// The cluster's size calls for this pace of heartbeats.
    Paced(ConnectionId, Pace),
    Disconnected(ConnectionId),
    /// The scheduler cannot use the node, for the given reason.
    Refused(String),
    Admin(AdminCommand),
    /// The scheduler has no container left on the draining node.
    Emptied,
    /// Launch an AM in this container.
    Launch(Container, Arc<AcceptedSubmission>),
    Orders(Vec<Order>),
    CleanUp(ApplicationId),
    KeysRolled,
    Wake,
}

/// What an admin does to a node.
#[derive(Clone, Debug)]
pub enum AdminCommand {
    /// The host lists have been read again. If they bar the node, it may drain for `grace_seconds`. Without a
    /// grace period it is decommissioned at once.
    Listed {
        lists: Arc<HostLists>,
        grace_seconds: Option<i32>,
    },
    /// Drain the node by name. Its agent stays connected.
    Withdraw {
        timeout_seconds: i32,
    },
    Resume,
    EndDrain,
    Resize(NodeSize),
    /// The node's certificate has been revoked. The text goes to its agent and into its health report.
    Revoke(String),
}
