//! The events of a node, and of the node registry.

use std::net::IpAddr;
use std::sync::Arc;

use model::calls::{MapAttributes, NodeSize};
use model::certificate::{Fingerprint, PeerKey};
use model::link::{NodeHello, Order, Report};
use model::pace::Pace;
use model::records::{ApplicationId, Container, NodeId, Timestamp};

use super::{ConnectionId, Responder};
use crate::records::{
    AcceptedSubmission, AccessFiles, CertificateRejection, HostLists, NodeAdmission, NodeNumber,
    NodeRegistryChange, NodeSet, Reading,
};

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

pub enum NodeRegistryEvent {
    /// An agent has connected. The reply comes once the node's actor has the connection.
    Arrived {
        hello: Box<NodeHello>,
        connection: ConnectionId,
        address: Option<IpAddr>,
        reply: Responder<()>,
    },
    /// A node reports its number if it now has a record, or `None` if it has no record.
    Known(NodeId, Option<NodeNumber>),
    /// An application that ran on these nodes has ended.
    CleanUp(ApplicationId, NodeSet),
    /// The host lists have been read again. Barred nodes may drain for `grace_seconds`. Without a grace period
    /// they are decommissioned at once.
    Listed {
        lists: Reading<HostLists>,
        grace_seconds: Option<i32>,
        reply: Responder<()>,
    },
    Refreshed(NodeRegistryChange, Responder<()>),
    Admin(Vec<(NodeId, AdminCommand)>, Responder<()>),
    MapAttributes(MapAttributes, Responder<()>),
    Enrol(CertificateRequest, Responder<Result<(), CertificateRejection>>),
    /// `name` is a host or a node's id, in lower case. The reply has the nodes that the name matches.
    Revoke {
        name: String,
        with_folders: bool,
        reply: Responder<Vec<NodeId>>,
    },
    Allow(String, Responder<Vec<NodeId>>),
    /// A new leader gives the access rules in its files, and the time at which it read them.
    Elected(AccessFiles, Timestamp),
    NodeKeysRolled,
    /// A new leader has rebuilt the registry.
    Wake,
}

/// An agent's request for a certificate.
#[derive(Clone, Debug)]
pub struct CertificateRequest {
    pub node: NodeId,
    /// The key to certify.
    pub key: Fingerprint,
    /// The key with which the agent connected.
    pub shown: PeerKey,
    pub address: Option<IpAddr>,
    /// Whether an agent is already connected under this node id.
    pub is_in_use: bool,
}
