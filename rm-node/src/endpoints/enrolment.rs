//! Checks the key of an agent that connects, and gives the agent a certificate if it needs one.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Result, ensure};
use hadoop::security::{NodeIssuer, Peer, PublicKey, warn_seldom};
use model::certificate::PeerKey;
use model::link::{Enrolment, Order};
use model::records::{ApplicationId, NodeId};
use rm_core::events::{CertificateRequest, Message, NodeRegistryEvent};
use rm_core::records::{CertificateRejection, CertificateStatus, HostVerdict};
use rm_core::state::ClusterState;
use schema::Format;
use tokio::time::timeout;

use crate::epoch::Leader;
use crate::service::Service;
use crate::settings::Settings;

const KEY_TIMEOUT: Duration = Duration::from_secs(20);
const LOOK_UP_TIMEOUT: Duration = Duration::from_secs(3);

fn issuer(settings: &Settings, format: Format) -> Option<&NodeIssuer> {
    settings.security.secrets()?.issuer().filter(|_| format >= Format(2))
}

/// Whether the agent may go on as this node. If it may not, it has been sent the reason or a new certificate.
pub(super) async fn admit(
    node: &NodeId,
    peer: &Peer,
    leader: &Leader,
    sender: &mut daemon::channel::Sender,
    receiver: &mut daemon::channel::Receiver,
) -> Result<bool> {
    let Some(shown) = peer.key() else { return Ok(true) };
    let issuer = issuer(&leader.settings, leader.format);
    let now = leader.settings.now();
    let (admission, is_unlisted) = leader.with_applied(|state| {
        let is_listed = state.node_registry.hosts.value.judge(node, peer.address) == HostVerdict::Allowed;
        let admission = state.node_registry.certificates.judge(node, shown, issuer.is_some(), now);
        (admission, !is_listed && !state.nodes.contains_key(node))
    });
    let outcome = match (admission, issuer) {
        // A host that the lists do not allow gets no certificate. The node registry refuses it afterwards.
        (Ok(CertificateStatus::NeedsCertificate), Some(issuer)) if !is_unlisted => {
            sender.send(&Order::Enrol(Enrolment::SendKey)).await?;
            let key = timeout(KEY_TIMEOUT, receiver.receive()).await??;
            certify(node, peer, shown, &key, issuer, leader).await?
        }
        (Ok(_), _) => return Ok(true),
        (Err(rejection), _) => Err(rejection),
    };
    let order = match outcome {
        Ok(chain) => Order::Enrol(Enrolment::Certificate(chain)),
        Err(CertificateRejection::NeedsNewKey) => Order::Enrol(Enrolment::DiscardKey),
        Err(CertificateRejection::Refused(reason)) => {
            warn_seldom(format!("refused a node: {}", reason.escape_debug()));
            Order::Shutdown { reason }
        }
    };
    sender.send(&order).await?;
    Ok(false)
}

async fn certify(
    node: &NodeId,
    peer: &Peer,
    shown: PeerKey,
    key: &PublicKey,
    issuer: &NodeIssuer,
    leader: &Leader,
) -> Result<Result<String, CertificateRejection>> {
    ensure!(key.is_well_formed(), "{node} sent no P-256 key");
    let is_on_its_host = peer.has(&node.host) || leads_to(&node.host, peer.address).await;
    let request = CertificateRequest {
        node: node.clone(),
        key: key.fingerprint(),
        shown,
        address: peer.address,
        is_in_use: leader.agents.version_of(node).is_some(),
    };
    if let Err(rejection) =
        leader.ask(|reply| Message::NodeRegistry(NodeRegistryEvent::Enrol(request, reply))).await?
    {
        return Ok(Err(rejection));
    }
    leader.settings.audit.note_enrolment(node, peer.address, key.fingerprint());
    Ok(Ok(issuer.issue(node, is_on_its_host, key)?))
}

/// Whether the host resolves to the caller's address. All loopback addresses count as the same machine.
async fn leads_to(host: &str, caller: Option<IpAddr>) -> bool {
    let Some(caller) = caller.map(|address| address.to_canonical()) else { return false };
    let look_up = tokio::net::lookup_host((host.trim_matches(['[', ']']), 0));
    let Ok(Ok(mut found)) = timeout(LOOK_UP_TIMEOUT, look_up).await else { return false };
    found.any(|address| address.ip() == caller || (address.ip().is_loopback() && caller.is_loopback()))
}

/// Returns once the node's certificate is due for renewal, which happens when its agent connects again.
pub(super) async fn renewal_due(node: &NodeId, leader: &Leader) {
    let now = leader.settings.now();
    let left = leader
        .with_applied(|state| Some(state.node_registry.certificates.nodes.get(node)?.time_to_renewal(now)));
    match left.filter(|_| issuer(&leader.settings, leader.format).is_some()) {
        Some(left) => tokio::time::sleep(left).await,
        None => std::future::pending().await,
    }
}

/// Whether the caller's key is one that a node may use now, as far as this RM knows.
pub(super) fn has_valid_key(peer: &Peer, service: &Service) -> bool {
    let state = service.applied();
    let can_issue = issuer(&service.settings, state.format).is_some();
    peer.key().is_none_or(|shown| state.node_registry.certificates.admits(shown, can_issue))
}

/// Whether the caller is a node that the scheduler has given a container of this application. What a node reports
/// about itself does not count. On a cluster that is not secure, callers have no identity and all of them pass.
pub(super) fn was_given_container(peer: &Peer, application: ApplicationId, state: &ClusterState) -> bool {
    let Some(shown) = peer.key() else { return true };
    let is_caller = |node: &NodeId| match state.node_registry.certificates.nodes.get(node) {
        Some(certificate) => shown == PeerKey::Own(certificate.key),
        None => peer.may_be_node(node, &node.host),
    };
    // The attempts remember nodes whose containers have ended, so a download that is under way can finish.
    let was_given = state.attempts_of(application).any(|(_, attempt)| {
        attempt.master.iter().map(|master| &master.node).chain(&attempt.nodes_with_token).any(is_caller)
    });
    // A node needs an application's new tokens for its logs even after the attempts have ended.
    let holder = state.renewal.holders.get(&application);
    let was_given = was_given || holder.is_some_and(|holder| holder.nodes.iter().any(is_caller));
    was_given || state.scheduler.containers_of(application).any(|live| is_caller(&live.container.node))
}
