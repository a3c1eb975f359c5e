//! Which key each node has, and who may get a certificate.
//!
//! The key in a configuration folder is on many hosts, so it only lets an agent ask for a certificate. That binds
//! the node's id to a key that never leaves the node.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use imbl::{OrdMap, OrdSet};
use model::certificate::{Fingerprint, NODE_CERTIFICATE_DAYS, ShownKey};
use model::records::{NodeId, Timestamp};
use serde::{Deserialize, Serialize};

const LIFETIME_MS: Timestamp = NODE_CERTIFICATE_DAYS as Timestamp * 86_400_000;
const MAX_CERTIFICATES: usize = 100_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct CertificateBook {
    pub(crate) nodes: OrdMap<NodeId, Arc<NodeCertificate>>,
    /// The hosts and the single nodes that have been revoked and not allowed again, in lower case.
    barred: OrdSet<String>,
    revoked_folders: OrdSet<Fingerprint>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct NodeCertificate {
    pub(crate) key: Fingerprint,
    /// The key of the configuration folder with which the node joined.
    folder: Option<Fingerprint>,
    /// Where the node asked from.
    address: Option<IpAddr>,
    pub(crate) issued: Timestamp,
    pub(crate) expires: Timestamp,
    pub(crate) is_revoked: bool,
    /// Of this node's certificates so far. The keys that sign its tokens depend on it.
    pub(crate) revocations: u32,
}

/// Stored in the log: add variants only at the end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Change {
    Issued(NodeId, Arc<NodeCertificate>),
    Revoked { name: String, nodes: Vec<NodeId>, folders: Vec<Fingerprint> },
    Allowed(Vec<String>),
    Dropped(Vec<NodeId>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Admission {
    Ready,
    NeedsCertificate,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Rejection {
    /// The node may join, but not with this key.
    NeedsNewKey,
    Refused(String),
}

/// An agent's request for a certificate.
#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub(crate) node: NodeId,
    pub(crate) key: Fingerprint,
    pub(crate) shown: ShownKey,
    pub(crate) address: Option<IpAddr>,
    /// Whether an agent is connected under this id already.
    pub(crate) is_in_use: bool,
}

impl NodeCertificate {
    /// It is renewed half-way through its life.
    pub(crate) fn time_to_renewal(&self, now: Timestamp) -> Duration {
        Duration::from_millis((self.expires - LIFETIME_MS / 2).saturating_sub(now).try_into().unwrap_or(0))
    }
}

/// Whether `name`, which is a host or a node's id in lower case, means this node.
pub(crate) fn is_named(node: &NodeId, name: &str) -> bool {
    let bare = |host: &str| host.trim_matches(['[', ']']).to_lowercase();
    bare(&node.host) == bare(name) || node.to_string().to_lowercase() == name
}

impl CertificateBook {
    pub(crate) fn apply(&mut self, change: &Change) {
        match change {
            Change::Issued(node, certificate) => drop(self.nodes.insert(node.clone(), certificate.clone())),
            Change::Revoked { name, nodes, folders } => {
                self.barred.insert(name.clone());
                self.revoked_folders.extend(folders.iter().copied());
                for node in nodes {
                    if let Some(certificate) = self.nodes.get_mut(node).map(Arc::make_mut) {
                        certificate.is_revoked = true;
                        certificate.revocations = certificate.revocations.wrapping_add(1);
                    }
                }
            }
            Change::Allowed(names) => names.iter().for_each(|name| _ = self.barred.remove(name)),
            Change::Dropped(nodes) => nodes.iter().for_each(|node| _ = self.nodes.remove(node)),
        }
    }

    pub(crate) fn is_barred(&self, node: &NodeId) -> bool {
        self.barred.iter().any(|name| is_named(node, name))
    }

    /// What becomes of an agent that connects. A leader with no issuer takes a folder's key in place of a
    /// certificate, from a node that has never had one.
    pub(crate) fn judge(
        &self,
        node: &NodeId,
        shown: ShownKey,
        can_issue: bool,
        now: Timestamp,
    ) -> Result<Admission, Rejection> {
        if self.is_barred(node) {
            return Err(Rejection::Refused(revoked(node)));
        }
        let admission =
            |is_due: bool| if is_due && can_issue { Admission::NeedsCertificate } else { Admission::Ready };
        match (shown, self.nodes.get(node)) {
            (ShownKey::Own(key), Some(known)) if known.key != key || known.is_revoked => {
                Err(Rejection::NeedsNewKey)
            }
            (ShownKey::Own(_), Some(known)) => Ok(admission(known.time_to_renewal(now).is_zero())),
            (ShownKey::Folder(key), _) if self.revoked_folders.contains(&key) => {
                Err(Rejection::Refused(format!(
                    "the key in the configuration folder of {node} has been revoked; remove that folder from the one \
                 that `heddle init` wrote, run `heddle init` there again, and copy the new folder to this host"
                )))
            }
            (ShownKey::Folder(_), Some(_)) if !can_issue => Err(Rejection::Refused(format!(
                "{node} needs a new certificate, and the leader cannot issue any; run `heddle init` on the \
                 cluster's folder, copy each resource manager's folder again, and restart them"
            ))),
            (ShownKey::Folder(_), _) | (ShownKey::Own(_), None) => Ok(admission(true)),
        }
    }

    /// Whether the holder of this key may fetch applications' files.
    pub(crate) fn admits(&self, shown: ShownKey, can_issue: bool) -> bool {
        match shown {
            ShownKey::Folder(key) => !can_issue && !self.revoked_folders.contains(&key),
            ShownKey::Own(key) => match self.nodes.iter().find(|(_, known)| known.key == key) {
                Some((node, known)) => !known.is_revoked && !self.is_barred(node),
                None => !can_issue,
            },
        }
    }

    /// The changes that bind the node to the key, if it may have a certificate for that.
    pub(super) fn enrol(&self, request: &Request, now: Timestamp) -> Result<Vec<Change>, Rejection> {
        let Request { node, key, shown, address, .. } = request.clone();
        self.judge(&node, shown, true, now)?;
        let earlier = self.nodes.get(&node);
        let folder = match (shown, earlier) {
            (ShownKey::Own(own), _) if own != key => return Err(Rejection::NeedsNewKey),
            (ShownKey::Own(_), _) => earlier.and_then(|earlier| earlier.folder),
            (ShownKey::Folder(_), Some(earlier)) if earlier.key == key && earlier.is_revoked => {
                return Err(Rejection::NeedsNewKey);
            }
            // Anybody can send a public key, so this repeat must change nothing.
            (ShownKey::Folder(_), Some(earlier)) if earlier.key == key => return Ok(Vec::new()),
            (ShownKey::Folder(folder), _) => {
                self.check_newcomer(request, now).map_err(Rejection::Refused)?;
                Some(folder)
            }
        };
        let mut changes = Vec::new();
        if earlier.is_none() && self.nodes.len() >= MAX_CERTIFICATES {
            changes.push(self.make_room(now)?);
        }
        let revocations = earlier.map_or(0, |earlier| earlier.revocations);
        let expires = now.saturating_add(LIFETIME_MS);
        let certificate =
            NodeCertificate { key, folder, address, issued: now, expires, is_revoked: false, revocations };
        changes.push(Change::Issued(node, Arc::new(certificate)));
        Ok(changes)
    }

    /// A host that has lost its disk takes its id back from its old address. Nobody else can take it, and a
    /// revoked host cannot come back under another name.
    fn check_newcomer(
        &self,
        Request { node, address, is_in_use, .. }: &Request,
        now: Timestamp,
    ) -> Result<(), String> {
        let holder = self.nodes.get(node).filter(|holder| !holder.is_revoked && now < holder.expires);
        if holder.is_some_and(|holder| *is_in_use || holder.address != *address) {
            return Err(format!(
                "{node} has a certificate for another key, whose agent is connected or joined from another address. \
                 If this host takes its place, run `heddle cert revoke {node}` and `heddle cert allow {node}`"
            ));
        }
        let is_remote = address.is_some_and(|address| !address.to_canonical().is_loopback());
        if !is_remote || self.barred.is_empty() {
            return Ok(());
        }
        let mut from_there = self.nodes.iter().filter(|(_, other)| other.address == *address);
        match from_there.find(|(other, _)| self.is_barred(other)) {
            Some((other, _)) => {
                Err(format!("{node} calls from the address of {other}, and {}", revoked(other)))
            }
            None => Ok(()),
        }
    }

    fn make_room(&self, now: Timestamp) -> Result<Change, Rejection> {
        let ended = self.nodes.iter().filter(|(_, certificate)| now >= certificate.expires);
        let ended: Vec<NodeId> = ended.map(|(node, _)| node.clone()).collect();
        if ended.is_empty() {
            return Err(Rejection::Refused(format!(
                "the cluster has certificates for {MAX_CERTIFICATES} nodes, which is the limit; see `heddle cert list`"
            )));
        }
        Ok(Change::Dropped(ended))
    }

    pub(super) fn revoke(&self, name: &str, nodes: &[NodeId], with_folders: bool) -> Change {
        let folders = nodes.iter().filter(|_| with_folders).filter_map(|node| self.nodes.get(node)?.folder);
        Change::Revoked { name: name.to_owned(), nodes: nodes.to_vec(), folders: folders.collect() }
    }

    /// The name of a host also lifts the bars on its single nodes.
    pub(super) fn allow(&self, name: &str) -> Change {
        let is_meant = |barred: &&String| {
            barred.trim_matches(['[', ']']) == name.trim_matches(['[', ']'])
                || barred.parse::<NodeId>().is_ok_and(|node| is_named(&node, name))
        };
        Change::Allowed(self.barred.iter().filter(is_meant).cloned().collect())
    }

    /// A restore undoes no revocation of either cluster, and no node loses the certificate that it has now.
    pub(crate) fn restored_over(mut self, present: &Self) -> Self {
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

pub(crate) fn revoked(node: &NodeId) -> String {
    format!(
        "the certificate of {node} has been revoked; `heddle cert allow {}` lets that host join again",
        node.host
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(name: &str) -> Fingerprint {
        Fingerprint::of(name.as_bytes())
    }

    fn node(id: &str) -> NodeId {
        id.parse().unwrap()
    }

    fn joining(id: &str, own_key: &str, address: &str) -> Request {
        let shown = ShownKey::Folder(key("folder"));
        Request { node: node(id), key: key(own_key), shown, address: address.parse().ok(), is_in_use: false }
    }

    fn enrol(book: &mut CertificateBook, request: &Request, now: Timestamp) -> Result<(), Rejection> {
        book.enrol(request, now)?.iter().for_each(|change| book.apply(change));
        Ok(())
    }

    fn with_two_nodes() -> CertificateBook {
        let mut book = CertificateBook::default();
        enrol(&mut book, &joining("A:1", "a", "192.0.2.1"), 0).unwrap();
        enrol(&mut book, &joining("b:1", "b", "192.0.2.2"), 0).unwrap();
        book
    }

    fn is_refused<T>(outcome: Result<T, Rejection>) -> bool {
        matches!(outcome, Err(Rejection::Refused(_)))
    }

    #[test]
    fn a_folders_key_takes_an_id_back_only_from_its_address_and_while_it_is_free() {
        let mut book = with_two_nodes();
        let before = book.clone();
        assert!(is_refused(enrol(&mut book, &joining("b:1", "other", "192.0.2.1"), 1)));
        let from_there = joining("b:1", "other", "192.0.2.2");
        assert!(is_refused(enrol(&mut book, &Request { is_in_use: true, ..from_there.clone() }, 1)));
        enrol(&mut book, &joining("b:1", "b", "192.0.2.1"), 1).unwrap();
        assert_eq!(book, before);

        enrol(&mut book, &from_there, 1).unwrap();
        let judge = |own| book.judge(&node("b:1"), ShownKey::Own(key(own)), true, 1);
        assert_eq!([judge("other"), judge("b")], [Ok(Admission::Ready), Err(Rejection::NeedsNewKey)]);
        assert!(is_refused(book.judge(&node("b:1"), ShownKey::Folder(key("folder")), false, 1)));
    }

    #[test]
    fn a_revoked_host_stays_out_under_any_name_and_its_key_stays_void() {
        let mut book = with_two_nodes();
        book.apply(&book.revoke("a", &[node("A:1")], false));
        let old = ShownKey::Own(key("a"));
        assert!(is_refused(book.judge(&node("A:1"), old, true, 1)));
        for (id, address) in [("A:1", "192.0.2.1"), ("a:2", "192.0.2.9"), ("c:1", "192.0.2.1")] {
            assert!(is_refused(enrol(&mut book, &joining(id, "new", address), 1)), "{id}");
        }
        assert_eq!(["a", "b"].map(|own| book.admits(ShownKey::Own(key(own)), true)), [false, true]);
        let restored = with_two_nodes().restored_over(&book);
        assert_eq!([&restored, &book.clone().restored_over(&with_two_nodes())], [&book, &book]);

        book.apply(&book.allow("a"));
        assert_eq!(book.judge(&node("A:1"), old, true, 1), Err(Rejection::NeedsNewKey));
        assert_eq!(enrol(&mut book, &joining("A:1", "a", "192.0.2.1"), 1), Err(Rejection::NeedsNewKey));
        enrol(&mut book, &joining("A:1", "new", "192.0.2.9"), 1).unwrap();
        assert_eq!(book.nodes[&node("A:1")].revocations, 1);
    }

    #[test]
    fn a_revoked_folder_lets_nobody_join_and_those_who_have_joined_renew() {
        let mut book = with_two_nodes();
        book.apply(&book.revoke("a", &[node("A:1")], true));
        assert!(is_refused(enrol(&mut book, &joining("c:1", "c", "192.0.2.3"), 1)));

        let (own, half_way) = (ShownKey::Own(key("b")), LIFETIME_MS / 2);
        assert_eq!(book.judge(&node("b:1"), own, true, half_way - 1), Ok(Admission::Ready));
        assert_eq!(book.judge(&node("b:1"), own, true, half_way), Ok(Admission::NeedsCertificate));
        enrol(&mut book, &Request { shown: own, ..joining("b:1", "b", "192.0.2.2") }, half_way).unwrap();
        assert_eq!(book.judge(&node("b:1"), own, true, half_way), Ok(Admission::Ready));
    }
}
