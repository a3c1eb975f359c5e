//! Finds a node that has room, without looking at the nodes that have none.

use std::ops::ControlFlow;

use model::records::{NodeId, Resources};

use crate::resources::max_each;

/// The most that any one node in a subtree has of each resource.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Largest {
    pub available: Resources,
    pub capacity: Resources,
}

/// A tournament tree. The entries at `2 * i` and `2 * i + 1` merge into the entry at `i`, and the second half of
/// `entries` describes the nodes themselves.
#[derive(Debug)]
pub(crate) struct NodeTree {
    entries: Vec<Largest>,
    nodes: Vec<Option<NodeId>>,
    /// The positions in `nodes` that are not in use.
    vacant: Vec<usize>,
}

impl Default for NodeTree {
    fn default() -> Self {
        Self { entries: vec![Largest::default(); 2], nodes: vec![None], vacant: vec![0] }
    }
}

impl NodeTree {
    pub(crate) fn len(&self) -> usize {
        self.nodes.len() - self.vacant.len()
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = &NodeId> {
        self.nodes.iter().flatten()
    }

    /// The entry that covers all nodes.
    pub(crate) fn largest(&self) -> &Largest {
        &self.entries[1]
    }

    /// Returns the node's position. Its entry is empty until it is `set`.
    pub(super) fn insert(&mut self, id: NodeId) -> usize {
        let position = match self.vacant.pop() {
            Some(position) => position,
            None => self.grow(),
        };
        self.nodes[position] = Some(id);
        position
    }

    pub(super) fn remove(&mut self, position: usize) {
        self.set(position, Largest::default());
        self.nodes[position] = None;
        self.vacant.push(position);
    }

    pub(super) fn set(&mut self, position: usize, mut entry: Largest) {
        let mut at = self.nodes.len() + position;
        while at > 0 && self.entries[at] != entry {
            self.entries[at] = entry;
            at /= 2;
            entry = self.merged(at);
        }
    }

    /// Doubles the number of positions, and returns one of the new ones.
    fn grow(&mut self) -> usize {
        let old = self.nodes.len();
        let mut entries = vec![Largest::default(); 4 * old];
        entries[2 * old..3 * old].clone_from_slice(&self.entries[old..]);
        self.entries = entries;
        for at in (1..2 * old).rev() {
            self.entries[at] = self.merged(at);
        }
        self.nodes.resize(2 * old, None);
        self.vacant.extend((old + 1..2 * old).rev());
        old
    }

    fn merged(&self, at: usize) -> Largest {
        let left = &self.entries[2 * at];
        let right = &self.entries[2 * at + 1];
        Largest {
            available: max_each(&left.available, &right.available),
            capacity: max_each(&left.capacity, &right.capacity),
        }
    }

    /// Visits nodes, beginning with the one that has the most available memory. It skips each subtree that
    /// `may_suit` rejects.
    pub(crate) fn search(
        &self,
        may_suit: &impl Fn(&Largest) -> bool,
        visit: &mut impl FnMut(&NodeId) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        self.search_from(1, may_suit, visit)
    }

    fn search_from(
        &self,
        at: usize,
        may_suit: &impl Fn(&Largest) -> bool,
        visit: &mut impl FnMut(&NodeId) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        if !may_suit(&self.entries[at]) {
            return ControlFlow::Continue(());
        }
        if let Some(position) = at.checked_sub(self.nodes.len()) {
            return self.nodes[position].as_ref().map_or(ControlFlow::Continue(()), visit);
        }
        let memory = |at: usize| self.entries[at].available.memory_mb;
        let first = 2 * at + usize::from(memory(2 * at + 1) > memory(2 * at));
        self.search_from(first, may_suit, visit)?;
        self.search_from(first ^ 1, may_suit, visit)
    }
}
