//! Tokens are signed as a reply or an order leaves, so that the log holds none and the actors do no hashing.

use std::sync::Arc;

use protocol::link::MasterLaunch;
use protocol::records::{
    AttemptId, Container, ContainerClaim, Grant, Keyring, NodeId, Refusal, Timestamp, Token,
};

use crate::application::Charter;
use crate::catalog::Identity;
use crate::epoch::{Leader, deposed};
use crate::state::ClusterState;

pub(crate) struct Signer<'a> {
    state: &'a ClusterState,
    pub(crate) identity: &'a Identity,
    validity_ms: Timestamp,
}

impl<'a> Signer<'a> {
    pub(crate) fn new(state: &'a ClusterState, leader: &Leader) -> Result<Self, Refusal> {
        let validity_ms =
            leader.settings.policy.allocation_expiry.as_millis().try_into().unwrap_or(Timestamp::MAX);
        Ok(Self { state, identity: state.catalog.identity.as_ref().ok_or_else(deposed)?, validity_ms })
    }

    pub(super) fn master_keys(&self) -> &Keyring {
        &self.identity.master_keys
    }

    fn claim(&self, container: &Container, user: &Arc<str>, issued: Timestamp) -> ContainerClaim {
        let expires = issued.saturating_add(self.validity_ms);
        ContainerClaim { container: container.clone(), user: user.clone(), is_master: false, issued, expires }
    }

    pub(super) fn grant(&self, container: &Container, user: &Arc<str>, issued: Timestamp) -> Grant {
        let claim = self.claim(container, user, issued);
        let token = self.identity.node_keys.container_token(&claim);
        Grant { node_web: self.state.web_address(&container.node), container: claim.container, token }
    }

    pub(super) fn node_token(&self, attempt: AttemptId, node: &NodeId, user: &str) -> (NodeId, Token) {
        (node.clone(), self.identity.node_keys.node_token(attempt, node, user))
    }

    pub(crate) fn master_launch(
        &self,
        container: &Container,
        charter: &Charter,
        now: Timestamp,
    ) -> MasterLaunch {
        MasterLaunch {
            claim: ContainerClaim { is_master: true, ..self.claim(container, &charter.admission.user, now) },
            launch: charter.submission.master_launch.clone(),
            token: self.master_keys().master_token(container.id.attempt),
            submitted: charter.submitted,
            max_attempts: charter.max_attempts,
        }
    }
}
