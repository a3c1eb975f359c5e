//! Gathers waves into batches, proposes them, and holds each output until what it reveals is applied.

use std::collections::VecDeque;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use raft_store::{Deposed, Leadership};
use schema::Format;

use super::Wave;
use crate::machine::Output;
#[cfg(test)]
use crate::simulation::witness::{self, Flaw};
use crate::state::{Entry, Position};

/// One batch is on its way to the followers while the one before is being synced.
const BATCHES_IN_FLIGHT: usize = 2;
/// With this many decisions and outputs waiting, no more inputs are admitted.
const MAX_WAITING: usize = 20_000;

pub(super) struct Journal {
    leadership: Leadership,
    format: Format,
    position: Position,
    open: Wave,
    sealed: VecDeque<Sealed>,
}

struct Sealed {
    /// True once the batch is applied and the lease holds.
    is_safe: LocalBoxFuture<'static, bool>,
    outputs: Vec<Output>,
}

impl Journal {
    pub(super) fn new(leadership: Leadership, format: Format, position: Position) -> Self {
        Self { leadership, format, position, open: Wave::default(), sealed: VecDeque::new() }
    }

    pub(super) fn has_room(&self) -> bool {
        let held: usize = self.sealed.iter().map(|batch| batch.outputs.len()).sum();
        self.open.decisions.len() + self.open.outputs.len() + held < MAX_WAITING
    }

    pub(super) fn add(&mut self, wave: Wave) {
        self.open.decisions.extend(wave.decisions);
        self.open.outputs.extend(wave.outputs);
        self.seal();
    }

    fn seal(&mut self) {
        let has_decisions = !self.open.decisions.is_empty();
        if let Some(tail) = self.sealed.back_mut().filter(|_| !has_decisions) {
            return tail.outputs.append(&mut self.open.outputs);
        }
        if self.sealed.len() == BATCHES_IN_FLIGHT || (!has_decisions && self.open.outputs.is_empty()) {
            return;
        }
        let Wave { decisions, outputs } = std::mem::take(&mut self.open);
        let sealed_at = has_decisions.then(std::time::Instant::now);
        let batch = has_decisions.then(|| Entry::batch(self.format, &mut self.position, &decisions));
        let entries = match batch.transpose() {
            Ok(entries) => entries.unwrap_or_default(),
            Err(error) => {
                // A fault in a machine. Ending the epoch forgets the batch, and leaves the log readable by all.
                tracing::error!("cannot log a batch in format {}: {error}", self.format);
                debug_assert!(false, "a decision does not fit the cluster's format");
                return self.sealed.push_back(Sealed { is_safe: async { false }.boxed_local(), outputs });
            }
        };
        // The last entry is accepted only if all before it were.
        let verdict = entries.into_iter().fold(None, |_, entry| Some(self.leadership.propose(entry)));
        #[cfg(test)]
        let verdict = verdict.filter(|_| !witness::is_planted(Flaw::EarlyRelease));
        let leadership = self.leadership.clone();
        let is_safe = async move {
            let is_applied = match verdict {
                Some(verdict) => verdict.await == Ok(true),
                None => true,
            };
            sealed_at.filter(|_| is_applied).inspect(|at| crate::metrics::committed(at.elapsed()));
            is_applied && leadership.confirm().await
        };
        self.sealed.push_back(Sealed { is_safe: is_safe.boxed_local(), outputs });
    }

    /// Waits for the next outputs that may leave the process. Cancel safe.
    pub(super) async fn released(&mut self) -> Result<Vec<Output>, Deposed> {
        let Some(oldest) = self.sealed.front_mut() else { return std::future::pending().await };
        if !(&mut oldest.is_safe).await {
            return Err(Deposed);
        }
        let outputs = std::mem::take(&mut oldest.outputs);
        #[cfg(test)]
        witness::released(self.position.epoch);
        self.sealed.pop_front();
        self.seal();
        Ok(outputs)
    }

    pub(super) fn is_settled(&self) -> bool {
        self.sealed.is_empty()
    }
}
