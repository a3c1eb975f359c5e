//! The leader's side of the lease. Pure: the time is an argument.

use std::collections::BTreeMap;

use tokio::time::Instant;

use super::Voters;
use crate::Timing;
use crate::types::Name;

/// Times are those at which heartbeats were sent, which is before any promise began.
#[derive(Debug)]
pub(crate) struct Lease {
    pub(crate) term: u64,
    timing: Timing,
    voters: Voters,
    /// The leader is a quorum by itself, so nobody else can ever be elected.
    alone: bool,
    elected_at: Instant,
    answered: BTreeMap<Name, Instant>,
    promised: BTreeMap<Name, Instant>,
    quorum_answered: Option<Instant>,
    quorum_promised: Option<Instant>,
    resigned: bool,
}

impl Lease {
    pub(super) fn new(leader: &Name, term: u64, voters: Voters, timing: Timing, now: Instant) -> Self {
        Self {
            term,
            timing,
            alone: voters.is_quorum(|name| name == leader),
            voters,
            elected_at: now,
            answered: BTreeMap::new(),
            promised: BTreeMap::new(),
            quorum_answered: None,
            quorum_promised: None,
            resigned: false,
        }
    }

    /// The lease of a member that has not been elected.
    pub(crate) fn none(timing: Timing, now: Instant) -> Self {
        Self { resigned: true, ..Self::new(&Name::default(), 0, Voters::default(), timing, now) }
    }

    pub(super) fn on_answer(&mut self, member: &Name, sent: Instant, binding: bool) {
        self.answered.insert(member.clone(), sent);
        self.quorum_answered = self.voters.reached(|name| self.answered.get(name).copied());
        if binding {
            self.promised.insert(member.clone(), sent);
            self.quorum_promised = self.voters.reached(|name| self.promised.get(name).copied());
        }
    }

    /// Final for the term, because the message that lets a successor stand may arrive at any time.
    pub(crate) fn resign(&mut self) {
        self.resigned = true;
    }

    pub(crate) fn holds(&self, now: Instant) -> bool {
        // A tenth is given up, in case the voters' clocks run faster.
        let length = self.timing.election_max * 9 / 10;
        !self.resigned && (self.alone || self.quorum_promised.is_some_and(|sent| now < sent + length))
    }

    /// Whether a quorum has answered lately. If not, the leader must stop asking for promises, or the
    /// members that it still reaches could never help to elect another.
    pub(super) fn has_quorum(&self, now: Instant) -> bool {
        let latest = self.quorum_answered.unwrap_or(self.elected_at);
        !self.resigned && (self.alone || now < latest + self.timing.patience())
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
    fn the_lease_runs_from_the_oldest_promise_in_the_best_quorum() {
        let start = Instant::now();
        let mut lease = lease(&[&["a", "b", "c", "d", "e"]], start);
        for (member, sent_ms, binding) in
            [("a", 90, true), ("b", 50, true), ("c", 70, false), ("x", 70, true)]
        {
            lease.on_answer(&Name::new(member), start + sent_ms * MS, binding);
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
