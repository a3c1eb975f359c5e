//! The events of the node registry.

use std::net::IpAddr;

use model::calls::MapAttributes;
use model::certificate::{Fingerprint, PeerKey};
use model::link::NodeHello;
use model::records::{ApplicationId, NodeId, Timestamp};

use super::{AdminCommand, ConnectionId, Responder};
use crate::records::{
    AccessFiles, CertificateRejection, HostLists, NodeNumber, NodeRegistryChange, NodeSet, Reading,
};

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
