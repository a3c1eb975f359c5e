//! The configured queues, for access checks that must not wait for the scheduler's actor.

use std::sync::{Arc, Mutex};

use scheduler::queues::{QueueSource, QueueTree};

/// The tree of the queue configuration that was last asked for.
#[derive(Default)]
pub(super) struct QueueTreeCache(Mutex<Option<(Arc<QueueSource>, Arc<QueueTree>)>>);

impl QueueTreeCache {
    /// The tree lacks the queues that were created on demand or for a reservation.
    pub(super) fn tree_of(&self, source: &Arc<QueueSource>) -> Arc<QueueTree> {
        let mut cached = self.0.lock().expect("a panic ends the process");
        if let Some((cached_source, tree)) = &*cached
            && Arc::ptr_eq(cached_source, source)
        {
            return tree.clone();
        }
        let tree = Arc::new(QueueTree::restore(source));
        *cached = Some((source.clone(), tree.clone()));
        tree
    }
}
