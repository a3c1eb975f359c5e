//! Wrappers around a manager's state machine and proposer. They report to the checker, and plant its flaws.

use std::convert::Infallible;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use raft_store::{Leadership, LeadershipLost, StateMachine};
use rm_core::state::{LogEntry, format_of};

use super::checker;
use super::checker::Flaw;
use crate::epoch::{Epochs, Proposer};
use crate::replica::{Applied, ReplicatedState};

pub(super) struct WatchedState {
    inner: Box<dyn StateMachine>,
    pub(super) applied: Applied,
}

impl WatchedState {
    pub(super) fn new() -> Self {
        let inner = ReplicatedState::new(None);
        Self { applied: inner.applied(), inner: Box::new(inner) }
    }

    /// Rewrites a batch so that it follows whatever was applied last, which defeats the fence between epochs.
    fn without_fence(&self, entry: &[u8]) -> Result<Vec<u8>, String> {
        let mut decoded = LogEntry::decode(entry)?;
        if let LogEntry::Batch { after, .. } = &mut decoded {
            *after = self.applied.borrow().position;
        }
        Ok(decoded.encode(format_of(entry)))
    }
}

impl StateMachine for WatchedState {
    fn apply(&mut self, entry: &[u8]) -> Result<bool, String> {
        let is_accepted = if checker::is_planted(Flaw::NoFence) {
            let rewritten = self.without_fence(entry)?;
            self.inner.apply(&rewritten)?
        } else {
            self.inner.apply(entry)?
        };
        if is_accepted {
            checker::applied(&self.applied.borrow(), Some(entry));
        }
        Ok(is_accepted)
    }

    fn capture(&self) -> Box<dyn FnOnce() -> Vec<u8> + Send> {
        self.inner.capture()
    }

    fn restore(&mut self, snapshot: &[u8]) -> Result<(), String> {
        self.inner.restore(snapshot)?;
        checker::applied(&self.applied.borrow(), None);
        Ok(())
    }
}

#[derive(Clone)]
struct WatchedProposer {
    leadership: Leadership,
    epoch: u64,
}

impl Proposer for WatchedProposer {
    fn propose(&self, entry: Vec<u8>) -> BoxFuture<'static, Result<bool, LeadershipLost>> {
        let verdict = self.leadership.propose(entry);
        if checker::is_planted(Flaw::EarlyRelease) { async { Ok(true) }.boxed() } else { verdict }
    }

    /// The journal releases a batch's outputs as soon as this returns true.
    async fn confirm(&self) -> bool {
        let holds_lease = self.leadership.confirm().await;
        if holds_lease {
            checker::released(self.epoch);
        }
        holds_lease
    }
}

/// Leads as [`Epochs::lead`] does. Whenever a batch leaves the journal empty, it compares the actors with the log.
pub(super) async fn lead(epochs: &Epochs, applied: &Applied) -> anyhow::Result<Infallible> {
    loop {
        let mut epoch = epochs.next(|leadership, epoch| WatchedProposer { leadership, epoch }).await?;
        let mut was_settled = true;
        while epoch.step().await.is_ok() {
            let is_settled = epoch.journal.is_settled();
            if is_settled && !was_settled && !checker::is_planted(Flaw::EarlyRelease) {
                let state = applied.borrow().clone();
                epoch.actors.assert_equal_to(state).await;
            }
            was_settled = is_settled;
        }
    }
}
