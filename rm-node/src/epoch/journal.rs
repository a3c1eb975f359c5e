//! Gathers waves into batches, proposes them, and holds each output until what it reveals is applied.

use std::collections::VecDeque;
use std::time::Instant;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, LocalBoxFuture};
use raft_store::{Leadership, LeadershipLost};
use rm_core::events::Output;
use rm_core::state::{Decision, LogEntry, Position};
use schema::Format;

use crate::actors::WaveResult;
use crate::counters::COUNTERS;

/// One batch is on its way to the followers while the one before it is being synced.
const BATCHES_IN_FLIGHT: usize = 2;
/// No more inputs are admitted while this many decisions and outputs wait.
const MAX_WAITING: usize = 20_000;

/// What the journal needs from Raft.
pub(crate) trait Proposer: Clone + 'static {
    /// Appends the entry to the log at once. The future says whether the state accepted it.
    fn propose(&self, entry: Vec<u8>) -> BoxFuture<'static, Result<bool, LeadershipLost>>;

    /// Whether this RM still holds the leader's lease.
    fn confirm(&self) -> impl Future<Output = bool>;
}

impl Proposer for Leadership {
    fn propose(&self, entry: Vec<u8>) -> BoxFuture<'static, Result<bool, LeadershipLost>> {
        Leadership::propose(self, entry)
    }

    fn confirm(&self) -> impl Future<Output = bool> {
        Leadership::confirm(self)
    }
}

pub(crate) struct Journal<P> {
    proposer: P,
    format: Format,
    position: Position,
    /// The waves that have not been proposed yet.
    open: WaveResult,
    sealed: VecDeque<SealedBatch>,
}

struct SealedBatch {
    /// Resolves to true once the batch is applied and the lease holds.
    is_safe: LocalBoxFuture<'static, bool>,
    outputs: Vec<Output>,
}

impl<P: Proposer> Journal<P> {
    pub(super) fn new(proposer: P, format: Format, position: Position) -> Self {
        Self { proposer, format, position, open: WaveResult::default(), sealed: VecDeque::new() }
    }

    pub(super) fn has_room(&self) -> bool {
        let held: usize = self.sealed.iter().map(|batch| batch.outputs.len()).sum();
        self.open.decisions.len() + self.open.outputs.len() + held < MAX_WAITING
    }

    /// Whether every decision so far is applied, and every output released.
    pub(crate) fn is_settled(&self) -> bool {
        self.sealed.is_empty()
    }

    pub(super) fn add(&mut self, wave: WaveResult) {
        self.open.decisions.extend(wave.decisions);
        self.open.outputs.extend(wave.outputs);
        self.seal();
    }

    /// Waits for the next outputs that may leave the process. Cancel safe.
    pub(super) async fn released(&mut self) -> Result<Vec<Output>, LeadershipLost> {
        let Some(oldest) = self.sealed.front_mut() else { return std::future::pending().await };
        if !(&mut oldest.is_safe).await {
            return Err(LeadershipLost);
        }
        let outputs = std::mem::take(&mut oldest.outputs);
        self.sealed.pop_front();
        self.seal();
        Ok(outputs)
    }

    /// Turns the open waves into a batch, if there is room for one. Outputs without decisions need no batch of
    /// their own, and wait for the latest one.
    fn seal(&mut self) {
        if self.open.decisions.is_empty() {
            if let Some(latest) = self.sealed.back_mut() {
                latest.outputs.append(&mut self.open.outputs);
            }
            if self.open.outputs.is_empty() {
                return;
            }
        }
        if self.sealed.len() == BATCHES_IN_FLIGHT {
            return;
        }
        let WaveResult { decisions, outputs } = std::mem::take(&mut self.open);
        let is_safe = self.propose(&decisions);
        self.sealed.push_back(SealedBatch { is_safe, outputs });
    }

    fn propose(&mut self, decisions: &[Decision]) -> LocalBoxFuture<'static, bool> {
        let sealed_at = Instant::now();
        // The last entry is accepted only if all before it were, so its verdict is the batch's.
        let mut last_proposal = None;
        if !decisions.is_empty() {
            let entries = match LogEntry::batch(self.format, &mut self.position, decisions) {
                Ok(entries) => entries,
                Err(error) => {
                    // A machine has a bug. Ending the epoch drops the batch, so that every RM can still read the log.
                    tracing::error!("cannot log a batch in format {}: {error}", self.format);
                    debug_assert!(false, "a decision does not fit the cluster's format");
                    return async { false }.boxed_local();
                }
            };
            for entry in entries {
                last_proposal = Some(self.proposer.propose(entry));
            }
        }
        let proposer = self.proposer.clone();
        let is_safe = async move {
            if let Some(verdict) = last_proposal {
                if verdict.await != Ok(true) {
                    return false;
                }
                COUNTERS.commit_latency.observe(sealed_at.elapsed().as_secs_f64());
            }
            proposer.confirm().await
        };
        is_safe.boxed_local()
    }
}
