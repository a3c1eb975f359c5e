//! The handle through which the service layer reaches the actors and reads the state.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::future::join_all;
use model::records::{Refusal, RefusalKind};
use raft_store::{Leadership, Replica};
use rm_core::events::{Message, Responder, SchedulerQuery, TokenCall};
use rm_core::records::HistoryChange;
use rm_core::state::{ClusterState, Decision, LogEntry, Position};
use scheduler::queues::QueueTree;
use scheduler::{Right, User};
use schema::Format;
use tokio::sync::{Mutex, mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;

use super::LiveStatus;
use super::agents::ConnectedAgents;
use super::connections::Connections;
use super::queue_tree::QueueTreeCache;
use crate::replica::Applied;
use crate::settings::Settings;

/// Holds the leader's handle while this RM serves.
pub(crate) type CurrentLeader = watch::Receiver<Option<Arc<Leader>>>;

/// A handle is valid for one epoch. Afterwards each call to the actors gives a standby refusal.
pub(crate) struct Leader {
    pub(crate) settings: Arc<Settings>,
    pub(crate) replica: Replica,
    /// The cluster's format, which changes only between epochs.
    pub(crate) format: Format,
    pub(crate) agents: ConnectedAgents,
    pub(super) epoch: u64,
    /// Cancelling this ends the epoch, although this RM goes on leading.
    pub(super) end: CancellationToken,
    pub(super) inbox: mpsc::Sender<Message>,
    pub(super) leadership: Leadership,
    pub(super) applied: Applied,
    pub(super) status: watch::Receiver<LiveStatus>,
    pub(crate) connections: Arc<Connections>,
    pub(super) queue_tree: QueueTreeCache,
    pub(super) token_calls: Mutex<mpsc::Receiver<Box<TokenCall>>>,
}

impl Leader {
    /// Sends a message to an actor. It waits for room in the inbox, which slows callers down when the leader is busy.
    pub(crate) async fn tell(&self, message: Message) -> Result<(), Refusal> {
        let room = self.inbox.reserve().await.map_err(|_| leadership_lost())?;
        room.send(message);
        Ok(())
    }

    /// Sends a message and waits for its reply, which comes once everything that it reveals is applied.
    /// `message` may also return a [`SchedulerQuery`] or a `SchedulerCommand`.
    pub(crate) async fn ask<T: Send + 'static, M: Into<Message>>(
        &self,
        message: impl FnOnce(Responder<T>) -> M,
    ) -> Result<T, Refusal> {
        let (sender, reply) = oneshot::channel();
        let responder = Responder::new(move |result| drop(sender.send(result)));
        let message = message(responder).into();
        self.tell(message).await?;
        reply.await.map_err(|_| leadership_lost())?
    }

    /// Returns the applied state, at a moment when no other RM can be leading.
    pub(crate) async fn read(&self) -> Result<Arc<ClusterState>, Refusal> {
        if self.leadership.confirm().await { Ok(self.applied()) } else { Err(leadership_lost()) }
    }

    /// Like [`read`](Self::read), with the history as of the same log entry.
    pub(crate) async fn read_history(&self) -> Result<history::Reader, Refusal> {
        self.read().await?;
        self.settings.history.read(&self.applied).await.map_err(unreadable_history)
    }

    /// Returns the applied state without checking the lease. It is for completing an output that has been released.
    pub(crate) fn applied(&self) -> Arc<ClusterState> {
        self.applied.borrow().clone()
    }

    /// Like [`applied`](Self::applied), for a hot path. It keeps no version of the state, because applying an entry
    /// has to copy whatever a reader still holds.
    pub(crate) fn with_applied<T>(&self, read: impl FnOnce(&ClusterState) -> T) -> T {
        read(&self.applied.borrow())
    }

    pub(crate) fn live_status(&self) -> LiveStatus {
        self.status.borrow().clone()
    }

    /// The configured queues.
    pub(crate) fn queues(&self) -> Result<Arc<QueueTree>, Refusal> {
        let source = self.with_applied(|state| state.scheduler.queue_source().cloned());
        Ok(self.queue_tree.tree_of(&source.ok_or_else(leadership_lost)?))
    }

    /// Returns those of the queues that the user may administer. Configured queues are looked up in the applied
    /// state, so the check does not wait behind grants. Only the scheduler knows the ACLs of any other queue.
    pub(crate) async fn administered_queues(
        &self,
        paths: BTreeSet<&str>,
        user: &User,
    ) -> Result<BTreeSet<String>, Refusal> {
        let mut administered = BTreeSet::new();
        if paths.is_empty() {
            return Ok(administered);
        }
        let tree = self.queues()?;
        let mut others = BTreeSet::new();
        for path in paths {
            match tree.get(path) {
                Some(queue) if tree.allows(queue, Right::Administer, &user.name, &user.groups) => {
                    administered.insert(path.to_owned());
                }
                Some(_) => {}
                None => {
                    others.insert(path.to_owned());
                }
            }
        }
        if !others.is_empty() {
            let query = |reply| SchedulerQuery::AdministeredQueues(others, user.clone(), reply);
            administered.extend(self.ask(query).await?);
        }
        Ok(administered)
    }

    /// Logs `state` in an epoch of its own, which fences off this one. The next epoch builds its actors from it.
    pub(crate) async fn replace_state(&self, state: ClusterState, has_history: bool) -> Result<(), Refusal> {
        let format = self.format;
        let mut position = Position { epoch: self.epoch + 1, entries: 0 };
        let mut decisions = Vec::from_iter(has_history.then_some(Decision::History(HistoryChange::InBackup)));
        decisions.push(Decision::Restored(Box::new(state)));
        let encode = move || LogEntry::batch(format, &mut position, &decisions);
        let batch = run_blocking(encode).await?;
        let batch = batch.map_err(|needs| Refusal::upgrade_not_finished("This state", needs.0, format))?;
        self.begin_next_epoch(format, batch).await
    }

    /// Ends this epoch, so that no actor or connection goes on in the earlier format.
    pub(crate) async fn raise_format(&self, format: Format) -> Result<(), Refusal> {
        self.begin_next_epoch(format, Vec::new()).await
    }

    async fn begin_next_epoch(&self, format: Format, batch: Vec<Vec<u8>>) -> Result<(), Refusal> {
        let mut proposals = vec![self.leadership.propose(LogEntry::begin(format, self.epoch + 1))];
        for entry in batch {
            proposals.push(self.leadership.propose(entry));
        }
        self.end.cancel();
        let verdicts = join_all(proposals).await;
        if verdicts.iter().all(|verdict| *verdict == Ok(true)) { Ok(()) } else { Err(leadership_lost()) }
    }

    /// How many messages wait in the inbox, and how many it can hold.
    pub(crate) fn mailbox(&self) -> (usize, usize) {
        (self.inbox.max_capacity() - self.inbox.capacity(), self.inbox.max_capacity())
    }

    /// The next call to make about an application's token, or `None` once the epoch has ended.
    pub(crate) async fn next_token_call(&self) -> Option<TokenCall> {
        let call = self.token_calls.lock().await.recv().await;
        call.filter(|_| !self.inbox.is_closed()).map(|call| *call)
    }

    /// Resolves when the epoch has ended.
    pub(crate) async fn ended(&self) {
        self.inbox.closed().await;
    }
}

pub(crate) fn leadership_lost() -> Refusal {
    Refusal::new(RefusalKind::Standby, "The leading resource manager changed during the call; try again")
}

pub(crate) fn unreadable_history(error: anyhow::Error) -> Refusal {
    Refusal::general(format!(
        "The resource manager cannot read its history: {error:#}. If that lasts, stop it and move the folder `history` \
         in its data folder aside. It then copies the history from the others"
    ))
}

/// Runs slow work on another thread, so that it holds up no other call. It fails only if the RM is stopping.
pub(crate) async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Refusal> {
    tokio::task::spawn_blocking(work).await.map_err(|_| leadership_lost())
}
