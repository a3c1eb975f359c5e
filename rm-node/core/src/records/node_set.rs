//! Nodes by number. A long job comes to have run on every node, and their names would not fit in memory.

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

/// Given by the roster, and kept for as long as the node is remembered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct NodeNumber(u64);

impl NodeNumber {
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }

    /// Its word in a set, and its bit there.
    fn place(self) -> (u64, u64) {
        (self.0 / 64, 1 << (self.0 % 64))
    }
}

/// A bit for each node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeSet(OrdMap<u64, u64>);

impl NodeSet {
    pub fn contains(&self, node: NodeNumber) -> bool {
        let (word, bit) = node.place();
        self.0.get(&word).is_some_and(|bits| bits & bit != 0)
    }

    pub fn insert(&mut self, node: NodeNumber) {
        let (word, bit) = node.place();
        match self.0.get_mut(&word) {
            Some(bits) => *bits |= bit,
            None => _ = self.0.insert(word, bit),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = NodeNumber> {
        self.0.iter().flat_map(|(&word, &bits)| {
            (0..64).filter(move |bit| bits >> bit & 1 == 1).map(move |bit| NodeNumber(word * 64 + bit))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_holds_exactly_what_was_put_in_it() {
        let members = [0, 1, 63, 64, 9_999, 1 << 40].map(NodeNumber);
        let mut set = NodeSet::default();
        members.iter().rev().chain(&members).for_each(|node| set.insert(*node));
        assert_eq!(set.iter().collect::<Vec<_>>(), members);
        assert!((0..10_100).map(NodeNumber).all(|node| set.contains(node) == members.contains(&node)));
    }
}
