//! Taking containers back for asks that have the better right to the room.
//!
//! A container is given notice only as part of a [`Claim`]: a plan after which one waiting ask fits on a
//! named node and within every limit. The room is held for that ask from then on. Across queues a claim
//! stays within its queue's guarantee, and so can never be the victim of another. That is why it settles.

mod claim;
mod victims;

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use model::records::{ApplicationId, ContainerId, ExitStatus, Resources};

use self::claim::{Claim, Relief};
use self::victims::{Ground, Victims};
use super::Scheduler;
use super::placement::Want;
use crate::Label;
use crate::index::{Alarm, Hold, HoldKind, Score};
use crate::queues::QueueId;
use crate::resources::{Sign, left};

/// One round in one partition.
struct Round {
    label: Label,
    relief: Relief,
    /// For each leaf, the room that is held for its asks that preempt.
    claimed: BTreeMap<QueueId, Resources>,
}

impl Scheduler {
    pub(super) fn preempt_if_due(&mut self) {
        let settings = &self.tree.settings().preemption;
        let (is_on, interval) = (settings.enabled && !settings.observe_only, settings.interval);
        let is_due = mem::take(&mut self.agenda.is_preemption_due);
        // A reservation is a promise, so it is kept whatever the switch says.
        let is_booked = |label: &str| label.is_empty() && !self.ledger.calendar.is_empty();
        let contested = self
            .partitions
            .values()
            .filter(|partition| (is_on || is_booked(&partition.label)) && !partition.wanting.is_empty());
        for label in contested.map(|partition| partition.label.clone()).collect::<Vec<_>>() {
            self.alarms.set_by(Alarm::PreemptionRound, self.now.elapsed.saturating_add(interval));
            if is_due {
                let mut round = self.open_round(label);
                self.preempt_for_reservations(&mut round);
                if is_on {
                    self.preempt_across_queues(&mut round);
                    self.preempt_within_queues(&mut round);
                }
            }
        }
    }

    /// Goes over the claims of earlier rounds, and drops those that no longer hold.
    fn open_round(&mut self, label: Label) -> Round {
        let mut round = Round { label: label.clone(), relief: Relief::default(), claimed: BTreeMap::new() };
        let mut claims: BTreeMap<ApplicationId, Vec<ContainerId>> = BTreeMap::new();
        for id in self.partitions[&label].wanting.iter().filter(|id| self.claim_of(**id, &label).is_some()) {
            claims.insert(*id, Vec::new());
        }
        for (victim, claimant) in self.doomed.iter().filter(|(victim, _)| self.is_in(**victim, &label)) {
            claims.entry(*claimant).or_default().push(*victim);
            round.relief.book(self, *victim, Sign::Plus);
        }
        for (id, victims) in claims {
            let holds = self.claim_of(id, &label).is_some_and(|claim| {
                let is_takeable = |victim: &ContainerId| self.is_still_takeable(*victim, &claim.want);
                !claim.is_short(&round.relief) && victims.iter().all(is_takeable)
            });
            for victim in victims {
                round.relief.book(self, victim, Sign::Minus);
                if holds
                    && self.claim_of(id, &label).is_some_and(|claim| claim.is_eased_by(victim, &round.relief))
                {
                    round.relief.book(self, victim, Sign::Plus);
                } else {
                    self.reprieve(victim);
                }
            }
            match self.hold_of(id, &label).filter(|_| holds) {
                Some(hold) => *round.claimed.entry(self.apps[&id].leaf).or_default() += &hold.amount(),
                None => self.set_hold(id, &label, None),
            }
            self.wake_in(id, &label);
        }
        round
    }

    /// A reservation is due at a set time, so it takes all that it is owed in one round.
    fn preempt_for_reservations(&mut self, round: &mut Round) {
        if self.ledger.calendar.is_empty() {
            return;
        }
        let partition = &self.partitions[&round.label];
        let mut leaves = self.claimants_by_leaf(&round.label);
        leaves.retain(|leaf, _| {
            let account = &partition.accounts[leaf];
            self.tree[*leaf].reservation().is_some()
                && partition.measure.exceeds(&account.share.guaranteed, &account.used)
        });
        if !leaves.is_empty() {
            let victims = self.victims(&round.label, Ground::Reservation, QueueId::ROOT);
            self.press_claims(round, leaves.into_values().flatten(), &victims, f64::INFINITY);
        }
    }

    fn preempt_across_queues(&mut self, round: &mut Round) {
        let partition = &self.partitions[&round.label];
        let (measure, settings) = (&partition.measure, &self.tree.settings().preemption);
        let mut owed = 0.0;
        let mut needy = Vec::new();
        for (leaf, claimants) in self.claimants_by_leaf(&round.label) {
            let account = &partition.accounts[&leaf];
            let claimed = round.claimed.get(&leaf).cloned().unwrap_or_default();
            let pending =
                claimants.iter().fold(Resources::ZERO, |sum, id| sum.plus(&self.pending(*id, &round.label)));
            let unused =
                measure.share(&account.share.guaranteed) - measure.share(&account.used.plus(&claimed));
            let due = unused.min(measure.share(&left(&pending, &claimed)));
            if due > 0.0 {
                owed += due;
                needy.push((
                    Score::from(measure.utilization(&account.used, &account.share.guaranteed)),
                    claimants,
                ));
            }
        }
        if needy.is_empty() {
            return;
        }
        needy.sort();
        let budget = owed.min(settings.round_fraction) * settings.natural_termination_factor;
        let victims = self.victims(&round.label, Ground::Guarantee, QueueId::ROOT);
        self.press_claims(round, needy.into_iter().flat_map(|(_, claimants)| claimants), &victims, budget);
    }

    fn preempt_within_queues(&mut self, round: &mut Round) {
        let Some(settings) = self.tree.settings().preemption.within_queues.clone() else { return };
        for (leaf, claimants) in self.claimants_by_leaf(&round.label) {
            let allowance = self.allowance(leaf, &round.label);
            let (account, measure) = (allowance.account, &allowance.partition.measure);
            if allowance.queue.intra_queue_preemption_disabled
                || measure.utilization(&account.used, &account.share.guaranteed) < settings.minimum_threshold
            {
                continue;
            }
            let budget = measure.share(&account.share.guaranteed) * settings.max_allowable_limit;
            let victims = self.victims(&round.label, Ground::Rank, leaf);
            self.press_claims(round, claimants.into_iter(), &victims, budget);
        }
    }

    /// The applications with unmet asks, each leaf's in their order.
    fn claimants_by_leaf(&self, label: &str) -> BTreeMap<QueueId, Vec<ApplicationId>> {
        let mut leaves: BTreeMap<QueueId, Vec<ApplicationId>> = BTreeMap::new();
        for rank in self.partitions[label].wanting.iter().map(|id| self.rank(*id)).collect::<BTreeSet<_>>() {
            leaves.entry(self.apps[&rank.id].leaf).or_default().push(rank.id);
        }
        leaves
    }

    /// `budget` is a share of the partition. The claim that passes it is the last, so even a round that is
    /// smaller than one container makes progress.
    fn press_claims(
        &mut self,
        round: &mut Round,
        claimants: impl Iterator<Item = ApplicationId>,
        victims: &Victims,
        mut budget: f64,
    ) {
        let mut hopeless = BTreeSet::new();
        for id in claimants {
            let Some(want) = self.first_want(id, &round.label) else { continue };
            let is_plain = !want.is_strict() && want.record.blacklist.is_empty();
            let kind =
                (want.app.leaf, want.app.user.clone(), want.record.priority, want.size().clone(), want.count);
            if is_plain && hopeless.contains(&kind) {
                continue;
            }
            let claimed = round.claimed.entry(want.app.leaf).or_default();
            let mut claim = Claim::new(self, want);
            let before = claim.hold().amount();
            if !claim.press(victims, &mut round.relief, &claimed.minus(&before), &mut budget) {
                hopeless.extend((is_plain && before.is_zero()).then_some(kind));
                continue;
            }
            let (hold, taken) = (claim.hold(), claim.taken);
            *claimed += &hold.amount().minus(&before);
            self.give_notice(id, &round.label, hold, taken);
            if budget <= 0.0 {
                return;
            }
        }
    }

    /// The request that an application is stopped at, once it has done waiting for locality.
    fn first_want(&self, id: ApplicationId, label: &str) -> Option<Want<'_>> {
        let requests = self.apps[&id].demands.get(label)?.first_requests();
        let mut wants = requests.map(|(key, since)| (self.want(id, key, label), *since));
        let (want, since) = wants.find(|(want, _)| self.lasting_limit(want).is_none())?;
        self.reach(&want, since).1.is_none().then_some(want)
    }

    fn claim_of(&self, id: ApplicationId, label: &str) -> Option<Claim<'_>> {
        let hold = self.hold_of(id, label).filter(|hold| hold.kind == HoldKind::Preemption)?;
        Some(Claim::new(self, self.want(id, &hold.key, label)))
    }

    fn is_in(&self, container: ContainerId, label: &str) -> bool {
        self.ledger
            .lease(container)
            .is_some_and(|lease| *self.nodes[&lease.container.node].partition == *label)
    }

    fn give_notice(&mut self, claimant: ApplicationId, label: &Label, hold: Hold, victims: Vec<ContainerId>) {
        if self.hold_of(claimant, label).is_some_and(|old| old.key != hold.key) {
            self.set_hold(claimant, label, None);
        }
        self.set_hold(claimant, label, Some(hold));
        self.wake_in(claimant, label);
        for victim in victims {
            self.doomed.insert(victim, claimant);
            self.alarm_in(self.tree.settings().preemption.grace, Alarm::Grace(victim));
            self.announce(victim, Sign::Plus);
        }
    }

    fn announce(&mut self, victim: ContainerId, sign: Sign) {
        if let Some(app) = self.apps.get_mut(&victim.application()) {
            sign.list(&mut app.doomed, victim);
            self.news.insert(self.record_of(victim.application()).attempt);
        }
    }

    /// Takes back a container's notice, if it has one.
    pub(super) fn reprieve(&mut self, victim: ContainerId) {
        if self.doomed.remove(&victim).is_some() {
            self.alarms.cancel(Alarm::Grace(victim));
            self.announce(victim, Sign::Minus);
        }
    }

    pub(super) fn victims_of(
        &self,
        claimant: ApplicationId,
        label: &str,
    ) -> impl Iterator<Item = ContainerId> {
        let theirs =
            self.doomed.iter().filter(move |(victim, id)| **id == claimant && self.is_in(**victim, label));
        theirs.map(|(victim, _)| *victim)
    }

    pub(super) fn reprieve_victims_of(&mut self, claimant: ApplicationId, label: &str) {
        for victim in self.victims_of(claimant, label).collect::<Vec<_>>() {
            self.reprieve(victim);
        }
    }

    /// Kills a container whose grace period is over, if the ask that it was to make room for still needs that.
    pub(super) fn end_grace(&mut self, victim: ContainerId) {
        let Some((&claimant, lease)) = self.doomed.get(&victim).zip(self.ledger.lease(victim)) else {
            return;
        };
        let label = self.nodes[&lease.container.node].partition.clone();
        let Some(claim) =
            self.claim_of(claimant, &label).filter(|claim| claim.is_eased_by(victim, &Relief::default()))
        else {
            return self.reprieve(victim);
        };
        let Want { app, record, .. } = claim.want;
        let ground = if app.leaf == self.apps[&victim.application()].leaf {
            "comes first in the same queue"
        } else if self.tree[app.leaf].reservation().is_some() {
            "has reserved the room"
        } else {
            "is within its queue's guarantee"
        };
        let why = format!(
            "Container preempted by scheduler: {claimant} of user {} in queue {} needs {} and {ground}",
            app.user,
            record.leaf.path,
            claim.want.need()
        );
        self.kill(victim, ExitStatus::PREEMPTED, &why);
        self.wake_in(claimant, &label);
    }
}
