//! Decides which containers to take back for asks that have a better right to the room.
//!
//! A container is preempted only as part of a [`Claim`]: a plan after which one waiting ask fits on named nodes and
//! within every limit. The room is held for that ask from then on. A claim on other queues stays within its own queue's
//! guarantee, so its containers can never be the victims of another such claim. That is why preemption comes to an end.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use model::records::{ApplicationId, ContainerId, Resources};

use super::ask::PendingAsk;
use super::claim::Claim;
use super::ordering::rank_application;
use super::victims::{Candidates, Freed, Reason, may_still_take};
use super::{filters, placement};
use crate::index::{HoldKind, IndexChange, Preemption, Score, View};
use crate::queues::QueueId;
use crate::resources::{Sign, remaining, sum};
use crate::state::Label;

pub(crate) fn is_enabled(view: View) -> bool {
    let settings = &view.settings().preemption;
    settings.enabled && !settings.observe_only
}

/// The partitions in which rounds run. Reservations are enforced even if preemption is switched off.
pub(crate) fn contested_partitions(view: View) -> Vec<Label> {
    let has_reservations = |label: &str| label.is_empty() && !view.state().calendar.is_empty();
    let asked = view.partitions().values().filter(|partition| !partition.asking.is_empty());
    let contested = asked.filter(|partition| is_enabled(view) || has_reservations(&partition.label));
    contested.map(|partition| partition.label.clone()).collect()
}

/// The state of one round in one partition. The caller records each answer before it asks for the next.
pub(crate) struct Round<'a> {
    label: &'a Label,
    freed: Freed,
    /// For each leaf, the room that is held for its asks that preempt.
    claimed: BTreeMap<QueueId, Resources>,
}

/// One part of a round: applications that claim room for the same reason, from the same candidates and budget.
pub(crate) struct Stage {
    claimants: VecDeque<ApplicationId>,
    candidates: Candidates,
    /// A share of the partition. The claim that exceeds it is the last, so even a budget of less than one container
    /// makes progress.
    budget: f64,
    /// The kinds of ask that have failed in this stage: by leaf, user, priority, size and count.
    failed: BTreeSet<(QueueId, Arc<str>, i32, Resources, u32)>,
}

impl<'a> Round<'a> {
    /// Also returns each application that has a claim from an earlier round, with its victims.
    pub(crate) fn start(view: View, label: &'a Label) -> (Self, BTreeMap<ApplicationId, Vec<ContainerId>>) {
        let mut round = Self { label, freed: Freed::default(), claimed: BTreeMap::new() };
        let mut claims: BTreeMap<ApplicationId, Vec<ContainerId>> = BTreeMap::new();
        for id in &view.partition(label).asking {
            if view.hold_of(*id, label).is_some_and(|hold| hold.kind == HoldKind::Preemption) {
                claims.insert(*id, Vec::new());
            }
        }
        for (victim, claimant) in view.victims_in(label) {
            claims.entry(claimant).or_default().push(victim);
            round.freed.count(view, victim, Sign::Plus);
        }
        (round, claims)
    }

    /// Checks a claim of an earlier round. Spares the victims that it no longer needs, and drops it if it cannot succeed.
    pub(crate) fn review(
        &mut self,
        view: View,
        id: ApplicationId,
        victims: Vec<ContainerId>,
    ) -> Vec<IndexChange<'a>> {
        let valid = Claim::existing(view, id, self.label).filter(|claim| {
            !claim.is_short(&self.freed) && victims.iter().all(|victim| may_still_take(*victim, &claim.ask))
        });
        let mut changes = Vec::new();
        for victim in victims {
            self.freed.count(view, victim, Sign::Minus);
            if valid.as_ref().is_some_and(|claim| claim.needs(victim, &self.freed)) {
                self.freed.count(view, victim, Sign::Plus);
            } else {
                changes.push(IndexChange::PreemptionCancelled(victim));
            }
        }
        if let Some(claim) = &valid {
            *self.claimed.entry(claim.ask.app.leaf).or_default() += &claim.amount();
            changes.push(IndexChange::WokenIn(id, self.label));
        } else {
            changes.push(IndexChange::HoldDropped(id, self.label));
        }
        changes
    }

    /// The applications that have unmet asks, by leaf and then by rank.
    pub(crate) fn claimants_by_leaf(&self, view: View) -> BTreeMap<QueueId, Vec<ApplicationId>> {
        let asking = view.partition(self.label).asking.iter();
        let ranks: BTreeSet<_> = asking.map(|id| rank_application(view, *id)).collect();
        let mut leaves: BTreeMap<QueueId, Vec<ApplicationId>> = BTreeMap::new();
        for rank in ranks {
            leaves.entry(view.app(rank.id).leaf).or_default().push(rank.id);
        }
        leaves
    }

    /// A reservation is due at a set time, so it takes all that it is owed in one round.
    pub(crate) fn for_reservations(&self, view: View) -> Option<Stage> {
        if view.state().calendar.is_empty() {
            return None;
        }
        let partition = view.partition(self.label);
        let mut claimants = VecDeque::new();
        for (leaf, applications) in self.claimants_by_leaf(view) {
            let usage = &partition.queues[&leaf];
            if view.tree()[leaf].reservation().is_some()
                && partition.calculator.exceeds(&usage.share.guaranteed, &usage.used)
            {
                claimants.extend(applications);
            }
        }
        if claimants.is_empty() {
            return None;
        }
        let candidates = Candidates::new(view, self.label, Reason::Reservation, QueueId::ROOT);
        Some(Stage::new(claimants, candidates, f64::INFINITY))
    }

    /// Leaves that are under their guarantees take room from other leaves. The least served leaf goes first.
    pub(crate) fn across_queues(&self, view: View) -> Option<Stage> {
        let partition = view.partition(self.label);
        let calculator = &partition.calculator;
        let mut owed = 0.0;
        let mut underserved = Vec::new();
        for (leaf, applications) in self.claimants_by_leaf(view) {
            let usage = &partition.queues[&leaf];
            let claimed = self.claimed.get(&leaf).cloned().unwrap_or_default();
            let pending = sum(applications.iter().map(|id| view.pending(*id, self.label)));
            let unused =
                calculator.share(&usage.share.guaranteed) - calculator.share(&usage.used.plus(&claimed));
            let due = unused.min(calculator.share(&remaining(&pending, &claimed)));
            if due > 0.0 {
                owed += due;
                let utilization = calculator.utilization(&usage.used, &usage.share.guaranteed);
                underserved.push((Score::from(utilization), applications));
            }
        }
        if underserved.is_empty() {
            return None;
        }
        underserved.sort();
        let settings = &view.settings().preemption;
        let budget = owed.min(settings.round_fraction) * settings.natural_termination_factor;
        let claimants = underserved.into_iter().flat_map(|(_, applications)| applications).collect();
        let candidates = Candidates::new(view, self.label, Reason::Guarantee, QueueId::ROOT);
        Some(Stage::new(claimants, candidates, budget))
    }

    /// The applications of one leaf take room from one another.
    pub(crate) fn within_queue(
        &self,
        view: View,
        leaf: QueueId,
        claimants: Vec<ApplicationId>,
    ) -> Option<Stage> {
        let settings = view.settings().preemption.within_queues.as_ref()?;
        let partition = view.partition(self.label);
        let usage = &partition.queues[&leaf];
        if view.tree()[leaf].intra_queue_preemption_disabled
            || partition.calculator.utilization(&usage.used, &usage.share.guaranteed)
                < settings.minimum_threshold
        {
            return None;
        }
        let budget = partition.calculator.share(&usage.share.guaranteed) * settings.max_allowable_limit;
        Some(Stage::new(claimants.into(), Candidates::new(view, self.label, Reason::Rank, leaf), budget))
    }

    /// Goes through the stage's remaining claimants, and returns the first claim that succeeds.
    pub(crate) fn next_claim(&mut self, view: View, stage: &mut Stage) -> Option<Preemption> {
        while let Some(id) = stage.claimants.pop_front() {
            let Some(ask) = first_ask(view, id, self.label) else { continue };
            // Asks of one kind fail alike, unless one of them rules out some nodes.
            let takes_any_node = !filters::has_own_rules(&ask);
            let kind =
                (ask.app.leaf, ask.app.user.clone(), ask.record.priority, ask.size().clone(), ask.count);
            if takes_any_node && stage.failed.contains(&kind) {
                continue;
            }
            let mut claim = Claim::new(ask);
            let before = claim.amount();
            let claimed = self.claimed.entry(ask.app.leaf).or_default();
            if !claim.extend(&stage.candidates, &mut self.freed, &claimed.minus(&before), &mut stage.budget) {
                if takes_any_node && before.is_zero() {
                    stage.failed.insert(kind);
                }
                continue;
            }
            *claimed += &claim.amount().minus(&before);
            if stage.budget <= 0.0 {
                stage.claimants.clear();
            }
            return Some(Preemption { claimant: id, hold: claim.hold(), victims: claim.victims });
        }
        None
    }
}

impl Stage {
    fn new(claimants: VecDeque<ApplicationId>, candidates: Candidates, budget: f64) -> Self {
        Self { claimants, candidates, budget, failed: BTreeSet::new() }
    }
}

/// The application's first ask that could ever fit, unless that ask still waits for locality.
fn first_ask<'a>(view: View<'a>, id: ApplicationId, label: &str) -> Option<PendingAsk<'a>> {
    for (key, since) in view.app(id).demands.get(label)?.first_requests() {
        let ask = PendingAsk::new(view, id, key, label);
        if placement::lasting_limit(&ask).is_none() {
            return (!placement::is_waiting_for_locality(&ask, *since)).then_some(ask);
        }
    }
    None
}

/// Returns the diagnostics for a victim whose grace period is over, or `None` if its claimant no longer needs it to
/// end.
pub(crate) fn kill_reason(
    view: View,
    victim: ContainerId,
    claimant: ApplicationId,
    label: &str,
) -> Option<String> {
    let claim =
        Claim::existing(view, claimant, label).filter(|claim| claim.needs(victim, &Freed::default()))?;
    let PendingAsk { app, record, .. } = claim.ask;
    let reason = if app.leaf == view.app(victim.application()).leaf {
        "comes first in the same queue"
    } else if view.tree()[app.leaf].reservation().is_some() {
        "has reserved the room"
    } else {
        "is within its queue's guarantee"
    };
    Some(format!(
        "Container preempted by scheduler: {claimant} of user {} in queue {} needs {} and {reason}",
        app.user,
        record.leaf.path,
        claim.ask.need()
    ))
}
