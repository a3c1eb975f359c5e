//! A voter's side of the lease. Pure: the time is an argument.

use std::time::Duration;

use tokio::time::Instant;

use crate::Timing;

#[derive(Debug)]
pub(crate) struct Promise {
    timing: Timing,
    /// The latest term that this member has voted in or heard a leader of.
    term: u64,
    /// Until then this member votes for nobody, itself included.
    bound_until: Instant,
    /// Until then an election is given time to finish. Unlike the promise, this is only a courtesy.
    election_until: Instant,
    /// The votes that this member has cast since it last heard from a leader.
    fruitless_votes: u32,
    heard_from_leader: bool,
    /// When this member last backed a rival that should go first.
    pub(super) backed_rival_at: Option<Instant>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Answer {
    Outdated,
    InTouch,
    /// The first promise since this member started or since its last one ran out.
    Returned,
}

impl Promise {
    /// A member that ran before may have promised a lease just before it stopped.
    pub(crate) fn new(timing: Timing, may_have_promised: bool, now: Instant) -> Self {
        Self {
            timing,
            term: 0,
            bound_until: if may_have_promised { now + timing.election_max } else { now },
            election_until: now,
            fruitless_votes: 0,
            heard_from_leader: false,
            backed_rival_at: None,
        }
    }

    pub(crate) fn learn_term(&mut self, term: u64) {
        self.term = self.term.max(term);
    }

    pub(super) fn on_heartbeat(&mut self, term: u64, binding: bool, now: Instant) -> Answer {
        if term < self.term {
            return Answer::Outdated;
        }
        self.term = term;
        if !binding {
            return Answer::InTouch;
        }
        let in_touch = self.heard_from_leader && self.is_bound(now);
        self.bound_until = now + self.timing.election_max;
        self.election_until = now;
        self.fruitless_votes = 0;
        self.heard_from_leader = true;
        if in_touch { Answer::InTouch } else { Answer::Returned }
    }

    /// Notes a vote that took `sync` to store. The election has more syncs ahead, so slow disks and
    /// repeated failures both lengthen its time.
    pub(super) fn on_voted(&mut self, sync: Duration, now: Instant) {
        self.election_until = now + self.timing.election_min * (1 << self.fruitless_votes.min(4)) + sync * 3;
        self.fruitless_votes = self.fruitless_votes.saturating_add(1);
    }

    /// The successor has yet to store its own vote, and should have no rival meanwhile.
    pub(super) fn on_hand_over(&mut self, now: Instant) {
        self.election_until = now + self.timing.patience();
    }

    pub(super) fn is_bound(&self, now: Instant) -> bool {
        now < self.bound_until
    }

    /// From when this member would welcome a new election.
    pub(super) fn free_at(&self) -> Instant {
        self.bound_until.max(self.election_until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    #[test]
    fn only_a_binding_heartbeat_of_the_latest_term_binds() {
        let start = Instant::now();
        let mut promise = Promise::new(Timing::default(), false, start);
        promise.learn_term(3);
        assert_eq!(promise.on_heartbeat(2, true, start), Answer::Outdated);
        assert_eq!(promise.on_heartbeat(3, false, start), Answer::InTouch);
        assert!(!promise.is_bound(start));
        assert_eq!(promise.on_heartbeat(3, true, start), Answer::Returned);
        assert_eq!(promise.on_heartbeat(3, true, start + 50 * MS), Answer::InTouch);
        assert!(promise.is_bound(start + 249 * MS) && !promise.is_bound(start + 250 * MS));
    }

    #[test]
    fn a_restart_keeps_a_promise_that_it_cannot_remember() {
        let start = Instant::now();
        let promise = Promise::new(Timing::default(), true, start);
        assert!(promise.is_bound(start + 199 * MS) && !promise.is_bound(start + 200 * MS));
    }

    #[test]
    fn slow_disks_and_failed_elections_get_more_time() {
        let now = Instant::now();
        let mut promise = Promise::new(Timing::default(), false, now);
        for (sync_ms, allowed_ms) in [(0, 100), (0, 200), (500, 1900), (0, 800), (0, 1600), (0, 1600)] {
            promise.on_voted(sync_ms * MS, now);
            assert_eq!(promise.free_at() - now, allowed_ms * MS);
        }
        promise.on_heartbeat(1, true, now);
        assert_eq!(promise.free_at() - now, 200 * MS);
    }
}
