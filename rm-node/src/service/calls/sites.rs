//! The calls behind the web proxy: where an application's own pages are, and who may see them.

use std::net::{IpAddr, SocketAddr};

use codec::Format;
use protocol::calls;
use protocol::records::{ApplicationId, AttemptState, Refusal, Timestamp};
use protocol::rpc::Caller;
use serde::{Deserialize, Serialize};

use super::Found;
use crate::attempt::AttemptRecord;
use crate::epoch::{Leader, deposed};
use crate::service::ticket::{LIFETIME_MS, Ticket};
use crate::service::{Serve, Service};

calls! {
    /// `None` unless the application runs, and has pages that the proxy can show.
    "findSite": pub(crate) struct FindSite { pub(crate) id: ApplicationId } -> Option<Site>;

    /// The reply is the ticket, and when it expires.
    "issueTicket": pub(crate) struct IssueTicket { pub(crate) id: ApplicationId } -> (String, Timestamp);

    /// Succeeds if the caller may open an address that changes the application.
    "permitChange": pub(crate) struct PermitChange { pub(crate) id: ApplicationId, pub(crate) path: String } -> ();
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Site {
    /// What the AM registered.
    pub(crate) url: String,
    /// The name of the node that runs the AM, and the address that its agent called from. The host that the AM
    /// registered is only its own word.
    pub(crate) node: String,
    pub(crate) node_address: Option<IpAddr>,
}

impl AttemptRecord {
    /// The tracking URL, if the proxy is to show it. An unmanaged AM is on no host that the RM knows, and no
    /// authority that the RM knows vouches for an AM's certificate.
    pub(in crate::service) fn proxied_url(&self) -> Option<String> {
        let url = &*self.tracking_url;
        if self.state != AttemptState::Running || self.master.is_none() || ["", "N/A"].contains(&url) {
            return None;
        }
        match url.split_once("://") {
            Some((scheme, _)) => scheme.eq_ignore_ascii_case("http").then(|| url.to_owned()),
            None => Some(format!("http://{url}")),
        }
    }
}

impl Serve for FindSite {
    async fn serve(self, caller: &Caller, leader: &Leader) -> Result<Option<Site>, Refusal> {
        let Found { state, record, .. } = Found::to_view(self.id, caller, leader).await?;
        Ok(record.attempt.and_then(|id| {
            let attempt = state.attempts.get(&id)?;
            let node = &attempt.master.as_ref()?.node;
            let node_address = state.nodes.get(node).and_then(|record| record.address);
            Some(Site { url: attempt.proxied_url()?, node: node.host.to_string(), node_address })
        }))
    }
}

impl Serve for PermitChange {
    const SINCE: Format = Format(2);
    const NEEDS_FORMAT: Format = Format::FIRST;

    fn change(&self) -> Option<String> {
        Some(format!("open a page that changes {}: {}", self.id, self.path))
    }

    async fn serve(self, caller: &Caller, leader: &Leader) -> Result<(), Refusal> {
        Found::to_modify(self.id, caller, leader).await.map(drop)
    }
}

impl Serve for IssueTicket {
    async fn serve(self, caller: &Caller, leader: &Leader) -> Result<(String, Timestamp), Refusal> {
        let Found { state, .. } = Found::to_view(self.id, caller, leader).await?;
        let key = &state.catalog.identity.as_ref().ok_or_else(deposed)?.master_keys.current;
        let expires = (leader.settings.outside.wall_clock)().saturating_add(LIFETIME_MS);
        let ticket = Ticket { user: caller.user.clone(), claim: caller.claim.clone(), expires };
        Ok((ticket.sign(self.id, key, leader.settings.token_key.as_ref()), expires))
    }
}

impl Service {
    /// Whom a ticket was issued to. The leader still checks that user's token and rights with each call.
    pub(crate) fn holder(&self, ticket: &str, id: ApplicationId, address: SocketAddr) -> Option<Caller> {
        let (state, now) = (self.applied(), (self.settings.outside.wall_clock)());
        let keys = &state.catalog.identity.as_ref()?.master_keys;
        let Ticket { user, claim, .. } =
            Ticket::read(ticket, id, |key| keys.find(key), self.settings.token_key.as_ref(), now)?;
        Some(Caller { user, claim, key_id: None, address })
    }
}
