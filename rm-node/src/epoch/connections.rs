//! The channels that take the actors' orders to the tasks that serve the agents' connections.

use std::sync::{Arc, Mutex, MutexGuard};

use rm_core::events::{ConnectionId, UnsignedOrder};
use rustc_hash::FxHashMap;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

/// How many batches of orders an agent may fall behind. It is then cut off, and catches up by connecting again.
const BACKLOG: usize = 4096;

#[derive(Default)]
pub(crate) struct Connections(Mutex<ConnectionTable>);

#[derive(Default)]
struct ConnectionTable {
    open: FxHashMap<ConnectionId, Outbox>,
    next_id: u64,
}

struct Outbox {
    orders: mpsc::Sender<Vec<UnsignedOrder>>,
    closed: CancellationToken,
}

/// The receiving end of one agent's orders. Once it is dropped, orders for its id are discarded.
pub(crate) struct NodeConnection {
    pub(crate) id: ConnectionId,
    pub(crate) orders: mpsc::Receiver<Vec<UnsignedOrder>>,
    /// Cancelled when the connection is to be closed. The orders that are already in `orders` should still be sent.
    pub(crate) closed: CancellationToken,
    table: Arc<Connections>,
}

impl Connections {
    fn lock(&self) -> MutexGuard<'_, ConnectionTable> {
        self.0.lock().expect("a panic ends the process")
    }

    /// Opens the channel by which a node's actor sends orders to one connection of its agent.
    pub(crate) fn open(self: &Arc<Self>) -> NodeConnection {
        let (sender, orders) = mpsc::channel(BACKLOG);
        let closed = CancellationToken::new();
        let mut table = self.lock();
        let id = ConnectionId(table.next_id);
        table.next_id += 1;
        table.open.insert(id, Outbox { orders: sender, closed: closed.clone() });
        NodeConnection { id, orders, closed, table: self.clone() }
    }

    pub(super) fn send(&self, connection: ConnectionId, orders: Vec<UnsignedOrder>) {
        let table = self.lock();
        let Some(outbox) = table.open.get(&connection) else { return };
        if outbox.orders.try_send(orders).is_err() {
            outbox.closed.cancel();
        }
    }

    pub(super) fn close(&self, connection: ConnectionId) {
        if let Some(outbox) = self.lock().open.get(&connection) {
            outbox.closed.cancel();
        }
    }
}

impl Drop for NodeConnection {
    fn drop(&mut self) {
        self.table.lock().open.remove(&self.id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_agent_that_falls_too_far_behind_is_cut_off_and_a_dropped_connection_is_forgotten() {
        let connections = Arc::<Connections>::default();
        let slow = connections.open();
        let other = connections.open();
        for _ in 0..BACKLOG {
            connections.send(slow.id, Vec::new());
        }
        assert!(!slow.closed.is_cancelled());
        connections.send(slow.id, Vec::new());
        assert!(slow.closed.is_cancelled() && !other.closed.is_cancelled());

        drop(slow);
        assert_eq!(Vec::from_iter(connections.lock().open.keys()), [&other.id]);
    }
}
