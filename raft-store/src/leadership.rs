//! The right to propose entries, from an election until the quorum or the term is lost.

use std::pin::Pin;

use openraft::raft::ClientWriteResult;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::LeadershipLost;
use crate::election::lease::Lease;
use crate::types::{Command, Responder, Types};

/// The largest entry that may be proposed.
pub const MAX_ENTRY_BYTES: usize = 32 << 20;
const MAX_QUEUED_PROPOSALS: usize = 65_536;

pub(crate) type Proposal = (Command, Responder<ClientWriteResult<Types>>);

/// The right to propose entries in one term. When a member gets it, the member has applied every
/// entry that an earlier leader acknowledged.
#[derive(Clone, Debug)]
pub struct Leadership {
    term: u64,
    proposals: mpsc::Sender<Proposal>,
    lease: watch::Receiver<Lease>,
    pub(crate) ended: CancellationToken,
}

impl Leadership {
    pub(crate) fn new(term: u64, lease: watch::Receiver<Lease>) -> (Self, mpsc::Receiver<Proposal>) {
        let (proposals, queue) = mpsc::channel(MAX_QUEUED_PROPOSALS);
        (Self { term, proposals, lease, ended: CancellationToken::new() }, queue)
    }

    pub fn term(&self) -> u64 {
        self.term
    }

    /// Enqueues the entry at once, so entries reach the log in the order of the calls. Resolves
    /// with the result of [`StateMachine::apply`](crate::StateMachine::apply) on this member, or
    /// fails when the leadership ends.
    ///
    /// An entry over [`MAX_ENTRY_BYTES`], or one that finds the queue full, ends the leadership, since
    /// later entries must not be logged without it.
    pub fn propose(
        &self,
        entry: Vec<u8>,
    ) -> Pin<Box<dyn Future<Output = Result<bool, LeadershipLost>> + Send>> {
        let (responder, response) = oneshot::channel();
        if entry.len() > MAX_ENTRY_BYTES {
            tracing::error!("a log entry of {} bytes is over the limit of {MAX_ENTRY_BYTES}", entry.len());
            self.ended.cancel();
        } else if self.proposals.try_send((Command(entry.into()), Responder(responder))).is_err() {
            self.ended.cancel();
        }
        let ended = self.ended.clone();
        Box::pin(async move {
            tokio::select! {
                biased;
                response = response => if let Ok(Ok(applied)) = response { return Ok(applied.data) },
                () = ended.cancelled() => {}
            }
            ended.cancel();
            Err(LeadershipLost)
        })
    }

    /// Whether it is certain that no other member has been elected by now. False once a hand-over has begun.
    pub fn holds_lease(&self) -> bool {
        let lease = self.lease.borrow();
        lease.term == self.term && lease.holds(Instant::now()) && !self.ended.is_cancelled()
    }

    /// Returns true as soon as the lease holds. On a loaded machine that can be after a brief
    /// lapse. Returns false once the leadership has ended.
    pub async fn confirm(&self) -> bool {
        let mut lease = self.lease.clone();
        loop {
            lease.mark_unchanged();
            if self.holds_lease() {
                return true;
            }
            if !matches!(self.ended.run_until_cancelled(lease.changed()).await, Some(Ok(()))) {
                return false;
            }
        }
    }

    /// Resolves when this member is deposed, or no quorum has answered for five lease periods. It may
    /// then be given a new leadership in the same term.
    pub async fn lost(&self) {
        self.ended.cancelled().await;
    }
}
