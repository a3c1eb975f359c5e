//! The handle through which the endpoints reach the actors and read the state.

use std::sync::Arc;

use futures_util::future::join_all;
use model::records::{Refusal, RefusalKind};
use raft_store::{Leadership, Replica};
use scheduler::Scheduler;
use schema::Format;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::{Board, ConnectedAgents};
use crate::machine::{Message, Responder, Step};
use crate::scheduling;
use crate::settings::Settings;
use crate::state::{Applied, ClusterState, Decision, Entry, Position};

/// Good for one epoch. Afterwards every method gives a standby refusal.
pub(crate) struct Leader {
    pub(crate) settings: Arc<Settings>,
    pub(crate) replica: Replica,
    /// The cluster's format, which changes only between epochs.
    pub(crate) format: Format,
    pub(crate) agents: ConnectedAgents,
    pub(super) number: u64,
    /// Ends the epoch, though this RM goes on leading.
    pub(super) end: CancellationToken,
    pub(super) inbox: mpsc::Sender<Message>,
    pub(super) leadership: Leadership,
    pub(super) applied: Applied,
    pub(super) board: watch::Receiver<Board>,
}

impl Leader {
    /// Waits for room in the inbox, which is what slows callers down when the leader is busy.
    pub(crate) async fn tell(&self, message: Message) -> Result<(), Refusal> {
        self.inbox.reserve().await.map(|room| room.send(message)).map_err(|_| deposed())
    }

    /// The reply comes once everything that it reveals is applied.
    pub(crate) async fn ask<T: Send + 'static>(
        &self,
        message: impl FnOnce(Responder<T>) -> Message,
    ) -> Result<T, Refusal> {
        let (responder, reply) = Responder::new();
        self.tell(message(responder)).await?;
        reply.await.map_err(|_| deposed())?
    }

    /// Runs `task` in the scheduler's actor.
    pub(crate) async fn with_scheduler<T: Send + 'static>(
        &self,
        task: impl FnOnce(&mut Scheduler) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        self.ask(|reply| {
            let task = move |scheduler: &mut Scheduler, step: &mut Step| step.reply(reply, task(scheduler));
            Message::Scheduler(scheduling::Event::Run(Box::new(task)))
        })
        .await
    }

    /// The applied state, at a moment when no other RM can have led.
    pub(crate) async fn read(&self) -> Result<Arc<ClusterState>, Refusal> {
        if self.leadership.confirm().await { Ok(self.applied()) } else { Err(deposed()) }
    }

    /// The applied state, for filling in an output that has been released already.
    pub(crate) fn applied(&self) -> Arc<ClusterState> {
        self.applied.borrow().clone()
    }

    /// Like [`applied`](Self::applied), for a hot path. While a version is held, the next has to copy what it changes.
    pub(crate) fn glance<T>(&self, take: impl FnOnce(&ClusterState) -> T) -> T {
        take(&self.applied.borrow())
    }

    /// Logs `state` in an epoch of its own, which fences off this one. The next builds its actors from it.
    pub(crate) async fn replace_state(&self, state: ClusterState) -> Result<(), Refusal> {
        let format = self.format;
        let mut position = Position { epoch: self.number + 1, entries: 0 };
        let encode = move || Entry::batch(format, &mut position, &[Decision::Restored(Box::new(state))]);
        let batch = tokio::task::spawn_blocking(encode).await.map_err(|_| deposed())?;
        let batch = batch.map_err(|needs| Refusal::upgrade_not_finished("This state", needs.0, format))?;
        self.begin_next_epoch(format, batch).await
    }

    /// Ends this epoch, so that no actor or connection goes on in the earlier format.
    pub(crate) async fn raise_format(&self, format: Format) -> Result<(), Refusal> {
        self.begin_next_epoch(format, Vec::new()).await
    }

    async fn begin_next_epoch(&self, format: Format, batch: Vec<Vec<u8>>) -> Result<(), Refusal> {
        let entries = std::iter::once(Entry::begin(format, self.number + 1)).chain(batch);
        let verdicts: Vec<_> = entries.map(|entry| self.leadership.propose(entry)).collect();
        self.end.cancel();
        if join_all(verdicts).await.iter().all(|verdict| *verdict == Ok(true)) {
            Ok(())
        } else {
            Err(deposed())
        }
    }

    /// How many messages wait for the actors, and how many may.
    pub(crate) fn mailbox(&self) -> (usize, usize) {
        (self.inbox.max_capacity() - self.inbox.capacity(), self.inbox.max_capacity())
    }

    pub(crate) fn board(&self) -> Board {
        self.board.borrow().clone()
    }

    pub(crate) async fn ended(&self) {
        self.inbox.closed().await;
    }
}

pub(crate) fn deposed() -> Refusal {
    Refusal::new(RefusalKind::Standby, "The leading resource manager changed during the call; try again")
}
