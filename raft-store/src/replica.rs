//! The handle on a running member.

use std::sync::Arc;

use tokio::sync::{oneshot, watch};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::blocking::off_thread;
use crate::node::hand_over::hand_over;
use crate::node::{Node, membership};
use crate::storage::folder;
use crate::{
    Config, HandOverError, Leadership, MemberId, MembershipError, Progress, RecoveryConsent, StartError,
    StateMachine, Transport, View, discovery,
};

/// One member of a cluster. Dropping the last clone stops it.
#[derive(Clone)]
pub struct Replica {
    node: Arc<Node>,
    runtime: tokio::runtime::Handle,
    failure: watch::Receiver<Option<String>>,
    stop: CancellationToken,
    stopped: CancellationToken,
    _stops_when_dropped: Arc<DropGuard>,
}

type Started = oneshot::Sender<Result<Replica, StartError>>;

impl Replica {
    /// Opens the folder, binds the peer socket, and runs Raft on a thread of its own. If the folder
    /// is empty, it first waits for the other members. Then it starts a new cluster of
    /// `config.members`, or joins their cluster.
    pub async fn start(
        config: Config,
        machine: Box<dyn StateMachine>,
        transport: Arc<dyn Transport>,
    ) -> Result<Self, StartError> {
        let (started, outcome) = oneshot::channel();
        let thread = std::thread::Builder::new().name("raft".to_owned()).spawn(move || {
            match tokio::runtime::Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => runtime.block_on(run_member(config, machine, transport, started)),
                Err(error) => drop(started.send(Err(StartError::Raft(error.to_string())))),
            }
        });
        thread.map_err(|error| StartError::Raft(error.to_string()))?;
        outcome.await.map_err(|_| StartError::Raft("its thread panicked".to_owned()))?
    }

    /// Like [`start`](Self::start), but runs on the caller's runtime. If a task there
    /// blocks for longer than the lease, this member loses the leadership.
    pub async fn start_on_this_runtime(
        config: Config,
        machine: Box<dyn StateMachine>,
        transport: Arc<dyn Transport>,
    ) -> Result<Self, StartError> {
        let (started, outcome) = oneshot::channel();
        tokio::spawn(run_member(config, machine, transport, started));
        outcome.await.map_err(|_| StartError::Raft("its task panicked".to_owned()))?
    }

    /// Changes only when the role, the leader or the members do.
    pub fn view(&self) -> watch::Receiver<View> {
        self.node.view.subscribe()
    }

    pub fn progress(&self) -> Progress {
        self.node.progress()
    }

    /// The operator's latest consent to recover. The application's leader must act on it once, and
    /// must itself record that it has.
    pub async fn consent(&self) -> Option<RecoveryConsent> {
        self.node.consent.lock().await.clone()
    }

    /// Waits until this member leads with a fresh lease.
    pub async fn leadership(&self) -> Leadership {
        let mut offers = self.node.leadership.subscribe();
        loop {
            let offer = offers.borrow_and_update().clone();
            if let Some(leadership) = offer
                && leadership.confirm().await
            {
                return leadership;
            }
            offers.changed().await.expect("the node that `self` holds owns the sender");
        }
    }

    /// Hands over to the named voter, or else to the most up to date. Returns once another member leads,
    /// or at once if this member is named.
    pub async fn hand_over(&self, to: Option<MemberId>) -> Result<(), HandOverError> {
        hand_over(&self.node, to).await
    }

    /// Adds a member that is running. Returns once it votes. Repeating the call is harmless.
    pub async fn add_member(&self, id: &str, address: &str) -> Result<(), MembershipError> {
        let node = self.node.clone();
        let id = id.to_owned();
        let address = address.to_owned();
        self.on_raft_runtime(async move { membership::add(&node, &id, &address).await }).await
    }

    pub async fn remove_member(&self, id: &str) -> Result<(), MembershipError> {
        let node = self.node.clone();
        let id = id.to_owned();
        self.on_raft_runtime(async move { membership::remove(&node, &id).await }).await
    }

    /// Runs a change on Raft's runtime, because the transport must be used there. The change runs
    /// to its end even if the caller stops waiting.
    async fn on_raft_runtime(
        &self,
        change: impl Future<Output = Result<(), MembershipError>> + Send + 'static,
    ) -> Result<(), MembershipError> {
        let change = self.runtime.spawn(self.stop.clone().run_until_cancelled_owned(change));
        change.await.ok().flatten().unwrap_or(Err(MembershipError::NotLeader))
    }

    /// Resolves with the reason if the disk or the state machine failed, which stops the member.
    pub async fn failed(&self) -> String {
        let failure = self.failure.clone().wait_for(Option::is_some).await.ok().and_then(|set| set.clone());
        match failure {
            Some(reason) => reason,
            None => std::future::pending().await,
        }
    }

    /// Stops without handing over. Returns once the folder and the port are free.
    pub async fn shutdown(&self) {
        self.stop.cancel();
        self.stopped.cancelled().await;
    }
}

/// Opens the folder, sends the handle to `started`, and runs the member until it stops.
async fn run_member(
    config: Config,
    machine: Box<dyn StateMachine>,
    transport: Arc<dyn Transport>,
    mut started: Started,
) {
    let open = async {
        config.check()?;
        let checked = config.clone();
        let folder = off_thread(move || folder::check(&checked, machine)).await?;
        let address = config.members[&config.id].clone();
        let mut listener =
            transport.listen(&address).await.map_err(|cause| StartError::Listen { address, cause })?;
        let released = folder.released.clone();
        let origin = match folder.origin.clone() {
            Some(origin) => origin,
            None => discovery::find_origin(&config, &*transport, &mut *listener).await,
        };
        Ok((Node::start(config, folder, origin, transport).await?, listener, released))
    };
    let opened = tokio::select! {
        biased;
        opened = open => opened,
        () = started.closed() => return,
    };
    let (node, listener, released) = match opened {
        Ok(opened) => opened,
        Err(error) => return drop(started.send(Err(error))),
    };
    let stop = CancellationToken::new();
    let stopped = CancellationToken::new();
    let _stopped_on_return = stopped.clone().drop_guard();
    let (fail, failure) = watch::channel(None);
    let _stops_when_dropped = Arc::new(stop.clone().drop_guard());
    // If the caller has stopped waiting, this drops the replica, and so stops it.
    drop(started.send(Ok(Replica {
        node: node.clone(),
        runtime: tokio::runtime::Handle::current(),
        failure,
        stop: stop.clone(),
        stopped,
        _stops_when_dropped,
    })));

    let failure = stop.run_until_cancelled(node.run(listener)).await;
    node.stop().await;
    if let Some(reason) = failure {
        tracing::error!(%reason, "replication stopped");
        fail.send_replace(Some(reason));
    }
    released.cancelled().await;
}
