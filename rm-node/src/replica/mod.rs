//! This RM's copy of the replicated state. Raft drives it, and everything else reads it.

use std::sync::Arc;

use rm_core::state::{ClusterState, Decision};
use tokio::sync::watch;

/// The latest applied version of the state. Keep a clone of the `Arc`, never the borrow.
pub(crate) type Applied = watch::Receiver<Arc<ClusterState>>;

/// The state changes in place. It is copied only as far as a reader still holds the previous version.
pub(crate) struct ReplicatedState<O> {
    state: watch::Sender<Arc<ClusterState>>,
    observer: O,
}

impl<O: FnMut(&ClusterState, &Decision)> ReplicatedState<O> {
    /// `observer` sees each decision just before it is applied.
    pub(crate) fn new(observer: O) -> Self {
        Self { state: watch::Sender::default(), observer }
    }

    pub(crate) fn applied(&self) -> Applied {
        self.state.subscribe()
    }
}

impl<O: FnMut(&ClusterState, &Decision) + Send + 'static> raft_store::StateMachine for ReplicatedState<O> {
    fn apply(&mut self, entry: &[u8]) -> Result<bool, String> {
        let Some(accepted) = self.state.borrow().check_entry(entry)? else { return Ok(false) };
        // The state is published before the proposer hears the verdict, so whoever gets a reply can read its effect.
        self.state.send_modify(|state| Arc::make_mut(state).apply_entry(accepted, &mut self.observer));
        Ok(true)
    }

    fn capture(&self) -> Box<dyn FnOnce() -> Vec<u8> + Send> {
        let state = self.state.borrow().clone();
        Box::new(move || state.to_snapshot())
    }

    fn restore(&mut self, snapshot: &[u8]) -> Result<(), String> {
        self.state.send_replace(Arc::new(ClusterState::from_snapshot(snapshot)?));
        Ok(())
    }
}
