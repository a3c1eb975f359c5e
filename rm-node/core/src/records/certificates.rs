//! Which key each node has, and which keys have been revoked.
//!
//! The key in a configuration folder is on many hosts, so it only lets an agent ask for a certificate. The
//! certificate binds the node's id to a key that never leaves the node.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use imbl::{OrdMap, OrdSet};
use model::certificate::{Fingerprint, NODE_CERTIFICATE_DAYS, PeerKey};
use model::records::{NodeId, Timestamp};
use serde::{Deserialize, Serialize};

use super::{DAY_MS, time_until};

pub(crate) const CERTIFICATE_LIFETIME_MS: Timestamp = NODE_CERTIFICATE_DAYS as Timestamp * DAY_MS;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeCertificates {
    pub nodes: OrdMap<NodeId, Arc<NodeCertificate>>,
    /// The hosts and the single nodes that have been revoked and not allowed again, in lower case.
    pub(crate) barred: OrdSet<String>,
    revoked_folders: OrdSet<Fingerprint>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeCertificate {
    pub key: Fingerprint,
    /// The key of the configuration folder with which the node joined.
    pub(crate) folder: Option<Fingerprint>,
    /// Where the node asked from.
    pub(crate) address: Option<IpAddr>,
    pub issued: Timestamp,
    pub expires: Timestamp,
    pub is_revoked: bool,
    /// How often this node's certificates have been revoked. The keys that sign its tokens depend on the count.
    pub revocations: u32,
}

/// Stored in the log: add variants only at the end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum CertificateChange {
    Issued(NodeId, Arc<NodeCertificate>),
    Revoked { name: String, nodes: Vec<NodeId>, folders: Vec<Fingerprint> },
    Allowed(Vec<String>),
    Dropped(Vec<NodeId>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CertificateStatus {
    Ready,
    NeedsCertificate,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CertificateRejection {
    /// The node may join, but not with this key.
    NeedsNewKey,
    Refused(String),
}

impl NodeCertificate {
    /// A certificate is renewed half-way through its life.
    pub fn time_to_renewal(&self, now: Timestamp) -> Duration {
        time_until(self.expires - CERTIFICATE_LIFETIME_MS / 2, now)
    }
}

/// Whether `name`, which is a host or a node's id in lower case, means this node.
pub(crate) fn is_named(node: &NodeId, name: &str) -> bool {
    let bare = |host: &str| host.trim_matches(['[', ']']).to_lowercase();
    bare(&node.host) == bare(name) || node.to_string().to_lowercase() == name
}

impl NodeCertificates {
    pub fn apply(&mut self, change: &CertificateChange) {
        match change {
            CertificateChange::Issued(node, certificate) => {
                drop(self.nodes.insert(node.clone(), certificate.clone()))
            }
            CertificateChange::Revoked { name, nodes, folders } => {
                self.barred.insert(name.clone());
                self.revoked_folders.extend(folders.iter().copied());
                for node in nodes {
                    if let Some(certificate) = self.nodes.get_mut(node).map(Arc::make_mut) {
                        certificate.is_revoked = true;
                        certificate.revocations = certificate.revocations.wrapping_add(1);
                    }
                }
            }
            CertificateChange::Allowed(names) => {
                for name in names {
                    self.barred.remove(name);
                }
            }
            CertificateChange::Dropped(nodes) => {
                for node in nodes {
                    self.nodes.remove(node);
                }
            }
        }
    }

    pub fn is_barred(&self, node: &NodeId) -> bool {
        self.barred.iter().any(|name| is_named(node, name))
    }

    /// Decides whether an agent that connects with the key `shown` may go on. A leader that cannot issue
    /// certificates accepts a folder's key instead, but only from a node that has never had a certificate.
    pub fn judge(
        &self,
        node: &NodeId,
        shown: PeerKey,
        can_issue: bool,
        now: Timestamp,
    ) -> Result<CertificateStatus, CertificateRejection> {
        if self.is_barred(node) {
            return Err(CertificateRejection::Refused(revocation_text(node)));
        }
        let admission = |is_due: bool| {
            if is_due && can_issue { CertificateStatus::NeedsCertificate } else { CertificateStatus::Ready }
        };
        match (shown, self.nodes.get(node)) {
            (PeerKey::Own(key), Some(known)) if known.key != key || known.is_revoked => {
                Err(CertificateRejection::NeedsNewKey)
            }
            (PeerKey::Own(_), Some(known)) => Ok(admission(known.time_to_renewal(now).is_zero())),
            (PeerKey::Folder(key), _) if self.revoked_folders.contains(&key) => {
                Err(CertificateRejection::Refused(format!(
                    "the key in the configuration folder of {node} has been revoked; remove that folder from the one \
                 that `heddle init` wrote, run `heddle init` there again, and copy the new folder to this host"
                )))
            }
            (PeerKey::Folder(_), Some(_)) if !can_issue => Err(CertificateRejection::Refused(format!(
                "{node} needs a new certificate, and the leader cannot issue any; run `heddle init` on the \
                 cluster's folder, copy each resource manager's folder again, and restart them"
            ))),
            (PeerKey::Folder(_), _) | (PeerKey::Own(_), None) => Ok(admission(true)),
        }
    }

    /// Whether the holder of this key may fetch applications' files.
    pub fn admits(&self, shown: PeerKey, can_issue: bool) -> bool {
        match shown {
            PeerKey::Folder(key) => !can_issue && !self.revoked_folders.contains(&key),
            PeerKey::Own(key) => match self.nodes.iter().find(|(_, known)| known.key == key) {
                Some((node, known)) => !known.is_revoked && !self.is_barred(node),
                None => !can_issue,
            },
        }
    }

    /// A restore undoes no revocation of either cluster, and no node loses the certificate that it has now.
    pub fn restored_over(mut self, present: &Self) -> Self {
        for (node, certificate) in &present.nodes {
            if !self.nodes.get(node).is_some_and(|old| old.is_revoked && old.key == certificate.key) {
                self.nodes.insert(node.clone(), certificate.clone());
            }
        }
        self.barred.extend(present.barred.iter().cloned());
        self.revoked_folders.extend(present.revoked_folders.iter().copied());
        self
    }
}

pub(crate) fn revocation_text(node: &NodeId) -> String {
    format!(
        "the certificate of {node} has been revoked; `heddle cert allow {}` lets that host join again",
        node.host
    )
}
