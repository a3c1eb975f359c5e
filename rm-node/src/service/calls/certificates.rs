//! The calls that list and revoke nodes' certificates.

use std::collections::BTreeSet;

use hadoop::rpc::Caller;
use model::calls;
use model::calls::{CertificateReport, CertificateState};
use model::records::{NodeId, Refusal};
use rm_core::events::{Message, NodeRegistryEvent};
use schema::Format;

use crate::epoch::Leader;
use crate::service::Serve;

calls! {
    "listCertificates": pub(crate) struct ListCertificates {} -> Vec<CertificateReport>;

    /// `name` is a host or one node's id. The reply lists the nodes that it matches.
    "revokeCertificates": pub(crate) struct RevokeCertificates {
        pub(crate) name: String,
        pub(crate) with_folders: bool,
    } -> Vec<String>;

    "allowHost": pub(crate) struct AllowHost { pub(crate) name: String } -> Vec<String>;
}

fn ids(nodes: Vec<NodeId>) -> Vec<String> {
    nodes.iter().map(NodeId::to_string).collect()
}

fn require_secure(leader: &Leader) -> Result<(), Refusal> {
    if leader.settings.policy.is_secure {
        return Ok(());
    }
    Err(Refusal::general(
        "This cluster is not secure, so its nodes have no certificates; use the exclude list",
    ))
}

impl Serve for ListCertificates {
    const SINCE: Format = Format(2);
    const IS_FOR_ADMINS: bool = true;
    const IS_BULKY: bool = true;

    async fn serve(self, _: &Caller, leader: &Leader) -> Result<Vec<CertificateReport>, Refusal> {
        let state = leader.read().await?;
        let now = leader.settings.now();
        let certificates = &state.node_registry.certificates;
        let known = state.nodes.keys().filter(|_| leader.settings.policy.is_secure);
        let nodes: BTreeSet<&NodeId> = certificates.nodes.keys().chain(known).collect();
        let report = |node: &NodeId| {
            let own = certificates.nodes.get(node);
            let state = match own {
                _ if certificates.is_barred(node) => CertificateState::Revoked,
                Some(own) if own.is_revoked => CertificateState::Revoked,
                Some(own) if now >= own.expires => CertificateState::Expired,
                Some(_) => CertificateState::Valid,
                None => CertificateState::Shared,
            };
            CertificateReport {
                host: node.host.to_string(),
                node: node.clone(),
                state,
                fingerprint: own.map(|own| own.key.to_string()),
                issued: own.map(|own| own.issued),
                expires: own.map(|own| own.expires),
            }
        };
        Ok(nodes.into_iter().map(report).collect())
    }
}

impl Serve for RevokeCertificates {
    const SINCE: Format = Format(2);
    const IS_FOR_ADMINS: bool = true;

    fn change(&self) -> Option<String> {
        let also = if self.with_folders { ", and the key that it joined with" } else { "" };
        Some(format!("revoke the certificate of {}{also}", self.name))
    }

    async fn serve(self, _: &Caller, leader: &Leader) -> Result<Vec<String>, Refusal> {
        require_secure(leader)?;
        let name = self.name.to_lowercase();
        let with_folders = self.with_folders;
        let revoke = |reply| Message::NodeRegistry(NodeRegistryEvent::Revoke { name, with_folders, reply });
        leader.ask(revoke).await.map(ids)
    }
}

impl Serve for AllowHost {
    const SINCE: Format = Format(2);
    const IS_FOR_ADMINS: bool = true;

    fn change(&self) -> Option<String> {
        Some(format!("let {} join again", self.name))
    }

    async fn serve(self, _: &Caller, leader: &Leader) -> Result<Vec<String>, Refusal> {
        require_secure(leader)?;
        let name = self.name.to_lowercase();
        leader.ask(|reply| Message::NodeRegistry(NodeRegistryEvent::Allow(name, reply))).await.map(ids)
    }
}
