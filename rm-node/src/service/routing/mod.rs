//! Takes a call to the leader, whichever RM was called, and holds it through a short election.

mod availability;
mod dispatch;
mod forwarding;
mod history_copy;
mod sessions;
mod table;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use availability::HandOver;
use forwarding::Uplink;
pub(crate) use forwarding::{answer_cutoff, exchange_cutoffs, serve_follower};
use hadoop::rpc::{Caller, Protocol};
use hadoop::token::{Authenticated, LogTicket, MasterTokens, UserToken, VisitorToken};
use model::calls;
use model::calls::ManagerStatus;
use model::claims::{KerberosClaim, LogClaim, UserClaim};
use model::records::{Refusal, RefusalKind, Token};
use raft_store::{Replica, Role, View};
use rm_core::state::{ClusterState, Position};
use schema::{Format, Version};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::{Serve, admission, identity};
use crate::epoch::{CurrentLeader, Leader};
use crate::replica::Applied;
use crate::settings::Settings;

/// How long a call waits for a leader.
const LEADER_TIMEOUT: Duration = Duration::from_secs(3);
/// The pause between tries. A new leader starts to serve a moment after the other RMs learn of its election.
const RETRY_PAUSE: Duration = Duration::from_millis(5);

pub(crate) struct Service {
    pub(crate) settings: Arc<Settings>,
    pub(crate) replica: Replica,
    view: watch::Receiver<View>,
    applied: Applied,
    current_leader: CurrentLeader,
    uplink: Uplink,
}

impl Service {
    /// The returned future forwards calls to the leader, and must be polled for as long as the service is used.
    pub(crate) fn new(
        settings: Arc<Settings>,
        replica: Replica,
        applied: Applied,
        current_leader: CurrentLeader,
    ) -> (Arc<Self>, impl Future<Output = ()> + Send + 'static) {
        let view = replica.view();
        let (uplink, forwarding) = Uplink::new(settings.clone(), view.clone(), applied.clone());
        (Arc::new(Self { settings, replica, view, applied, current_leader, uplink }), forwarding)
    }

    pub(crate) async fn call<C: Serve>(&self, caller: &Caller, call: C) -> Result<C::Reply, Refusal> {
        // Format 1 cannot pass a proxy user on, and a cluster that is not secure can do without its name.
        let drops_proxy = caller.real_user.is_some()
            && !self.settings.policy.is_secure
            && self.applied.borrow().format == Format::FIRST;
        let plain = drops_proxy.then(|| Caller { real_user: None, ..caller.clone() });
        let caller = plain.as_ref().unwrap_or(caller);
        let mut give_up = None;
        loop {
            let outcome = match self.leader() {
                Some(leader) => Some(dispatch::serve(call.clone(), caller, &leader).await),
                None => self.uplink.forward(caller, &call).await,
            };
            match outcome {
                Some(Err(Refusal { kind: RefusalKind::Standby, .. })) if !C::MAY_REPEAT => {
                    let text = "The leader changed during the call. Check whether it took effect before repeating it";
                    return Err(Refusal::general(text));
                }
                None | Some(Err(Refusal { kind: RefusalKind::Standby, .. })) => {}
                Some(answer) => return answer,
            }
            if Instant::now() > *give_up.get_or_insert_with(|| Instant::now() + LEADER_TIMEOUT) {
                return Err(self.standby());
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    /// This RM's own copy of the state, which may lag.
    pub(crate) fn applied(&self) -> Arc<ClusterState> {
        self.applied.borrow().clone()
    }

    fn standby(&self) -> Refusal {
        let members = self.view.borrow().members.len();
        let text = format!(
            "Resource manager {} is in touch with no leader. {} of the {members} resource managers must be \
             running and able to reach each other",
            self.settings.own.id,
            members / 2 + 1
        );
        Refusal::new(RefusalKind::Standby, text)
    }

    /// The leader's handle, if this RM serves.
    pub(crate) fn leader(&self) -> Option<Arc<Leader>> {
        self.current_leader.borrow().clone()
    }

    /// Like [`Self::leader`], but if this RM has just been elected, waits for it to serve.
    pub(crate) async fn leader_once_ready(&self) -> Option<Arc<Leader>> {
        let mut current_leader = self.current_leader.clone();
        let mut view = self.view.clone();
        tokio::select! {
            _ = current_leader.wait_for(Option::is_some) => {}
            _ = view.wait_for(|view| view.role != Role::Leader) => {}
        }
        self.leader()
    }

    /// Returns as soon as this RM serves.
    pub(crate) async fn leader_within(&self, limit: Duration) {
        let _ = timeout(limit, self.current_leader.clone().wait_for(Option::is_some)).await;
    }

    pub(crate) fn status(&self) -> ManagerStatus {
        let view = self.view.borrow().clone();
        let progress = self.replica.progress();
        let role = match view.role {
            _ if self.leader().is_some() => "leader",
            Role::Learner => "learner",
            Role::Leader | Role::Follower | Role::Candidate => "follower",
        };
        ManagerStatus {
            id: self.settings.own.id.clone(),
            pid: std::process::id(),
            role: role.to_owned(),
            leader: view.leader,
            term: progress.term,
            applied_index: progress.applied_index,
            snapshot_index: progress.snapshot_index,
            snapshots_installed: progress.snapshots_installed,
            format: self.applied.borrow().format,
            newest_format: Format::NEWEST,
            release: Version::own().release,
        }
    }

    /// Identifies the caller from a token that arrives with its password, as it does over HTTP.
    pub(crate) async fn identify(
        &self,
        token: &Token,
        address: SocketAddr,
        own: &Caller,
    ) -> Result<Caller, Refusal> {
        UserClaim::read(&token.identifier)?;
        let known = self.authenticate(&token.identifier, own).await?;
        known.verify(token)?;
        Ok(Caller::with_token(known.claim, known.key_id, address))
    }

    /// Identifies the caller from a Kerberos ticket or a session, which the web port has checked.
    pub(crate) fn identify_by_ticket(
        &self,
        claim: KerberosClaim,
        address: SocketAddr,
    ) -> Result<Caller, Refusal> {
        self.applied.borrow().tokens.check_session(&claim)?;
        Ok(Caller::with_ticket(claim, address))
    }

    /// For a call that never reaches the leader: checks the caller by this RM's copy of the state.
    async fn admit_here(&self, caller: &Caller, acl_of: Option<Protocol>) -> Result<(), Refusal> {
        let state = self.applied();
        if let Some(claim) = identity::user_claim(caller) {
            state.tokens.check(claim, self.settings.now())?;
        }
        admission::check_proxy(caller, &state, &self.settings).await?;
        let Some(protocol) = acl_of else { return Ok(()) };
        admission::check_service(protocol, true, caller, &state, &self.settings).await
    }

    /// Refuses a proxy user who may not act for its user, and audits that. Not every web request becomes a call.
    pub(crate) async fn admit_proxy(
        &self,
        caller: &Caller,
        request: &str,
        own: &Caller,
    ) -> Result<(), Refusal> {
        if admission::check_proxy(caller, &self.applied(), &self.settings).await.is_ok() {
            return Ok(());
        }
        let outcome = admission::check_proxy(caller, &*self.catch_up(own).await?, &self.settings).await;
        self.settings.audit.begin(caller, request, None).end(outcome.as_ref().err());
        outcome
    }

    /// Looks up a token of any kind, or a log ticket. A token that this RM does not know may have just been
    /// issued, so this RM catches up with the leader before it refuses one.
    pub(crate) async fn authenticate(
        &self,
        identifier: &[u8],
        own: &Caller,
    ) -> Result<Authenticated, Refusal> {
        let look_up = |state: &ClusterState| match &state.identity {
            _ if UserClaim::read(identifier).is_ok() => {
                identity::challenge(identifier, state, &self.settings)
            }
            _ if LogClaim::read(identifier).is_ok() => {
                identity::challenge_ticket(identifier, state, &self.settings)
            }
            _ if VisitorToken::read(identifier).is_ok() => identity::challenge_visitor(identifier, state),
            Some(identity) => identity.master_keys.authenticate(identifier),
            None => Err(self.standby()),
        };
        if let Ok(known) = look_up(&self.applied.borrow()) {
            return Ok(known);
        }
        look_up(&*self.catch_up(own).await?)
    }

    /// This RM's copy of the state, once it has all that the leader had applied when this was called.
    pub(crate) async fn catch_up(&self, caller: &Caller) -> Result<Arc<ClusterState>, Refusal> {
        let position = self.call(caller, GetPosition {}).await?;
        let mut applied = self.applied.clone();
        match timeout(LEADER_TIMEOUT, applied.wait_for(|state| state.position >= position)).await {
            Ok(Ok(state)) => Ok(state.clone()),
            Ok(Err(_)) | Err(_) => Err(self.standby()),
        }
    }
}

calls! {
    "getPosition": pub(crate) struct GetPosition {} -> Position;
}

impl Serve for GetPosition {
    const HAS_SERVICE_ACL: bool = false;

    async fn serve(self, _: &Caller, leader: &Leader) -> Result<Position, Refusal> {
        Ok(leader.read().await?.position)
    }
}
