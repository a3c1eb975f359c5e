//! How the node registry issues and revokes nodes' certificates.

use std::collections::BTreeSet;

use model::records::{NodeId, Refusal};
use model::text::shown;

use super::{NodeRegistry, send_command};
use crate::events::{AdminCommand, ApplicationRegistryEvent, CertificateRequest, Message, Step};
use crate::records::{
    CertificateChange, CertificateRejection, NodeRegistryChange, is_named, revocation_text,
};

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
    Refusal::general(format!(
        "The cluster has no node on {}; `heddle cert list` has their names",
        shown(name)
    ))
}
