//! An amount of resources that changes over time.

use model::records::{Allotment, Resources, Timestamp};

/// Each amount holds from its time until the next. Before the first, and from the last on, it is zero.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Timeline(Vec<(Timestamp, Resources)>);

impl Timeline {
    pub(super) fn flat(start: Timestamp, end: Timestamp, size: Resources) -> Self {
        Self::sum([Allotment { start, end, size }])
    }

    pub(super) fn sum(allotments: impl IntoIterator<Item = Allotment>) -> Self {
        let mut changes = Vec::new();
        for Allotment { start, end, size } in allotments.into_iter().filter(|one| one.start < one.end) {
            changes.push((end, Resources::ZERO.minus(&size)));
            changes.push((start, size));
        }
        changes.sort_by_key(|(time, _)| *time);
        let mut timeline = Self::default();
        let mut total = Resources::ZERO;
        for moment in changes.chunk_by(|a, b| a.0 == b.0) {
            for (_, change) in moment {
                total += change;
            }
            timeline.push(moment[0].0, total.clone());
        }
        timeline
    }

    /// At each time, the most of each resource that any one of `allotments` has.
    pub(super) fn highest(allotments: &[Allotment]) -> Self {
        if allotments.len() < 2 {
            return Self::sum(allotments.iter().cloned());
        }
        let (left, right) = allotments.split_at(allotments.len() / 2);
        Self::highest(left).zip_with(&Self::highest(right), i64::max)
    }

    /// Combines two timelines, moment by moment and resource by resource. `combine(0, 0)` must be 0.
    pub(super) fn zip_with(&self, other: &Self, combine: fn(i64, i64) -> i64) -> Self {
        let zero = Resources::ZERO;
        let mut ours = self.0.iter().peekable();
        let mut theirs = other.0.iter().peekable();
        let mut our = &zero;
        let mut their = &zero;
        let mut result = Self::default();
        while let Some(time) = ours.peek().into_iter().chain(theirs.peek()).map(|(time, _)| *time).min() {
            if let Some((_, size)) = ours.next_if(|(at, _)| *at == time) {
                our = size;
            }
            if let Some((_, size)) = theirs.next_if(|(at, _)| *at == time) {
                their = size;
            }
            result.push(time, our.zip_with(their, combine));
        }
        result
    }

    pub(super) fn minus(&self, other: &Self) -> Self {
        self.zip_with(other, i64::saturating_sub)
    }

    /// The changes that matter from `time` on, starting with the one in force then.
    pub(super) fn changes_from(&self, time: Timestamp) -> &[(Timestamp, Resources)] {
        &self.0[self.0.partition_point(|(at, _)| *at <= time).saturating_sub(1)..]
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    /// The stretches in which it is not zero.
    pub(super) fn allotments(&self) -> impl Iterator<Item = Allotment> {
        let stretches = self.0.windows(2).filter(|pair| !pair[0].1.is_zero());
        stretches.map(|pair| Allotment { start: pair[0].0, end: pair[1].0, size: pair[0].1.clone() })
    }

    fn push(&mut self, time: Timestamp, size: Resources) {
        if self.0.last().map_or(!size.is_zero(), |(_, last)| *last != size) {
            self.0.push((time, size));
        }
    }
}
