//! This RM's copy of the state, which Raft drives and everything else reads.

use std::sync::Arc;

use tokio::sync::watch;

use super::ClusterState;

/// The latest applied version of the state.
pub(crate) type Applied = watch::Receiver<Arc<ClusterState>>;

pub(crate) struct Replica {
    state: ClusterState,
    published: watch::Sender<Arc<ClusterState>>,
}

impl Replica {
    pub(crate) fn new() -> (Self, Applied) {
        let (published, applied) = watch::channel(Arc::default());
        (Self { state: ClusterState::default(), published }, applied)
    }

    fn publish(&self) {
        self.published.send_replace(Arc::new(self.state.clone()));
    }
}

impl raft_store::StateMachine for Replica {
    fn apply(&mut self, entry: &[u8]) -> Result<bool, String> {
        let accepted = self.state.accept(entry)?;
        #[cfg(test)]
        crate::simulation::witness::applied(&self.state, Some(entry));
        // Before the proposer hears of it, so that whoever gets a reply can read what it decided.
        self.publish();
        Ok(accepted)
    }

    fn capture(&self) -> Box<dyn FnOnce() -> Vec<u8> + Send> {
        let state = self.state.clone();
        Box::new(move || state.to_snapshot())
    }

    fn restore(&mut self, snapshot: &[u8]) -> Result<(), String> {
        self.state = ClusterState::from_snapshot(snapshot)?;
        #[cfg(test)]
        crate::simulation::witness::applied(&self.state, None);
        self.publish();
        Ok(())
    }
}
