//! Works out which containers have to end for one ask to fit.

use std::collections::BTreeSet;
use std::sync::Arc;

use model::records::{ApplicationId, ContainerId, NodeId, Resources};

use super::ask::PendingAsk;
use super::placement::{Locality, pick_slots};
use super::victims::{Candidates, Freed, Reason, may_take};
use super::{filters, limits};
use crate::index::{Hold, HoldKind, HoldProgress, Largest, Node, Slots, View};
use crate::queues::QueueId;
use crate::resources::{Sign, remaining};
use crate::state::ContainerAllocation;

/// Shares are sums of fractions, so one that should be zero may be off by this much.
const SHARE_ERROR: f64 = 1e-9;

/// The slots that one ask holds by preemption or is about to hold, and the victims that are chosen for the new slots.
pub(super) struct Claim<'a> {
    pub ask: PendingAsk<'a>,
    slots: Slots,
    /// The sum of `slots`.
    count: u32,
    pub victims: Vec<ContainerId>,
}

impl<'a> Claim<'a> {
    /// Starts from the slots that earlier rounds have claimed for the ask, if there are any.
    pub(super) fn new(ask: PendingAsk<'a>) -> Self {
        match ask.hold.filter(|hold| hold.kind == HoldKind::Preemption) {
            Some(hold) => Self { ask, slots: hold.slots.clone(), count: hold.count, victims: Vec::new() },
            None => Self { ask, slots: Slots::new(), count: 0, victims: Vec::new() },
        }
    }

    /// The claim that an earlier round made for an application.
    pub(super) fn existing(view: View<'a>, id: ApplicationId, label: &str) -> Option<Self> {
        let hold = view.hold_of(id, label).filter(|hold| hold.kind == HoldKind::Preemption)?;
        Some(Self::new(PendingAsk::new(view, id, &hold.key, label)))
    }

    pub(super) fn hold(&self) -> Hold {
        Hold {
            key: self.ask.key.clone(),
            kind: HoldKind::Preemption,
            size: self.ask.size().clone(),
            slots: self.slots.clone(),
            count: self.count,
            progress: HoldProgress::default(),
        }
    }

    pub(super) fn amount(&self) -> Resources {
        self.amount_of(self.count)
    }

    fn amount_of(&self, count: u32) -> Resources {
        self.ask.size().times(count.into())
    }

    fn is_node_short(&self, id: &NodeId, freed: &Freed) -> bool {
        let Some(count) = self.slots.get(id) else { return false };
        let node = self.ask.view.node(id);
        let staying = remaining(&node.used, freed.on_node(id));
        !self.ask.calculator().fits(&staying.plus(&self.amount_of(*count)), &node.spec.capacity)
    }

    /// The lowest queue whose maximum is in the way.
    fn short_queue(&self, freed: &Freed) -> Option<QueueId> {
        let own_hold = self.ask.held();
        self.ask.limits().maximum_in_the_way(&self.amount(), |id, usage| {
            remaining(&usage.taken().minus(&own_hold), freed.in_queue(id))
        })
    }

    fn is_user_short(&self, freed: &Freed) -> bool {
        let limits = self.ask.limits();
        let user = &self.ask.app.user;
        let used = remaining(&limits.usage.user(user).used, freed.of_user(self.ask.app));
        let is_gang = self.ask.count > 1;
        let before_last = used.plus(&self.amount_of(if is_gang { 0 } else { self.count.saturating_sub(1) }));
        self.ask.calculator().exceeds(&before_last, &limits.user_limit(user))
            || limits::gang_exceeds_user_maximum(&self.ask, &used)
    }

    fn is_limit_short(&self, freed: &Freed) -> bool {
        self.short_queue(freed).is_some() || self.is_user_short(freed)
    }

    /// Whether a slot would still be unusable after the containers in `freed` have ended.
    pub(super) fn is_short(&self, freed: &Freed) -> bool {
        self.is_limit_short(freed) || self.slots.keys().any(|node| self.is_node_short(node, freed))
    }

    fn helps_with_limit(&self, victim: ContainerId, freed: &Freed) -> bool {
        let PendingAsk { view, app, .. } = self.ask;
        let victim = view.app(victim.application());
        self.short_queue(freed).is_some_and(|queue| view.is_below(victim.leaf, queue))
            || (victim.leaf == app.leaf && victim.user == app.user && self.is_user_short(freed))
    }

    /// Whether the claim needs a container to end, in addition to those in `freed`.
    pub(super) fn needs(&self, victim: ContainerId, freed: &Freed) -> bool {
        let allocation = self.ask.view.state().allocation(victim);
        allocation.is_some_and(|allocation| self.is_node_short(&allocation.container.node, freed))
            || self.helps_with_limit(victim, freed)
    }

    /// Adds slots while the ask has a right to them and the budget lasts. A gang gets all its slots or none.
    /// `claimed` is what other asks in the leaf have claimed. Returns whether any slot was added.
    pub(super) fn extend(
        &mut self,
        candidates: &Candidates,
        freed: &mut Freed,
        claimed: &Resources,
        budget: &mut f64,
    ) -> bool {
        let ask = self.ask;
        let count_before = self.count;
        let usage = &ask.partition.queues[&ask.app.leaf];
        let is_entitled = |amount: Resources| {
            let after = usage.used.plus(claimed).plus(&amount);
            candidates.reason == Reason::Rank || !ask.calculator().exceeds(&after, &usage.share.guaranteed)
        };
        let mut untried = &candidates.all[..];
        let mut failed_nodes = BTreeSet::new();
        let mut spent = 0.0;
        while self.count < ask.request.anywhere.count
            && is_entitled(self.amount_of(ask.count.max(self.count + 1)))
            && (self.count < ask.count || self.count == count_before || spent < *budget - SHARE_ERROR)
        {
            while let [first, rest @ ..] = untried
                && (failed_nodes.contains(&first.container.node)
                    || !may_take(first, &ask, candidates.reason, freed)
                    || !self.may_use(ask.view.node(&first.container.node)))
            {
                untried = rest;
            }
            // A slot needs no victims on its node if only a limit is in the way, or if a gang lacks only part of its
            // room.
            let with_room = self.node_with_room();
            let Some(node) = with_room.as_ref().or(untried.first().map(|first| &first.container.node)) else {
                break;
            };
            let first_victim = self.victims.len();
            self.count_slot(node, Sign::Plus);
            let is_node_cleared = self.clear_node(node, candidates, freed);
            if is_node_cleared && self.clear_limits(candidates, freed) {
                let victims =
                    self.victims[first_victim..].iter().filter_map(|id| ask.view.state().allocation(*id));
                spent += victims.map(|victim| ask.calculator().share(&victim.container.size)).sum::<f64>();
                continue;
            }
            self.count_slot(node, Sign::Minus);
            self.drop_victims_from(first_victim, freed);
            if is_node_cleared || with_room.is_some() {
                break;
            }
            failed_nodes.insert(node.clone());
        }
        // A better rank entitles an ask to preempt, but not to take free room ahead of the asks of other queues.
        let takes_only_free_room = candidates.reason == Reason::Rank && self.victims.is_empty();
        if self.count == count_before || self.count < ask.count || takes_only_free_room {
            self.drop_victims_from(0, freed);
            return false;
        }
        *budget -= spent + SHARE_ERROR;
        true
    }

    fn may_use(&self, node: &Node) -> bool {
        let is_claimed_by_other = node.preempted().is_some() && !self.slots.contains_key(&node.id);
        node.is_accepting && !is_claimed_by_other && filters::allowed(&self.ask, node, &self.slots) > 0
    }

    fn node_with_room(&self) -> Option<NodeId> {
        let size = self.ask.size();
        let calculator = self.ask.calculator();
        let room_for = |node: &Node| {
            let planned = self.slots.get(&node.id).copied().unwrap_or(0);
            if self.may_use(node) { calculator.slots(size, &node.free()).saturating_sub(planned) } else { 0 }
        };
        let may_suit = |largest: &Largest| calculator.fits(size, &largest.available);
        let one_container = PendingAsk { count: 1, ..self.ask };
        pick_slots(&one_container, Locality::Anywhere, &may_suit, &room_for)?.into_keys().next()
    }

    fn count_slot(&mut self, node: &NodeId, sign: Sign) {
        let count = self.slots.entry(node.clone()).or_default();
        sign.count(count);
        if *count == 0 {
            self.slots.remove(node);
        }
        sign.count(&mut self.count);
    }

    fn add_victim(&mut self, id: ContainerId, freed: &mut Freed) {
        freed.count(self.ask.view, id, Sign::Plus);
        self.victims.push(id);
    }

    fn drop_victims_from(&mut self, first: usize, freed: &mut Freed) {
        for id in self.victims.drain(first..) {
            freed.count(self.ask.view, id, Sign::Minus);
        }
    }

    /// Adds victims on a node until the claim's slots there fit. Returns whether they do.
    fn clear_node(&mut self, node: &NodeId, candidates: &Candidates, freed: &mut Freed) -> bool {
        let first_victim = self.victims.len();
        for allocation in candidates.by_node.get(node).into_iter().flatten() {
            if self.is_node_short(node, freed) && may_take(allocation, &self.ask, candidates.reason, freed) {
                self.add_victim(allocation.container.id, freed);
            }
        }
        if self.is_node_short(node, freed) {
            return false;
        }
        // A large victim that was added late may have made earlier ones needless.
        for id in self.victims.split_off(first_victim).into_iter().rev() {
            freed.count(self.ask.view, id, Sign::Minus);
            if self.is_node_short(node, freed) {
                self.add_victim(id, freed);
            }
        }
        true
    }

    /// Adds victims until the claim is within its user's limit and every queue's maximum. Returns whether it is.
    fn clear_limits(&mut self, candidates: &Candidates, freed: &mut Freed) -> bool {
        let mut untried = candidates.all.iter();
        while self.is_limit_short(freed) {
            let helps = |allocation: &&Arc<ContainerAllocation>| {
                may_take(allocation, &self.ask, candidates.reason, freed)
                    && self.helps_with_limit(allocation.container.id, freed)
            };
            let Some(allocation) = untried.find(helps) else { return false };
            self.add_victim(allocation.container.id, freed);
        }
        true
    }
}
