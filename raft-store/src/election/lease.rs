//! The leader's side of the lease. It reads no clock: the time is an argument.

use std::collections::BTreeMap;

use tokio::time::Instant;

use super::Voters;
use crate::Timing;
use crate::types::Name;

/// The times here are when heartbeats were sent, so they are earlier than the start of any follower's lease.
#[derive(Debug)]
pub(crate) struct Lease {
    pub(crate) term: u64,
    timing: Timing,
    voters: Voters,
    /// Whether the leader is a quorum by itself, in which case no other member can be elected.
    alone: bool,
    elected_at: Instant,
    answered: BTreeMap<Name, Instant>,
    renewed: BTreeMap<Name, Instant>,
    quorum_answered: Option<Instant>,
    quorum_renewed: Option<Instant>,
    resigned: bool,
}

impl Lease {
    pub(crate) fn new(leader: &Name, term: u64, voters: Voters, timing: Timing, now: Instant) -> Self {
        Self {
            term,
            timing,
            alone: voters.is_quorum(|name| name == leader),
            voters,
            elected_at: now,
            answered: BTreeMap::new(),
            renewed: BTreeMap::new(),
            quorum_answered: None,
            quorum_renewed: None,
            resigned: false,
        }
    }

    /// The lease of a member that has not been elected.
    pub(crate) fn none(timing: Timing, now: Instant) -> Self {
        Self { resigned: true, ..Self::new(&Name::default(), 0, Voters::default(), timing, now) }
    }

    pub(crate) fn on_answer(&mut self, member: &Name, sent: Instant, renews_lease: bool) {
        self.answered.insert(member.clone(), sent);
        self.quorum_answered = self.voters.reached(|name| self.answered.get(name).copied());
        if renews_lease {
            self.renewed.insert(member.clone(), sent);
            self.quorum_renewed = self.voters.reached(|name| self.renewed.get(name).copied());
        }
    }

    /// Gives up the lease for the rest of the term, because the message that lets a successor
    /// campaign may arrive at any time.
    pub(crate) fn resign(&mut self) {
        self.resigned = true;
    }

    pub(crate) fn holds(&self, now: Instant) -> bool {
        // The leader's lease is a tenth shorter than the voters', in case their clocks run faster.
        let length = self.timing.election_max * 9 / 10;
        !self.resigned && (self.alone || self.quorum_renewed.is_some_and(|sent| now < sent + length))
    }

    /// Whether a quorum has answered recently. If not, the leader must stop renewing the lease.
    /// Otherwise the members that it still reaches could never help to elect another leader.
    pub(crate) fn has_quorum(&self, now: Instant) -> bool {
        let latest = self.quorum_answered.unwrap_or(self.elected_at);
        !self.resigned && (self.alone || now < latest + self.timing.quorum_timeout())
    }

    pub(crate) fn last_answer(&self, member: &Name) -> Option<Instant> {
        self.answered.get(member).copied()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const MS: Duration = Duration::from_millis(1);

    fn lease(voters: &[&[&str]], now: Instant) -> Lease {
        let voters = Voters(voters.iter().map(|set| set.iter().map(|id| Name::new(id)).collect()).collect());
        Lease::new(&Name::new("a"), 1, voters, Timing::default(), now)
    }

    #[test]
    fn the_lease_runs_from_the_oldest_heartbeat_in_the_best_quorum() {
        let start = Instant::now();
        let mut lease = lease(&[&["a", "b", "c", "d", "e"]], start);
        for (member, sent_ms, renews_lease) in
            [("a", 90, true), ("b", 50, true), ("c", 70, false), ("x", 70, true)]
        {
            lease.on_answer(&Name::new(member), start + sent_ms * MS, renews_lease);
            assert!(!lease.holds(start + 90 * MS));
        }
        lease.on_answer(&Name::new("d"), start + 10 * MS, true);
        assert!(lease.holds(start + 189 * MS) && !lease.holds(start + 190 * MS));
        assert!(lease.has_quorum(start + 1049 * MS) && !lease.has_quorum(start + 1050 * MS));
    }

    #[test]
    fn changing_voters_need_a_majority_of_both_sets() {
        let now = Instant::now();
        let mut lease = lease(&[&["a", "b", "c"], &["a", "d", "e"]], now);
        for (member, holds) in [("a", false), ("b", false), ("c", false), ("e", true)] {
            lease.on_answer(&Name::new(member), now, true);
            assert_eq!(lease.holds(now), holds);
        }
    }

    #[test]
    fn a_sole_voter_holds_the_lease_until_it_resigns() {
        let start = Instant::now();
        let mut lease = lease(&[&["a"]], start);
        assert!(lease.holds(start + 60_000 * MS));
        lease.resign();
        assert!(!lease.holds(start) && !lease.has_quorum(start));
    }
}
