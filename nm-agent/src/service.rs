//! The container protocol: checks who is calling and what their tokens say, and passes the rest to the node.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use access::{Checker, Subject};
use hadoop::rpc::{Caller, Handler, Method, Protocol, Request, Response};
use hadoop::token::{Authenticated, MasterTokens};
use model::calls::{
    CommitReinitialization, GetContainerStatuses, GetFreePort, GetLocalizationStatuses, Localize,
    ReinitializeContainer, RestartContainer, RollbackReinitialization, SignalContainer, StartContainers,
    Started, StopContainers, UpdateContainers,
};
use model::claims::Claim;
use model::records::{
    ApplicationId, ContainerClaim, ContainerId, Keyring, LaunchContext, NodeId, Refusal, RefusalKind, Token,
};
use nm_core::{ContainerChange, LaunchRequest};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::mailbox::{self, AgentHandle, Checked};
use crate::sessions;
use crate::system::{blocking, ports};

/// How long a call waits for a new agent to get its keys from the RM.
const KEY_WAIT: Duration = Duration::from_secs(3);

pub(crate) struct Service {
    pub(crate) node: NodeId,
    pub(crate) agent: AgentHandle,
    pub(crate) checker: Arc<Checker>,
    /// What each auxiliary service tells AMs.
    pub(crate) service_metadata: BTreeMap<String, Vec<u8>>,
    pub(crate) sessions: sessions::Sessions,
}

impl Service {
    /// Checks the AM's user and address against the service ACL.
    async fn admit(&self, caller: &Caller) -> Result<(), Refusal> {
        let Some(rule) = self.agent.acl.borrow().clone() else { return Ok(()) };
        let subject = Subject {
            user: &caller.user,
            real_user: None,
            address: Some(caller.address.ip()),
            static_groups: &rule.static_groups,
            groups_refreshed: rule.groups_refreshed,
        };
        self.checker.check_service(Protocol::Container, &rule.acl, subject).await
    }

    async fn keys(&self) -> Result<Arc<Keyring>, Refusal> {
        let mut keys = self.agent.keys.clone();
        let known = timeout(KEY_WAIT, keys.wait_for(Option::is_some)).await;
        known.ok().and_then(|keys| keys.ok()?.clone()).ok_or_else(|| {
            Refusal::new(RefusalKind::NmNotYetReady, "This node has not reached a resource manager yet")
        })
    }

    /// Serves one of the calls that change a running container.
    async fn change<M: Method<Reply = ()>>(
        &self,
        access: &Access<'_>,
        id: ContainerId,
        change: ContainerChange,
    ) -> Result<Response, Refusal> {
        access.owns(id).map_err(|refusal| {
            let operation = change.name();
            Refusal::general(format!(
                "ApplicationMaster not authorized to perform [{operation}]. {}",
                refusal.message
            ))
        })?;
        self.agent.ask_and_commit(|reply| mailbox::Request::Change(id, change, reply)).await?;
        Ok(Response::of::<M>(()))
    }
}

impl Handler for Service {
    const OTHER_MAGIC: Option<[u8; 4]> = Some(exec::MAGIC);

    async fn serve_other(&self, socket: TcpStream) {
        let Ok(keys) = self.keys().await else { return };
        if let Err(error) = self.sessions.serve(socket, &keys, &self.agent).await {
            tracing::debug!("a session with a task did not begin: {error}");
        }
    }

    async fn authenticate(&self, identifier: &[u8]) -> Result<Authenticated, Refusal> {
        self.keys().await?.authenticate(identifier)
    }

    async fn handle(&self, caller: &Caller, request: Request) -> Result<Response, Refusal> {
        let agent = &self.agent;
        let access = Access::of(caller, &self.node, self.keys().await?)?;
        self.admit(caller).await?;
        if request.is::<StartContainers>() {
            let starts = request.decode::<StartContainers>()?.starts;
            let starts = starts.into_iter().map(|(token, context)| access.startable(&token, context));
            let starts = starts.collect::<Result<Vec<_>, _>>()?;
            let outcomes = agent.ask_and_commit(|reply| mailbox::Request::Start(starts, reply)).await;
            let service_metadata = self.service_metadata.clone();
            Ok(Response::of::<StartContainers>(Started { outcomes, service_metadata }))
        } else if request.is::<UpdateContainers>() {
            let tokens = request.decode::<UpdateContainers>()?.tokens;
            let claims = tokens.iter().map(|token| access.claim(token)).collect::<Result<Vec<_>, _>>()?;
            let outcomes = agent.ask_and_commit(|reply| mailbox::Request::Update(claims, reply)).await;
            Ok(Response::of::<UpdateContainers>(outcomes))
        } else if request.is::<StopContainers>() {
            let ids = access.owned(request.decode::<StopContainers>()?.ids);
            let outcomes = agent.ask_and_commit(|reply| mailbox::Request::Stop(ids, reply)).await;
            Ok(Response::of::<StopContainers>(outcomes))
        } else if request.is::<GetContainerStatuses>() {
            let ids = access.owned(request.decode::<GetContainerStatuses>()?.ids);
            let outcomes = agent.ask_and_commit(|reply| mailbox::Request::Statuses(ids, reply)).await;
            Ok(Response::of::<GetContainerStatuses>(outcomes))
        } else if request.is::<SignalContainer>() {
            let SignalContainer { id, signal } = request.decode()?;
            access.owns(id)?;
            agent.ask_and_commit(|reply| mailbox::Request::Signal(id, signal, reply)).await?;
            Ok(Response::of::<SignalContainer>(()))
        } else if request.is::<GetLocalizationStatuses>() {
            let mut ids = request.decode::<GetLocalizationStatuses>()?.ids;
            // Each mention of a container would add its whole list of resources to the reply.
            ids.sort_unstable();
            ids.dedup();
            let ids = access.owned(ids);
            let outcomes = agent.ask_and_commit(|reply| mailbox::Request::Localizations(ids, reply)).await;
            Ok(Response::of::<GetLocalizationStatuses>(outcomes))
        } else if request.is::<Localize>() {
            let Localize { id, resources } = request.decode()?;
            self.change::<Localize>(&access, id, ContainerChange::Localize(resources)).await
        } else if request.is::<ReinitializeContainer>() {
            let ReinitializeContainer { id, launch, auto_commit } = request.decode()?;
            let change = launch.map_or(ContainerChange::Restart, |context| ContainerChange::Reinitialize {
                context: Box::new(context),
                auto_commit,
            });
            self.change::<ReinitializeContainer>(&access, id, change).await
        } else if request.is::<RestartContainer>() {
            let RestartContainer { id } = request.decode()?;
            self.change::<RestartContainer>(&access, id, ContainerChange::Restart).await
        } else if request.is::<RollbackReinitialization>() {
            let RollbackReinitialization { id } = request.decode()?;
            self.change::<RollbackReinitialization>(&access, id, ContainerChange::Rollback).await
        } else if request.is::<CommitReinitialization>() {
            let CommitReinitialization { id } = request.decode()?;
            self.change::<CommitReinitialization>(&access, id, ContainerChange::Commit).await
        } else if request.is::<GetFreePort>() {
            access.owns(request.decode::<GetFreePort>()?.id)?;
            let port = blocking(ports::find_free).await.ok_or_else(|| Refusal::general("No port is free"))?;
            Ok(Response::of::<GetFreePort>(port.into()))
        } else {
            Err(request.not_served())
        }
    }
}

/// What an NM token allows: the containers of one application on one node.
struct Access<'a> {
    application: ApplicationId,
    node: &'a NodeId,
    keys: Arc<Keyring>,
}

fn unauthorized(reason: String) -> Refusal {
    Refusal::general(format!("Unauthorized request: {reason}"))
}

impl<'a> Access<'a> {
    fn of(caller: &Caller, here: &'a NodeId, keys: Arc<Keyring>) -> Result<Self, Refusal> {
        match &caller.claim {
            Some(Claim::Node { attempt, node, .. }) if node == here => {
                Ok(Self { application: attempt.application, node: here, keys })
            }
            Some(Claim::Node { node, .. }) => {
                Err(unauthorized(format!("the NM token is for {node}, and this is {here}")))
            }
            _ => Err(Refusal::new(RefusalKind::AccessControl, "A node takes calls only with an NM token")),
        }
    }

    fn owns(&self, id: ContainerId) -> Result<(), Refusal> {
        if id.application() == self.application {
            return Ok(());
        }
        Err(unauthorized(format!("the NM token is for {}, and {id} belongs to another", self.application)))
    }

    fn owned(&self, ids: Vec<ContainerId>) -> Vec<Checked<()>> {
        ids.into_iter().map(|id| (id, self.owns(id))).collect()
    }

    /// Checks a container token. One that names no container fails the whole call, because a failure in the reply needs
    /// an id.
    fn claim(&self, token: &Token) -> Result<Checked<ContainerClaim>, Refusal> {
        let claim = match self.keys.verify_container(token) {
            Ok(claim) => claim,
            Err(refusal) => {
                let Some(id) = hadoop::token::unverified_container(token) else { return Err(refusal) };
                return Ok((id, Err(refusal)));
            }
        };
        let id = claim.container.id;
        let node = &claim.container.node;
        if node != self.node {
            let reason = format!("{id} was granted on {node}, and this is {}", self.node);
            return Ok((id, Err(unauthorized(reason))));
        }
        Ok((id, self.owns(id).map(|()| claim)))
    }

    fn startable(
        &self,
        token: &Token,
        context: LaunchContext,
    ) -> Result<Checked<(ContainerClaim, LaunchRequest)>, Refusal> {
        let (id, claim) = self.claim(token)?;
        Ok((id, claim.map(|claim| (claim, LaunchRequest { context, master: None }))))
    }
}
