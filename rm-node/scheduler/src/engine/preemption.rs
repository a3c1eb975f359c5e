//! Runs the rounds of preemption, and kills the victims whose grace period is over.

use std::mem;

use model::records::{ContainerId, ExitStatus};

use super::Scheduler;
use crate::index::{Alarm, IndexChange};
use crate::policy::preemption::{self, Round, Stage};
use crate::state::Label;

impl Scheduler {
    pub(super) fn preempt_if_due(&mut self) {
        let is_due = mem::take(&mut self.is_preemption_due);
        for label in preemption::contested_partitions(self.view()) {
            let view = self.view();
            let next_round = view.now().elapsed.saturating_add(view.settings().preemption.interval);
            self.index.note(IndexChange::AlarmSet(Alarm::PreemptionRound, next_round));
            if is_due {
                self.run_round(&label);
            }
        }
    }

    fn run_round(&mut self, label: &Label) {
        let (mut round, earlier_claims) = Round::start(self.view(), label);
        for (id, victims) in earlier_claims {
            for change in round.review(self.view(), id, victims) {
                self.index.note(change);
            }
        }
        if let Some(stage) = round.for_reservations(self.view()) {
            self.run_stage(&mut round, stage, label);
        }
        if !preemption::is_enabled(self.view()) {
            return;
        }
        if let Some(stage) = round.across_queues(self.view()) {
            self.run_stage(&mut round, stage, label);
        }
        if self.view().settings().preemption.within_queues.is_none() {
            return;
        }
        for (leaf, claimants) in round.claimants_by_leaf(self.view()) {
            if let Some(stage) = round.within_queue(self.view(), leaf, claimants) {
                self.run_stage(&mut round, stage, label);
            }
        }
    }

    fn run_stage(&mut self, round: &mut Round, mut stage: Stage, label: &Label) {
        while let Some(preemption) = round.next_claim(self.view(), &mut stage) {
            self.index.note(IndexChange::PreemptionStarted(label, preemption));
        }
    }

    pub(super) fn end_grace(&mut self, victim: ContainerId) {
        let view = self.view();
        let Some(claimant) = view.claimant_of(victim) else { return };
        let Some(allocation) = view.state().allocation(victim) else { return };
        let label = view.node(&allocation.container.node).partition.clone();
        if let Some(why) = preemption::kill_reason(view, victim, claimant, &label) {
            self.kill(victim, ExitStatus::PREEMPTED, &why);
            self.index.note(IndexChange::WokenIn(claimant, &label));
        } else {
            self.index.note(IndexChange::PreemptionCancelled(victim));
        }
    }
}
