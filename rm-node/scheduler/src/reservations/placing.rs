//! Finds times for the stages of a request. Every gang goes at the earliest time at which it fits.

use std::cmp::Reverse;
use std::collections::VecDeque;

use model::records::{Allotment, Interpreter, Resources, Timestamp};

use super::request::{Request, StageDemand};
use super::timeline::Timeline;

/// The most starts, over all stages, that one reservation may be split into.
pub(super) const MAX_BATCHES: usize = 1000;
/// How many points of a timeline one search may visit. This bounds the time for which a call holds up the scheduler.
const MAX_EFFORT: usize = 2_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Failure {
    NoRoom,
    TooManyBatches,
    TooHard,
}

/// Gangs of one stage that start together.
type Batches = Vec<Allotment>;

pub(super) struct Search {
    effort_left: usize,
}

impl Search {
    pub(super) fn new() -> Self {
        Self { effort_left: MAX_EFFORT }
    }

    /// The allotments for `request`, none of them before `from`. `room` is zero outside the window.
    pub(super) fn place(
        &mut self,
        request: &Request,
        room: &Timeline,
        from: Timestamp,
    ) -> Result<Batches, Failure> {
        let needs = &request.needs;
        let batches = match request.interpreter {
            Interpreter::Any => first_that_fits(needs, |need| self.stage(need, room, from, 0)),
            Interpreter::All => {
                let given: Vec<&StageDemand> = needs.iter().collect();
                let mut longest = given.clone();
                longest.sort_by_key(|need| Reverse(need.duration_ms));
                let mut widest = given.clone();
                widest.sort_by_key(|need| Reverse(&need.counted));
                first_that_fits(&[given, longest, widest], |order| self.side_by_side(order, room, from))
            }
            Interpreter::Order => self.in_order(needs, room, from),
            Interpreter::OrderNoGap => self.without_gaps(needs, room, from),
        };
        Ok(Timeline::sum(batches?).allotments().collect())
    }

    fn side_by_side(
        &mut self,
        needs: &[&StageDemand],
        room: &Timeline,
        from: Timestamp,
    ) -> Result<Batches, Failure> {
        let mut room = room.clone();
        let mut batches = Vec::new();
        for need in needs {
            let placed = self.stage(need, &room, from, batches.len())?;
            self.spend(room.len())?;
            room = room.minus(&Timeline::sum(placed.iter().cloned()));
            batches.extend(placed);
        }
        Ok(batches)
    }

    fn in_order(
        &mut self,
        needs: &[StageDemand],
        room: &Timeline,
        from: Timestamp,
    ) -> Result<Batches, Failure> {
        let mut batches = Batches::new();
        for need in needs {
            let from = batches.last().map_or(from, |last| last.end);
            batches.extend(self.stage(need, room, from, batches.len())?);
        }
        Ok(batches)
    }

    /// Moves the start later by the length of the first gap, until no gap is left.
    fn without_gaps(
        &mut self,
        needs: &[StageDemand],
        room: &Timeline,
        mut from: Timestamp,
    ) -> Result<Batches, Failure> {
        loop {
            let batches = self.in_order(needs, room, from)?;
            match batches.windows(2).map(|pair| pair[1].start - pair[0].end).find(|&gap| gap > 0) {
                Some(gap) => from = batches[0].start + gap,
                None => return Ok(batches),
            }
        }
    }

    /// One stage's batches, in order of time. `earlier` counts those of the stages that are already placed.
    fn stage(
        &mut self,
        need: &StageDemand,
        room: &Timeline,
        from: Timestamp,
        earlier: usize,
    ) -> Result<Batches, Failure> {
        let changes = room.changes_from(from).iter();
        let mut unseen = changes.map(|(time, room)| (from.max(*time), gangs_in(room, need))).peekable();
        // Each entry is a time, and how many more gangs fit from then until the next entry. They cover one duration.
        let mut ahead: VecDeque<(Timestamp, i64)> = VecDeque::new();
        let mut batches = Vec::new();
        let mut left = need.gangs;
        while left > 0 {
            if ahead.is_empty() {
                ahead.push_back(unseen.next().ok_or(Failure::NoRoom)?);
            }
            let start = ahead[0].0;
            let end = start + need.duration_ms;
            while let Some(change) = unseen.next_if(|(time, _)| *time <= end) {
                ahead.push_back(change);
            }
            self.spend(ahead.len())?;
            let within = ahead.partition_point(|(time, _)| *time < end);
            if let Some(full) = ahead.range(..within).rposition(|(_, fit)| *fit == 0) {
                ahead.drain(..=full);
                continue;
            }
            if earlier + batches.len() == MAX_BATCHES {
                return Err(Failure::TooManyBatches);
            }
            if within == ahead.len() {
                ahead.push_back((end, ahead[within - 1].1));
            }
            let gangs = ahead.range(..within).map(|(_, fit)| *fit).fold(left, i64::min);
            for (_, fit) in ahead.range_mut(..within) {
                *fit -= gangs;
            }
            batches.push(Allotment { start, end, size: need.size.times(gangs) });
            left -= gangs;
        }
        Ok(batches)
    }

    fn spend(&mut self, effort: usize) -> Result<(), Failure> {
        self.effort_left = self.effort_left.saturating_sub(effort);
        if self.effort_left == 0 { Err(Failure::TooHard) } else { Ok(()) }
    }
}

fn gangs_in(room: &Resources, need: &StageDemand) -> i64 {
    let gang = &need.counted;
    let custom = gang.custom().iter().map(|resource| (room.amount_of(&resource.name), resource.amount));
    let pairs = [(room.memory_mb, gang.memory_mb), (room.vcores, gang.vcores)].into_iter().chain(custom);
    pairs.filter_map(|(room, each)| room.max(0).checked_div(each)).min().unwrap_or(0)
}

fn first_that_fits<T>(
    options: &[T],
    mut place: impl FnMut(&T) -> Result<Batches, Failure>,
) -> Result<Batches, Failure> {
    let mut failure = Failure::NoRoom;
    for option in options {
        let result = place(option);
        match result {
            Ok(_) | Err(Failure::TooHard) => return result,
            Err(Failure::TooManyBatches) => failure = Failure::TooManyBatches,
            Err(Failure::NoRoom) => {}
        }
    }
    Err(failure)
}
