//! A voter's side of the lease. It reads no clock: the time is an argument.

use std::time::Duration;

use tokio::time::Instant;

use crate::Timing;

#[derive(Debug)]
pub(crate) struct FollowerLease {
    timing: Timing,
    /// The latest term that this member has voted in or heard a leader of.
    term: u64,
    /// Until this time the member votes for nobody, not even itself.
    expires: Instant,
    /// Until this time the member lets the current election finish before it supports another.
    /// Safety does not depend on this wait.
    election_until: Instant,
    /// The votes that this member has cast since it last heard from a leader.
    failed_elections: u32,
    heard_from_leader: bool,
    /// When this member last granted a pre-vote to a rival that should campaign first.
    pub(crate) supported_rival_at: Option<Instant>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum HeartbeatOutcome {
    Outdated,
    Accepted,
    /// The heartbeat is the first since this member started, or since its lease expired.
    Reconnected,
}

impl FollowerLease {
    /// A member that ran before may have granted a lease just before it stopped, so it starts with
    /// a full lease.
    pub(crate) fn new(timing: Timing, may_have_granted: bool, now: Instant) -> Self {
        Self {
            timing,
            term: 0,
            expires: if may_have_granted { now + timing.election_max } else { now },
            election_until: now,
            failed_elections: 0,
            heard_from_leader: false,
            supported_rival_at: None,
        }
    }

    pub(crate) fn learn_term(&mut self, term: u64) {
        self.term = self.term.max(term);
    }

    pub(crate) fn on_heartbeat(&mut self, term: u64, renews_lease: bool, now: Instant) -> HeartbeatOutcome {
        if term < self.term {
            return HeartbeatOutcome::Outdated;
        }
        self.term = term;
        if !renews_lease {
            return HeartbeatOutcome::Accepted;
        }
        let in_touch = self.heard_from_leader && self.is_active(now);
        self.expires = now + self.timing.election_max;
        self.election_until = now;
        self.failed_elections = 0;
        self.heard_from_leader = true;
        if in_touch { HeartbeatOutcome::Accepted } else { HeartbeatOutcome::Reconnected }
    }

    /// Records a vote that took `sync` to store, and sets the election timeout. The election needs
    /// more syncs, so the timeout grows with a slow disk. It also grows with each failed election.
    pub(crate) fn on_voted(&mut self, sync: Duration, now: Instant) {
        self.election_until = now + self.timing.election_min * (1 << self.failed_elections.min(4)) + sync * 3;
        self.failed_elections = self.failed_elections.saturating_add(1);
    }

    /// Delays other campaigns, so that the successor has time to store its own vote.
    pub(crate) fn on_hand_over(&mut self, now: Instant) {
        self.election_until = now + self.timing.quorum_timeout();
    }

    pub(crate) fn is_active(&self, now: Instant) -> bool {
        now < self.expires
    }

    /// The time from which this member supports a new election.
    pub(crate) fn free_at(&self) -> Instant {
        self.expires.max(self.election_until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    #[test]
    fn only_a_renewing_heartbeat_of_the_latest_term_renews_the_lease() {
        let start = Instant::now();
        let mut follower_lease = FollowerLease::new(Timing::default(), false, start);
        follower_lease.learn_term(3);
        assert_eq!(follower_lease.on_heartbeat(2, true, start), HeartbeatOutcome::Outdated);
        assert_eq!(follower_lease.on_heartbeat(3, false, start), HeartbeatOutcome::Accepted);
        assert!(!follower_lease.is_active(start));
        assert_eq!(follower_lease.on_heartbeat(3, true, start), HeartbeatOutcome::Reconnected);
        assert_eq!(follower_lease.on_heartbeat(3, true, start + 50 * MS), HeartbeatOutcome::Accepted);
        assert!(follower_lease.is_active(start + 249 * MS) && !follower_lease.is_active(start + 250 * MS));
    }

    #[test]
    fn a_restarted_member_assumes_that_it_granted_a_lease() {
        let start = Instant::now();
        let follower_lease = FollowerLease::new(Timing::default(), true, start);
        assert!(follower_lease.is_active(start + 199 * MS) && !follower_lease.is_active(start + 200 * MS));
    }

    #[test]
    fn slow_disks_and_failed_elections_get_more_time() {
        let now = Instant::now();
        let mut follower_lease = FollowerLease::new(Timing::default(), false, now);
        for (sync_ms, allowed_ms) in [(0, 100), (0, 200), (500, 1900), (0, 800), (0, 1600), (0, 1600)] {
            follower_lease.on_voted(sync_ms * MS, now);
            assert_eq!(follower_lease.free_at() - now, allowed_ms * MS);
        }
        follower_lease.on_heartbeat(1, true, now);
        assert_eq!(follower_lease.free_at() - now, 200 * MS);
    }
}
