//! This RM's copy of the replicated state. Raft drives it, and everything else reads it.

use std::sync::Arc;

use history::Recorder;
use rm_core::state::ClusterState;
use tokio::sync::watch;

/// The latest applied version of the state. Keep a clone of the `Arc`, never the borrow.
pub(crate) type Applied = watch::Receiver<Arc<ClusterState>>;

/// The state changes in place. It is copied only as far as a reader still holds the previous version.
pub(crate) struct ReplicatedState {
    state: watch::Sender<Arc<ClusterState>>,
    /// A simulation keeps no history.
    recorder: Option<Recorder>,
}

impl ReplicatedState {
    pub(crate) fn new(recorder: Option<Recorder>) -> Self {
        Self { state: watch::Sender::default(), recorder }
    }

    pub(crate) fn applied(&self) -> Applied {
        self.state.subscribe()
    }
}

impl raft_store::StateMachine for ReplicatedState {
    fn apply(&mut self, entry: &[u8]) -> Result<bool, String> {
        let Some(accepted) = self.state.borrow().check_entry(entry)? else { return Ok(false) };
        // The state is published before the proposer hears the verdict, so whoever gets a reply can read its effect.
        self.state.send_modify(|state| {
            let state = Arc::make_mut(state);
            state.apply_entry(accepted, &mut |state, decision| {
                if let Some(recorder) = &mut self.recorder {
                    recorder.observe(state, decision);
                }
            });
            if let Some(recorder) = &mut self.recorder {
                recorder.entry_applied(state);
            }
        });
        Ok(true)
    }

    fn has_room(&self) -> bool {
        self.recorder.as_ref().is_none_or(Recorder::has_room)
    }

    fn capture(&self) -> Box<dyn FnOnce() -> Vec<u8> + Send> {
        let state = self.state.borrow().clone();
        let wait_for_history = self.recorder.as_ref().map(|recorder| recorder.sync(&state));
        Box::new(move || {
            let snapshot = state.to_snapshot();
            drop(state);
            // The snapshot lets the log drop the entries from which the history could be written again.
            if let Some(wait) = wait_for_history {
                wait();
            }
            snapshot
        })
    }

    fn restore(&mut self, snapshot: &[u8]) -> Result<(), String> {
        let mut other = Arc::new(ClusterState::from_snapshot(snapshot)?);
        self.state.send_modify(|state| {
            std::mem::swap(state, &mut other);
            if let Some(recorder) = &mut self.recorder {
                recorder.snapshot_loaded(state.clone());
            }
        });
        Ok(())
    }
}
