//! An AM's connections to the node agents.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hadoop::rpc::{Client, ClientOptions, Identity, Method};
use model::calls::{
    CommitReinitialization, GetContainerStatuses, GetFreePort, GetLocalizationStatuses, Localize, Outcomes,
    ReinitializeContainer, RestartContainer, RollbackReinitialization, StartContainers, StopContainers,
    UpdateContainers,
};
use model::records::{ContainerId, ContainerStatus, LocalizationStatus, NodeId, Refusal, Token};

use crate::container::Container;
use crate::error::{Error, Result};
use crate::launch::Launch;

/// Starts, updates and stops containers. Get one from [`Master::nodes`](crate::Master::nodes).
///
/// Clones share the nodes' tokens and one connection to each node. Calls do not wait for each other. Spawn
/// each as a task if a slow node must not delay the rest of your AM.
#[derive(Clone, Debug)]
pub struct Nodes {
    options: ClientOptions,
    clients: Arc<Mutex<HashMap<NodeId, Client>>>,
}

impl Nodes {
    pub(crate) fn new(options: ClientOptions) -> Self {
        Self { options, clients: Arc::default() }
    }

    pub(crate) fn keep_tokens(&self, tokens: Vec<(NodeId, Token)>) {
        let mut clients = self.clients();
        for (node, token) in tokens {
            let identity = Identity::Token(token);
            match clients.get(&node) {
                Some(client) => client.set_identity(identity),
                None => {
                    let client = Client::new(vec![node.to_string()], identity, self.options.clone());
                    clients.insert(node, client);
                }
            }
        }
    }

    /// The nodes for which the RM has sent a token.
    pub fn known(&self) -> Vec<NodeId> {
        self.clients().keys().cloned().collect()
    }

    /// Starts a container, and returns once its node has accepted it. A later failure, such as a missing program,
    /// comes as [`Event::Completed`](crate::Event::Completed).
    pub async fn start(&self, container: &Container, launch: &Launch) -> Result<()> {
        let mut failures = self.start_all([(container.clone(), launch.clone())]).await;
        failures.pop().map_or(Ok(()), |(_, error)| Err(error))
    }

    /// Starts many containers, with one call to each of their nodes. Returns the ones that failed.
    pub async fn start_all(
        &self,
        starts: impl IntoIterator<Item = (Container, Launch)>,
    ) -> Vec<(ContainerId, Error)> {
        let calls = start_calls(starts).into_iter().map(|(node, (ids, call))| async move {
            match self.call(&node, call).await {
                Ok(started) => {
                    started.outcomes.failed.into_iter().map(|(id, why)| (id, Error::Refused(why))).collect()
                }
                Err(error) => ids.into_iter().map(|id| (id, error.clone())).collect::<Vec<_>>(),
            }
        });
        futures_util::future::join_all(calls).await.into_iter().flatten().collect()
    }

    /// Sends the container from an [`Event::Updated`](crate::Event::Updated) to its node.
    ///
    /// The node refuses a version that it already has from the RM. The RM sends every decrease to the node
    /// itself, and the other updates too if `yarn.resourcemanager.auto-update.containers` is on.
    pub async fn update(&self, container: &Container) -> Result<()> {
        let tokens = vec![container.0.token.clone()];
        single_outcome(self.call(container.node(), UpdateContainers { tokens }).await?).map(drop)
    }

    /// Kills the container's processes. It completes with
    /// [`KILLED_BY_MASTER`](crate::ExitStatus::KILLED_BY_MASTER).
    pub async fn stop(&self, container: &Container) -> Result<()> {
        single_outcome(self.call(container.node(), StopContainers { ids: vec![container.id()] }).await?)
            .map(drop)
    }

    /// Asks the container's node for its status.
    pub async fn status(&self, container: &Container) -> Result<ContainerStatus> {
        single_outcome(self.call(container.node(), GetContainerStatuses { ids: vec![container.id()] }).await?)
    }

    /// Asks one node for the status of several containers. It leaves out those that the node does not know.
    pub async fn statuses(&self, node: &NodeId, ids: Vec<ContainerId>) -> Result<Vec<ContainerStatus>> {
        Ok(self.call(node, GetContainerStatuses { ids }).await?.succeeded)
    }

    /// Adds the files and archives of `files` to a running container's work folder. The command and variables of `files`
    /// are not used. It returns at once, and [`localization`](Self::localization) shows the progress.
    pub async fn localize(&self, container: &Container, files: &Launch) -> Result<()> {
        self.call(container.node(), Localize { id: container.id(), resources: files.0.resources.clone() })
            .await
    }

    /// Asks the container's node how far it has got with each of the container's files.
    pub async fn localization(&self, container: &Container) -> Result<Vec<LocalizationStatus>> {
        let outcomes =
            self.call(container.node(), GetLocalizationStatuses { ids: vec![container.id()] }).await?;
        Ok(single_outcome(outcomes)?.resources)
    }

    /// Has the node fetch the files of `launch`, and then run it in place of the container's process. The container does
    /// not complete, and keeps its work folder and logs.
    ///
    /// Without `auto_commit`, the node returns to the old launch if the new process fails before
    /// [`commit`](Self::commit).
    pub async fn reinitialize(
        &self,
        container: &Container,
        launch: &Launch,
        auto_commit: bool,
    ) -> Result<()> {
        let launch = Some(launch.0.clone());
        self.call(container.node(), ReinitializeContainer { id: container.id(), launch, auto_commit }).await
    }

    /// Stops the container's process, and runs the same launch again.
    pub async fn restart(&self, container: &Container) -> Result<()> {
        self.call(container.node(), RestartContainer { id: container.id() }).await
    }

    /// Returns to the launch from before the last [`reinitialize`](Self::reinitialize), unless that is committed.
    pub async fn roll_back(&self, container: &Container) -> Result<()> {
        self.call(container.node(), RollbackReinitialization { id: container.id() }).await
    }

    /// Makes the last [`reinitialize`](Self::reinitialize) final.
    pub async fn commit(&self, container: &Container) -> Result<()> {
        self.call(container.node(), CommitReinitialization { id: container.id() }).await
    }

    /// A TCP port that is free on the container's host. Only Heddle's agents answer this.
    pub(crate) async fn free_port(&self, container: &Container) -> Result<i32> {
        self.call(container.node(), GetFreePort { id: container.id() }).await
    }

    async fn call<M: Method>(&self, node: &NodeId, request: M) -> Result<M::Reply> {
        let client = self.clients().get(node).cloned();
        let unknown = || Error::InvalidArgument(format!("the RM has sent this AM no token for node {node}"));
        Ok(client.ok_or_else(unknown)?.call(&request).await?)
    }

    fn clients(&self) -> MutexGuard<'_, HashMap<NodeId, Client>> {
        self.clients.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Groups starts into one call for each node. Each call comes with the ids of its containers.
pub fn start_calls(
    starts: impl IntoIterator<Item = (Container, Launch)>,
) -> BTreeMap<NodeId, (Vec<ContainerId>, StartContainers)> {
    let mut calls = BTreeMap::new();
    for (Container(grant), Launch(context)) in starts {
        let empty = || (Vec::new(), StartContainers { starts: Vec::new() });
        let (ids, call) = calls.entry(grant.container.node).or_insert_with(empty);
        ids.push(grant.container.id);
        call.starts.push((grant.token, context));
    }
    calls
}

/// The outcome of a call about one container.
fn single_outcome<T>(mut outcomes: Outcomes<T>) -> Result<T> {
    outcomes.succeeded.pop().ok_or_else(|| {
        let unmentioned = || Refusal::general("the node's reply does not mention the container");
        Error::Refused(outcomes.failed.pop().map_or_else(unmentioned, |(_, refusal)| refusal))
    })
}
