//! Tells every application that nodes have changed. Thousands of nodes and applications could cause millions of
//! messages, so the notices are rate-limited.
//!
//! From format 2 on, the changes are in the replicated state, and one notice stands for any number of them. In
//! format 1 each attempt logs each change, and a failover drops the changes that still wait here.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use model::records::{NodeChange, NodeId};

use crate::events::NodeNotice;

/// These allow 50,000 messages a second, and 5,000 at once.
const PER_MESSAGE: Duration = Duration::from_micros(20);
const BURST: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct NodeNotices {
    /// How many node changes have been logged.
    pub(super) logged: u64,
    /// How many of the logged changes the applications have been told of.
    told: u64,
    /// In format 1, each changed node waits here once, and `latest` has its latest change.
    queue: VecDeque<NodeId>,
    latest: BTreeMap<NodeId, NodeChange>,
    /// When the messages that have been sent so far would have been finished at the allowed rate.
    busy_until: Duration,
}

impl NodeNotices {
    pub(super) fn new(logged: u64) -> Self {
        Self { logged, ..Self::default() }
    }

    pub(super) fn add_unlogged(&mut self, node: NodeId, change: NodeChange) {
        if self.latest.insert(node.clone(), change).is_none() {
            self.queue.push_back(node);
        }
    }

    /// Returns the next notice if the rate allows sending it to this many applications now.
    pub(super) fn take(&mut self, applications: usize, now: Duration) -> Option<NodeNotice> {
        if self.next_wake()? >= now + BURST {
            return None;
        }
        let cost = PER_MESSAGE.saturating_mul(applications.try_into().unwrap_or(u32::MAX));
        self.busy_until = self.busy_until.max(now) + cost;
        if let Some(node) = self.queue.pop_front() {
            let (node, change) = self.latest.remove_entry(&node)?;
            return Some(NodeNotice::Unlogged(node, change));
        }
        self.told = self.logged;
        Some(NodeNotice::Logged(self.logged))
    }

    pub(super) fn next_wake(&self) -> Option<Duration> {
        let has_news = self.told < self.logged || !self.queue.is_empty();
        has_news.then_some(self.busy_until)
    }
}
