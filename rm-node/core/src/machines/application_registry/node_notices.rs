//! Tells every application that nodes have changed. With thousands of both that could be millions of messages, so
//! they go out at a pace.
//!
//! From format 2 on, the changes are in the replicated state, and one message stands for any number of them. In
//! format 1 each attempt logs each change, and a failover drops those that still wait here.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use model::records::{NodeChange, NodeId};

use crate::events::NodeNotice;

/// 50,000 messages a second, and 5,000 at once.
const PER_MESSAGE: Duration = Duration::from_micros(20);
const BURST: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct NodeNotices {
    /// How many changes have been logged, and of how many of them the applications have been told.
    pub(super) logged: u64,
    told: u64,
    /// In format 1, a node waits here once, with its latest change.
    line: VecDeque<NodeId>,
    latest: BTreeMap<NodeId, NodeChange>,
    paid_until: Duration,
}

impl NodeNotices {
    pub(super) fn new(logged: u64) -> Self {
        Self { logged, ..Self::default() }
    }

    pub(super) fn add_unlogged(&mut self, node: NodeId, change: NodeChange) {
        if self.latest.insert(node.clone(), change).is_none() {
            self.line.push_back(node);
        }
    }

    /// The next notice that may go to this many applications now.
    pub(super) fn take(&mut self, applications: usize, now: Duration) -> Option<NodeNotice> {
        if self.next_wake()? >= now + BURST {
            return None;
        }
        let cost = PER_MESSAGE.saturating_mul(applications.try_into().unwrap_or(u32::MAX));
        self.paid_until = self.paid_until.max(now) + cost;
        if let Some(node) = self.line.pop_front() {
            let (node, change) = self.latest.remove_entry(&node)?;
            return Some(NodeNotice::Unlogged(node, change));
        }
        self.told = self.logged;
        Some(NodeNotice::Logged(self.logged))
    }

    pub(super) fn next_wake(&self) -> Option<Duration> {
        let has_news = self.told < self.logged || !self.line.is_empty();
        has_news.then_some(self.paid_until)
    }
}
