//! Finding a node that has room, without looking at those that have none.

use std::ops::ControlFlow;

use model::records::{NodeId, Resources};

use crate::resources::most;

/// The most that any one node in a range has of each resource.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Span {
    pub spare: Resources,
    pub capacity: Resources,
}

/// A tournament tree: the spans at `2 * i` and `2 * i + 1` merge into the one at `i`, and the second half
/// of `spans` is the nodes themselves.
#[derive(Debug)]
pub(crate) struct RoomIndex {
    spans: Vec<Span>,
    seats: Vec<Option<NodeId>>,
    vacant: Vec<usize>,
}

impl Default for RoomIndex {
    fn default() -> Self {
        Self { spans: vec![Span::default(); 2], seats: vec![None], vacant: vec![0] }
    }
}

impl RoomIndex {
    pub(crate) fn len(&self) -> usize {
        self.seats.len() - self.vacant.len()
    }

    /// The span of all nodes.
    pub(crate) fn top(&self) -> &Span {
        &self.spans[1]
    }

    /// Returns the node's seat, which has an empty span until it is `set`.
    pub(super) fn insert(&mut self, id: NodeId) -> usize {
        let seat = self.vacant.pop().unwrap_or_else(|| self.grow());
        self.seats[seat] = Some(id);
        seat
    }

    pub(super) fn remove(&mut self, seat: usize) {
        self.set(seat, Span::default());
        self.seats[seat] = None;
        self.vacant.push(seat);
    }

    pub(super) fn set(&mut self, seat: usize, mut span: Span) {
        let mut at = self.seats.len() + seat;
        while at > 0 && self.spans[at] != span {
            self.spans[at] = span;
            at /= 2;
            span = self.merged(at);
        }
    }

    /// Doubles the seats, and returns one of the new ones.
    fn grow(&mut self) -> usize {
        let old = self.seats.len();
        let mut spans = vec![Span::default(); 4 * old];
        spans[2 * old..3 * old].clone_from_slice(&self.spans[old..]);
        self.spans = spans;
        for at in (1..2 * old).rev() {
            self.spans[at] = self.merged(at);
        }
        self.seats.resize(2 * old, None);
        self.vacant.extend((old + 1..2 * old).rev());
        old
    }

    fn merged(&self, at: usize) -> Span {
        let (one, other) = (&self.spans[2 * at], &self.spans[2 * at + 1]);
        Span { spare: most(&one.spare, &other.spare), capacity: most(&one.capacity, &other.capacity) }
    }

    /// Visits the nodes whose spans are promising, beginning with the one that has the most spare memory.
    pub(crate) fn search(
        &self,
        is_promising: &impl Fn(&Span) -> bool,
        visit: &mut impl FnMut(&NodeId) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        self.search_from(1, is_promising, visit)
    }

    fn search_from(
        &self,
        at: usize,
        is_promising: &impl Fn(&Span) -> bool,
        visit: &mut impl FnMut(&NodeId) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        if !is_promising(&self.spans[at]) {
            return ControlFlow::Continue(());
        }
        if let Some(seat) = at.checked_sub(self.seats.len()) {
            return self.seats[seat].as_ref().map_or(ControlFlow::Continue(()), visit);
        }
        let spare = |at: usize| self.spans[at].spare.memory_mb;
        let first = 2 * at + usize::from(spare(2 * at + 1) > spare(2 * at));
        self.search_from(first, is_promising, visit)?;
        self.search_from(first ^ 1, is_promising, visit)
    }
}
