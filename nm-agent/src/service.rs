//! The container protocol: checks who is calling and what their tokens say, and passes the rest to the node.

use std::sync::Arc;
use std::time::Duration;

use hadoop::rpc::{Caller, Handler, Request, Response};
use hadoop::token::{Authenticated, MasterTokens};
use model::calls::{
    GetContainerStatuses, Outcomes, SignalContainer, StartContainers, Started, StopContainers,
    UpdateContainers,
};
use model::claims::Claim;
use model::records::{
    ApplicationId, ContainerClaim, ContainerId, Keyring, LaunchContext, NodeId, Refusal, RefusalKind, Token,
};
use model::text::shown;
use nm_core::LaunchRequest;
use tokio::time::timeout;

use crate::agent::Agent;

/// How long a call waits for a new agent to get its keys from the RM.
const KEY_WAIT: Duration = Duration::from_secs(3);

pub(crate) struct Service(pub(crate) Arc<Agent>);

impl Service {
    async fn keys(&self) -> Result<Arc<Keyring>, Refusal> {
        let mut keys = self.0.keys.subscribe();
        let known = timeout(KEY_WAIT, keys.wait_for(Option::is_some)).await;
        known.ok().and_then(|keys| keys.ok()?.clone()).ok_or_else(|| {
            Refusal::new(RefusalKind::NmNotYetReady, "This node has not reached a resource manager yet")
        })
    }
}

impl Handler for Service {
    async fn authenticate(&self, identifier: &[u8]) -> Result<Authenticated, Refusal> {
        self.keys().await?.authenticate(identifier)
    }

    async fn handle(&self, caller: &Caller, request: Request) -> Result<Response, Refusal> {
        let response = self.decide(caller, request).await;
        self.0.committed().await;
        response
    }
}

impl Service {
    async fn decide(&self, caller: &Caller, request: Request) -> Result<Response, Refusal> {
        let agent = &self.0;
        let access = Access::of(caller, &agent.id, self.keys().await?)?;
        if request.is::<StartContainers>() {
            let starts = request.decode::<StartContainers>()?.starts;
            let starts = starts.into_iter().map(|(token, context)| access.startable(&token, context));
            let starts = starts.collect::<Result<Vec<_>, _>>()?;
            let outcomes = agent.decide(|node, step| {
                each(starts, |id, (claim, launch)| node.start(claim, launch, step).map(|()| id))
            });
            Ok(Response::of::<StartContainers>(Started { outcomes, service_metadata: Default::default() }))
        } else if request.is::<UpdateContainers>() {
            let tokens = request.decode::<UpdateContainers>()?.tokens;
            let claims = tokens.iter().map(|token| access.claim(token)).collect::<Result<Vec<_>, _>>()?;
            let outcomes =
                agent.decide(|node, step| each(claims, |id, claim| node.update(claim, step).map(|()| id)));
            Ok(Response::of::<UpdateContainers>(outcomes))
        } else if request.is::<StopContainers>() {
            let ids = access.owned(request.decode::<StopContainers>()?.ids);
            let outcomes =
                agent.decide(|node, step| each(ids, |id, ()| node.stop_for_master(id, step).map(|()| id)));
            Ok(Response::of::<StopContainers>(outcomes))
        } else if request.is::<GetContainerStatuses>() {
            let ids = access.owned(request.decode::<GetContainerStatuses>()?.ids);
            Ok(Response::of::<GetContainerStatuses>(
                agent.inspect(|node| each(ids, |id, ()| node.status(id))),
            ))
        } else if request.is::<SignalContainer>() {
            let SignalContainer { id, signal } = request.decode()?;
            access.owns(id)?;
            agent.decide(|node, step| node.signal(id, signal, step)).map(Response::of::<SignalContainer>)
        } else {
            Err(request.not_served())
        }
    }
}

/// One container of a call, with what it brings or the reason that it was refused.
type Checked<T> = (ContainerId, Result<T, Refusal>);

fn each<T, U>(
    items: Vec<Checked<T>>,
    mut act: impl FnMut(ContainerId, T) -> Result<U, Refusal>,
) -> Outcomes<U> {
    let mut outcomes = Outcomes { succeeded: Vec::new(), failed: Vec::new() };
    for (id, item) in items {
        match item.and_then(|item| act(id, item)) {
            Ok(value) => outcomes.succeeded.push(value),
            Err(refusal) => outcomes.failed.push((id, refusal)),
        }
    }
    outcomes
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

    /// A token that names no container fails the whole call, since a failure needs an id.
    fn claim(&self, token: &Token) -> Result<Checked<ContainerClaim>, Refusal> {
        let claim = match self.keys.verify_container(token) {
            Ok(claim) => claim,
            Err(refusal) => {
                return hadoop::token::unverified_container(&token)
                    .map(|id| (id, Err(refusal.clone())))
                    .ok_or(refusal);
            }
        };
        let (id, node) = (claim.container.id, &claim.container.node);
        if node != self.node {
            return Ok((
                id,
                Err(unauthorized(format!("{id} was granted on {node}, and this is {}", self.node))),
            ));
        }
        Ok((id, self.owns(id).map(|()| claim)))
    }

    fn startable(
        &self,
        token: &Token,
        context: LaunchContext,
    ) -> Result<Checked<(ContainerClaim, LaunchRequest)>, Refusal> {
        let (id, claim) = self.claim(token)?;
        let start = claim.and_then(|claim| match context.service_data.keys().next() {
            Some(name) => {
                let message = format!("The auxService:{} does not exist on this node", shown(name));
                Err(Refusal::new(RefusalKind::InvalidAuxService, message))
            }
            None => Ok((claim, LaunchRequest { context, master: None })),
        });
        Ok((id, start))
    }
}
