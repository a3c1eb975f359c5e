//! The room that is kept back: holds for asks, room for pending updates, and containers being preempted.
//!
//! A hold keeps room on particular nodes for one request, as that room becomes free. YARN calls it a reserved
//! container.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::Duration;

use model::records::{ApplicationId, Container, ContainerId, NodeId, Resources};

use super::{Alarm, Index, Node};
use crate::resources::Sign;
use crate::state::{AskKey, Label};

/// A number of containers for each node.
pub(crate) type Slots = BTreeMap<NodeId, u32>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Hold {
    pub key: AskKey,
    pub kind: HoldKind,
    pub size: Resources,
    pub slots: Slots,
    /// The sum of `slots`.
    pub count: u32,
    pub progress: HoldProgress,
}

impl Hold {
    pub(crate) fn amount(&self) -> Resources {
        self.size.times(self.count.into())
    }
}

/// A hold of a later kind may take a node from a hold of an earlier kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum HoldKind {
    Large,
    Gang,
    Preemption,
}

/// What is needed to tell whether any room comes free on the held nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct HoldProgress {
    pub review_at: Duration,
    /// What was in use on the held nodes when the hold was made or last reviewed.
    pub used: Resources,
    /// How many reviews have found no progress, and on which nodes.
    pub times_stuck: u32,
    pub stuck_on: BTreeSet<NodeId>,
}

/// The part of a hold that is on one node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct NodeHold {
    pub application: ApplicationId,
    pub kind: HoldKind,
    pub amount: Resources,
}

/// What becomes of an application's hold when it goes to sleep.
#[derive(Debug, Default)]
pub(crate) enum HoldChange {
    #[default]
    Release,
    Keep,
    Replace(Box<Hold>),
}

/// A new or extended hold whose room comes from preempting `victims`.
pub(crate) struct Preemption {
    pub claimant: ApplicationId,
    pub hold: Hold,
    pub victims: Vec<ContainerId>,
}

impl Index {
    /// Replaces what an application holds in a partition. Other applications lose their holds on those nodes.
    pub(super) fn set_hold(&mut self, id: ApplicationId, label: &Label, hold: Option<Hold>) {
        let Some(demand) = self.demand_mut(id, label) else { return };
        if let Some(old) = demand.hold.take() {
            for node in old.slots.keys() {
                self.edit_node(node, |node| node.hold = None);
            }
            self.count_hold(id, label, old.kind, &old.amount(), Sign::Minus);
            if old.kind == HoldKind::Preemption && hold.as_ref().is_none_or(|new| new.kind != old.kind) {
                for victim in self.view().victims_of(id, label) {
                    self.cancel_preemption(victim);
                }
            }
        }
        let Some(hold) = hold else { return };
        for (node, count) in &hold.slots {
            self.drop_hold_on(node);
            let amount = hold.size.times((*count).into());
            self.edit_node(node, |node| {
                node.hold = Some(NodeHold { application: id, kind: hold.kind, amount })
            });
        }
        self.count_hold(id, label, hold.kind, &hold.amount(), Sign::Plus);
        if let Some(demand) = self.demand_mut(id, label) {
            demand.hold = Some(hold);
        }
    }

    fn count_hold(
        &mut self,
        id: ApplicationId,
        label: &Label,
        kind: HoldKind,
        amount: &Resources,
        sign: Sign,
    ) {
        self.count_held(id, label, amount, sign);
        if kind > HoldKind::Large {
            sign.add(&mut self.open_partition(label).firmly_held, amount);
        }
    }

    /// Counts room that is kept for an application against its queues.
    fn count_held(&mut self, id: ApplicationId, label: &str, amount: &Resources, sign: Sign) {
        if let Some((app, partition)) = self.apps.get(&id).zip(self.partitions.get_mut(label)) {
            partition.charge(app.leaf, sign, |usage| sign.add(&mut usage.held, amount));
        }
    }

    pub(super) fn drop_hold_on(&mut self, node: &NodeId) {
        if let Some(Node { hold: Some(hold), partition, .. }) = self.nodes.get(node) {
            self.drop_hold(hold.application, &partition.clone());
        }
    }

    pub(super) fn drop_hold(&mut self, id: ApplicationId, label: &Label) {
        self.set_hold(id, label, None);
        self.wake_in(id, label);
    }

    fn hold_for(&self, id: ApplicationId, key: &AskKey) -> Option<(Label, &Hold)> {
        self.apps.get(&id)?.demands.iter().find_map(|(label, demand)| {
            let hold = demand.hold.as_ref().filter(|hold| hold.key == *key)?;
            Some((label.clone(), hold))
        })
    }

    /// A grant uses up one held slot: on the granted node if one is held there, and otherwise on any. A gang is granted
    /// whole, so its first container ends the hold.
    pub(super) fn use_hold(&mut self, id: ApplicationId, key: &AskKey, granted: &NodeId) {
        let Some((label, hold)) = self.hold_for(id, key) else { return };
        let is_used_up = hold.count <= 1 || self.apps[&id].is_gang;
        let node =
            if hold.slots.contains_key(granted) { Some(granted) } else { hold.slots.keys().next_back() };
        match node.cloned() {
            Some(node) if !is_used_up => self.release_slot(id, &label, &node),
            _ => self.set_hold(id, &label, None),
        }
    }

    fn release_slot(&mut self, id: ApplicationId, label: &Label, node: &NodeId) {
        let Some(hold) = self.demand_mut(id, label).and_then(|demand| demand.hold.as_mut()) else { return };
        let count = hold.slots.remove(node).unwrap_or(1) - 1;
        if count > 0 {
            hold.slots.insert(node.clone(), count);
        }
        hold.count -= 1;
        let kind = hold.kind;
        let size = hold.size.clone();
        let rest = NodeHold { application: id, kind, amount: size.times(count.into()) };
        self.edit_node(node, |node| node.hold = (count > 0).then_some(rest));
        self.count_hold(id, label, kind, &size, Sign::Minus);
    }

    /// After a request has changed, releases the part of its hold that it can no longer use.
    pub(super) fn trim_hold(&mut self, id: ApplicationId, key: &AskKey) {
        let Some((label, hold)) = self.hold_for(id, key) else { return };
        let is_unmet = self.apps[&id].demands[&label].requests.contains_key(key);
        if !is_unmet || !(self.rules.hold_suits_ask)(self.view(), id, &label, hold) {
            return self.set_hold(id, &label, None);
        }
        let asked = self.view().record(id).requests[key].anywhere.count;
        while let Some(hold) = self.view().hold_of(id, &label).filter(|hold| hold.count > asked)
            && let Some(node) = hold.slots.keys().next_back().cloned()
        {
            self.release_slot(id, &label, &node);
        }
    }

    pub(super) fn add_pending_update(&mut self, id: ContainerId) {
        let Some(allocation) = self.state.allocation(id).cloned() else { return };
        self.kept_for_updates.insert(id, Resources::ZERO);
        self.work.updates.insert(id);
        self.edit_node(&allocation.container.node, |node| Sign::Plus.update_set(&mut node.updating, id));
    }

    pub(super) fn remove_pending_update(&mut self, id: ContainerId) {
        if !self.kept_for_updates.contains_key(&id) {
            return;
        }
        let Some(allocation) = self.state.allocation(id).cloned() else { return };
        self.keep_for_update(&allocation.container, Resources::ZERO);
        self.edit_node(&allocation.container.node, |node| Sign::Minus.update_set(&mut node.updating, id));
        self.kept_for_updates.remove(&id);
        self.work.updates.remove(&id);
        self.work.updates_at_limit.remove(&id);
    }

    /// Keeps room for an increase on the container's node and in its queues, so that new asks cannot take it.
    pub(super) fn keep_for_update(&mut self, container: &Container, amount: Resources) {
        let kept = self.kept_for_updates.get_mut(&container.id);
        let Some(kept) = kept.filter(|kept| **kept != amount) else { return };
        let before = mem::replace(kept, amount.clone());
        let label = self.edit_node(&container.node, |node| {
            node.kept_for_updates -= &before;
            node.kept_for_updates += &amount;
        });
        if let Some(label) = label {
            self.count_held(container.id.application(), &label, &before, Sign::Minus);
            self.count_held(container.id.application(), &label, &amount, Sign::Plus);
        }
    }

    pub(super) fn start_preemption(&mut self, label: &Label, preemption: Preemption) {
        let Preemption { claimant, hold, victims } = preemption;
        if self.view().hold_of(claimant, label).is_some_and(|old| old.key != hold.key) {
            self.set_hold(claimant, label, None);
        }
        self.set_hold(claimant, label, Some(hold));
        self.wake_in(claimant, label);
        for victim in victims {
            self.victims.insert(victim, claimant);
            self.alarm_in(self.tree.settings().preemption.grace, Alarm::Grace(victim));
            self.tell_owner_of(victim, Sign::Plus);
        }
    }

    /// Does nothing unless the container is marked for preemption.
    pub(super) fn cancel_preemption(&mut self, victim: ContainerId) {
        if self.victims.remove(&victim).is_some() {
            self.alarms.cancel(Alarm::Grace(victim));
            self.tell_owner_of(victim, Sign::Minus);
        }
    }

    /// Changes the list of containers that the next delivery to the victim's master reports as being preempted.
    fn tell_owner_of(&mut self, victim: ContainerId, sign: Sign) {
        if let Some(app) = self.apps.get_mut(&victim.application()) {
            sign.update_set(&mut app.preempting, victim);
            self.ready.insert(self.state.applications[&app.id].attempt);
        }
    }
}
