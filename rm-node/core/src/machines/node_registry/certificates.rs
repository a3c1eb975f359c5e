//! How the node registry issues and revokes nodes' certificates.

use std::collections::BTreeSet;
use std::sync::Arc;

use model::certificate::PeerKey;
use model::records::{NodeId, Refusal, Timestamp};
use model::text::shown;

use super::{NodeRegistry, send_command};
use crate::events::{AdminCommand, ApplicationRegistryEvent, CertificateRequest, Message, Step};
use crate::records::{
    CERTIFICATE_LIFETIME_MS, CertificateChange, CertificateRejection, NodeCertificate, NodeCertificates,
    NodeRegistryChange, is_named, revocation_text,
};

const MAX_CERTIFICATES: usize = 100_000;

impl NodeCertificates {
    /// Returns the changes that bind the node to the requested key, if it may have a certificate for that key.
    pub(super) fn enrol(
        &self,
        request: &CertificateRequest,
        now: Timestamp,
    ) -> Result<Vec<CertificateChange>, CertificateRejection> {
        let CertificateRequest { node, key, shown, address, .. } = request.clone();
        self.judge(&node, shown, true, now)?;
        let earlier = self.nodes.get(&node);
        let folder = match (shown, earlier) {
            (PeerKey::Own(own), _) if own != key => return Err(CertificateRejection::NeedsNewKey),
            (PeerKey::Own(_), _) => earlier.and_then(|earlier| earlier.folder),
            (PeerKey::Folder(_), Some(earlier)) if earlier.key == key && earlier.is_revoked => {
                return Err(CertificateRejection::NeedsNewKey);
            }
            // Anybody can send a public key that is already certified, so this repeat must change nothing.
            (PeerKey::Folder(_), Some(earlier)) if earlier.key == key => return Ok(Vec::new()),
            (PeerKey::Folder(folder), _) => {
                self.check_first_request(request, now).map_err(CertificateRejection::Refused)?;
                Some(folder)
            }
        };
        let mut changes = Vec::new();
        if earlier.is_none() && self.nodes.len() >= MAX_CERTIFICATES {
            changes.push(self.drop_expired(now)?);
        }
        let revocations = earlier.map_or(0, |earlier| earlier.revocations);
        let expires = now.saturating_add(CERTIFICATE_LIFETIME_MS);
        let certificate =
            NodeCertificate { key, folder, address, issued: now, expires, is_revoked: false, revocations };
        changes.push(CertificateChange::Issued(node, Arc::new(certificate)));
        Ok(changes)
    }

    /// Checks a request that was made with a folder's key. A host that has lost its disk may take its id back
    /// from its old address, but nobody else may take that id. A revoked host cannot return under another name.
    fn check_first_request(
        &self,
        CertificateRequest { node, address, is_in_use, .. }: &CertificateRequest,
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
                Err(format!("{node} calls from the address of {other}, and {}", revocation_text(other)))
            }
            None => Ok(()),
        }
    }

    fn drop_expired(&self, now: Timestamp) -> Result<CertificateChange, CertificateRejection> {
        let ended = self.nodes.iter().filter(|(_, certificate)| now >= certificate.expires);
        let ended: Vec<NodeId> = ended.map(|(node, _)| node.clone()).collect();
        if ended.is_empty() {
            return Err(CertificateRejection::Refused(format!(
                "the cluster has certificates for {MAX_CERTIFICATES} nodes, which is the limit; see `heddle cert list`"
            )));
        }
        Ok(CertificateChange::Dropped(ended))
    }

    pub(super) fn revoke(&self, name: &str, nodes: &[NodeId], with_folders: bool) -> CertificateChange {
        let folder_of = |node| self.nodes.get(node)?.folder;
        let folders = nodes.iter().filter(|_| with_folders).filter_map(folder_of).collect();
        CertificateChange::Revoked { name: name.to_owned(), nodes: nodes.to_vec(), folders }
    }

    /// Allowing a host also allows each of its nodes that was revoked by itself.
    pub(super) fn allow(&self, name: &str) -> CertificateChange {
        let is_meant = |barred: &&String| {
            barred.trim_matches(['[', ']']) == name.trim_matches(['[', ']'])
                || barred.parse::<NodeId>().is_ok_and(|node| is_named(&node, name))
        };
        CertificateChange::Allowed(self.barred.iter().filter(is_meant).cloned().collect())
    }
}

impl NodeRegistry {
    pub(super) fn enrol(
        &mut self,
        request: &CertificateRequest,
        step: &mut Step,
    ) -> Result<(), CertificateRejection> {
        for change in self.record.certificates.enrol(request, step.now.wall)? {
            self.decide(NodeRegistryChange::Certificates(change), step);
        }
        Ok(())
    }

    pub(super) fn revoke(
        &mut self,
        name: &str,
        with_folders: bool,
        step: &mut Step,
    ) -> Result<Vec<NodeId>, Refusal> {
        let nodes = self.nodes_named(name);
        if nodes.is_empty() {
            return Err(no_such_node(name));
        }
        let change = self.record.certificates.revoke(name, &nodes, with_folders);
        if with_folders && matches!(&change, CertificateChange::Revoked { folders, .. } if folders.is_empty())
        {
            return Err(Refusal::general(format!(
                "The cluster does not know which folder's key {name} joined with. Nothing was changed; leave out \
                 --folder, and revoke that key through another host that joined with it"
            )));
        }
        self.decide(NodeRegistryChange::Certificates(change), step);
        for node in nodes.iter().filter(|node| self.nodes.contains_key(node)) {
            send_command(node.clone(), AdminCommand::Revoke(revocation_text(node)), step);
        }
        step.send(Message::ApplicationRegistry(ApplicationRegistryEvent::NodeTokensOutdated));
        Ok(nodes)
    }

    pub(super) fn allow(&mut self, name: &str, step: &mut Step) -> Result<Vec<NodeId>, Refusal> {
        let nodes = self.nodes_named(name);
        let change = self.record.certificates.allow(name);
        if change != CertificateChange::Allowed(Vec::new()) {
            self.decide(NodeRegistryChange::Certificates(change), step);
        } else if nodes.is_empty() {
            return Err(no_such_node(name));
        } else if let Some(node) = nodes.iter().find(|node| self.record.certificates.is_barred(node)) {
            let host = &node.host;
            return Err(Refusal::general(format!(
                "All of {host} was revoked; run `heddle cert allow {host}`"
            )));
        }
        Ok(nodes)
    }

    fn nodes_named(&self, name: &str) -> Vec<NodeId> {
        let known = self.nodes.keys().chain(self.record.certificates.nodes.keys());
        let named: BTreeSet<&NodeId> = known.filter(|node| is_named(node, name)).collect();
        named.into_iter().cloned().collect()
    }
}

fn no_such_node(name: &str) -> Refusal {
    let name = shown(name);
    Refusal::general(format!("The cluster has no node on {name}; `heddle cert list` has their names"))
}

#[cfg(test)]
mod tests {
    use model::certificate::Fingerprint;

    use super::*;
    use crate::records::CertificateStatus;

    fn key(name: &str) -> Fingerprint {
        Fingerprint::of(name.as_bytes())
    }

    fn node(id: &str) -> NodeId {
        id.parse().unwrap()
    }

    fn joining(id: &str, own_key: &str, address: &str) -> CertificateRequest {
        let shown = PeerKey::Folder(key("folder"));
        CertificateRequest {
            node: node(id),
            key: key(own_key),
            shown,
            address: address.parse().ok(),
            is_in_use: false,
        }
    }

    fn enrol(
        certificates: &mut NodeCertificates,
        request: &CertificateRequest,
        now: Timestamp,
    ) -> Result<(), CertificateRejection> {
        for change in certificates.enrol(request, now)? {
            certificates.apply(&change);
        }
        Ok(())
    }

    fn with_two_nodes() -> NodeCertificates {
        let mut certificates = NodeCertificates::default();
        enrol(&mut certificates, &joining("A:1", "a", "192.0.2.1"), 0).unwrap();
        enrol(&mut certificates, &joining("b:1", "b", "192.0.2.2"), 0).unwrap();
        certificates
    }

    fn is_refused<T>(outcome: Result<T, CertificateRejection>) -> bool {
        matches!(outcome, Err(CertificateRejection::Refused(_)))
    }

    #[test]
    fn a_folders_key_takes_an_id_back_only_from_its_address_and_while_it_is_free() {
        let mut certificates = with_two_nodes();
        let before = certificates.clone();
        assert!(is_refused(enrol(&mut certificates, &joining("b:1", "other", "192.0.2.1"), 1)));
        let from_there = joining("b:1", "other", "192.0.2.2");
        assert!(is_refused(enrol(
            &mut certificates,
            &CertificateRequest { is_in_use: true, ..from_there.clone() },
            1
        )));
        enrol(&mut certificates, &joining("b:1", "b", "192.0.2.1"), 1).unwrap();
        assert_eq!(certificates, before);

        enrol(&mut certificates, &from_there, 1).unwrap();
        let judge = |own| certificates.judge(&node("b:1"), PeerKey::Own(key(own)), true, 1);
        assert_eq!(
            [judge("other"), judge("b")],
            [Ok(CertificateStatus::Ready), Err(CertificateRejection::NeedsNewKey)]
        );
        assert!(is_refused(certificates.judge(&node("b:1"), PeerKey::Folder(key("folder")), false, 1)));
    }

    #[test]
    fn a_revoked_host_stays_out_under_any_name_and_its_key_stays_void() {
        let mut certificates = with_two_nodes();
        certificates.apply(&certificates.revoke("a", &[node("A:1")], false));
        let old = PeerKey::Own(key("a"));
        assert!(is_refused(certificates.judge(&node("A:1"), old, true, 1)));
        for (id, address) in [("A:1", "192.0.2.1"), ("a:2", "192.0.2.9"), ("c:1", "192.0.2.1")] {
            assert!(is_refused(enrol(&mut certificates, &joining(id, "new", address), 1)), "{id}");
        }
        assert_eq!(["a", "b"].map(|own| certificates.admits(PeerKey::Own(key(own)), true)), [false, true]);
        let restored = with_two_nodes().restored_over(&certificates);
        assert_eq!(
            [&restored, &certificates.clone().restored_over(&with_two_nodes())],
            [&certificates, &certificates]
        );

        certificates.apply(&certificates.allow("a"));
        assert_eq!(certificates.judge(&node("A:1"), old, true, 1), Err(CertificateRejection::NeedsNewKey));
        assert_eq!(
            enrol(&mut certificates, &joining("A:1", "a", "192.0.2.1"), 1),
            Err(CertificateRejection::NeedsNewKey)
        );
        enrol(&mut certificates, &joining("A:1", "new", "192.0.2.9"), 1).unwrap();
        assert_eq!(certificates.nodes[&node("A:1")].revocations, 1);
    }

    #[test]
    fn a_revoked_folder_lets_nobody_join_and_those_who_have_joined_renew() {
        let mut certificates = with_two_nodes();
        certificates.apply(&certificates.revoke("a", &[node("A:1")], true));
        assert!(is_refused(enrol(&mut certificates, &joining("c:1", "c", "192.0.2.3"), 1)));

        let own = PeerKey::Own(key("b"));
        let half_way = CERTIFICATE_LIFETIME_MS / 2;
        assert_eq!(certificates.judge(&node("b:1"), own, true, half_way - 1), Ok(CertificateStatus::Ready));
        assert_eq!(
            certificates.judge(&node("b:1"), own, true, half_way),
            Ok(CertificateStatus::NeedsCertificate)
        );
        enrol(
            &mut certificates,
            &CertificateRequest { shown: own, ..joining("b:1", "b", "192.0.2.2") },
            half_way,
        )
        .unwrap();
        assert_eq!(certificates.judge(&node("b:1"), own, true, half_way), Ok(CertificateStatus::Ready));
    }
}
