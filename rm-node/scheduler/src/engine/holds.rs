//! Keeping room for a large ask or a gang as it comes free, so that small asks cannot starve it.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::time::Duration;

use model::records::{ApplicationId, NodeId, Resources};

use super::Scheduler;
use super::placement::{Reach, Want};
use super::turn::lasting_use;
use crate::Label;
use crate::index::{Alarm, Hold, HoldKind, Node, NodeHold, Slots, Span, Watch};
use crate::resources::{Sign, left};
use crate::state::AskKey;

/// Heartbeat intervals after which a gang goes to the front of its leaf, and holds room.
const GANG_PATIENCE: u32 = 3;

/// Heartbeat intervals after which a hold that has gained nothing first moves.
const HOLD_PATIENCE: u32 = 20;

/// How many of the emptiest nodes a single ask looks at for one to hold.
const NODES_TRIED: u32 = 64;

impl Scheduler {
    fn gang_patience(&self) -> Duration {
        self.timers.heartbeat.saturating_mul(GANG_PATIENCE)
    }

    pub(super) fn has_aged(&self, since: Duration) -> bool {
        self.now.elapsed.saturating_sub(since) >= self.gang_patience()
    }

    /// `None` unless the request is a gang that is too young to hold room.
    pub(super) fn gang_ages_at(&self, want: &Want, since: Duration) -> Option<Duration> {
        (want.count > 1 && !self.has_aged(since)).then(|| since.saturating_add(self.gang_patience()))
    }

    /// A gang moves up when it has aged, even if it has never had a turn.
    pub(super) fn age_gang(&mut self, id: ApplicationId, since: Duration) {
        if self.record_of(id).admission.is_gang && !self.has_aged(since) {
            self.alarms.set_by(Alarm::Retry(id), since.saturating_add(self.gang_patience()));
        }
    }

    /// An application has one alarm, which has to be set again for the next of its gangs to age.
    pub(super) fn retry(&mut self, id: ApplicationId) {
        let demands = self.apps.get(&id).into_iter().flat_map(|app| app.demands.values());
        let waits = demands.flat_map(|demand| demand.requests.values().copied());
        if let Some(since) = waits.filter(|since| !self.has_aged(*since)).min() {
            self.age_gang(id, since);
        }
        self.wake(id);
    }

    pub(super) fn plan_hold(&self, want: &Want) -> Option<Hold> {
        let slots = self.slots_to_hold(want, &BTreeSet::new())?;
        Some(self.watched_hold(want, slots, Watch::default()))
    }

    /// The hold that follows one whose watch is over. If nothing has ended on its nodes, they may be running
    /// services, so it tries others. Each watch is then twice as long, and in the end outlasts any task.
    pub(super) fn review_hold(&self, want: &Want, hold: &Hold) -> Hold {
        let mut watch = hold.watch.clone();
        let mut moved = None;
        if self.used_on(&hold.slots) == watch.used {
            watch.setbacks += 1;
            watch.stuck_on.extend(hold.slots.keys().cloned());
            moved = self.slots_to_hold(want, &watch.stuck_on);
            if moved.is_none() {
                watch.stuck_on.clear();
            }
        }
        self.watched_hold(want, moved.unwrap_or_else(|| hold.slots.clone()), watch)
    }

    fn watched_hold(&self, want: &Want, slots: Slots, watch: Watch) -> Hold {
        let intervals = HOLD_PATIENCE.saturating_mul(2u32.saturating_pow(watch.setbacks));
        let until = self.now.elapsed.saturating_add(self.timers.heartbeat.saturating_mul(intervals));
        let watch = Watch { until, used: self.used_on(&slots), ..watch };
        Hold {
            key: want.key.clone(),
            kind: kind_of(want),
            size: want.size().clone(),
            slots,
            count: want.count,
            watch,
        }
    }

    fn used_on(&self, slots: &Slots) -> Resources {
        slots.keys().fold(Resources::ZERO, |sum, node| sum.plus(&self.nodes[node].used))
    }

    /// A gang holds all that it needs or nothing, so two gangs never wait for each other. Nothing more is
    /// expected to come free on the nodes that it has been `stuck_on`.
    fn slots_to_hold(&self, want: &Want, stuck_on: &BTreeSet<NodeId>) -> Option<Slots> {
        let (size, measure, kind) = (want.size(), want.measure(), kind_of(want));
        let held = left(&want.partition.firmly_held, &want.hold.map(Hold::amount).unwrap_or_default());
        let out_of_reach = lasting_use(want, want.partition.root()).plus(&held);
        if !measure.fits(&want.need(), &left(&measure.total, &out_of_reach)) {
            return None;
        }
        // A full node is not held for an ask that is new to waiting: a more deserving one may yet arrive.
        let takes_full_nodes = kind == HoldKind::Gang || want.hold.is_some();
        let tried = Cell::new(0);
        let is_promising = |span: &Span| {
            measure.fits(size, &span.capacity)
                && (takes_full_nodes || !span.spare.is_zero())
                && (kind == HoldKind::Gang || tried.get() < NODES_TRIED)
        };
        let slots_on = |node: &Node| {
            tried.set(tried.get() + 1);
            let yields = |hold: &NodeHold| hold.kind < kind || hold.application == want.app.id;
            let is_open = node.is_accepting && node.hold.as_ref().is_none_or(yields);
            if !is_open || !(takes_full_nodes || measure.fits(&measure.minimum, &node.spare())) {
                0
            } else if stuck_on.contains(&node.id) {
                measure.slots(size, &node.free())
            } else {
                measure.slots(size, &self.room_to_come(want.app.id, node))
            }
        };
        self.gather(want, Reach::Anywhere, &is_promising, &slots_on)
    }

    /// A node's room once all has ended but masters and the application's own containers.
    fn room_to_come(&self, id: ApplicationId, node: &Node) -> Resources {
        let own = node.containers_of(id).filter_map(|container| self.ledger.lease(container));
        let own = own.filter(|lease| !lease.is_master).filter_map(|lease| lease.charge());
        own.fold(node.spec.capacity.minus(&node.masters), |room, size| room.minus(size))
    }

    pub(super) fn hold_of(&self, id: ApplicationId, partition: &str) -> Option<&Hold> {
        self.apps.get(&id)?.demands.get(partition)?.hold.as_ref()
    }

    /// Replaces what an application holds in a partition. Other holders of those nodes lose their holds.
    pub(super) fn set_hold(&mut self, id: ApplicationId, label: &Label, hold: Option<Hold>) {
        let Some(demand) = self.apps.get_mut(&id).and_then(|app| app.demands.get_mut(label)) else { return };
        if let Some(old) = demand.hold.take() {
            old.slots.keys().for_each(|node| self.mark_held(node, None));
            self.book_hold(id, label, old.kind, &old.amount(), Sign::Minus);
            if old.kind == HoldKind::Preemption && hold.as_ref().is_none_or(|new| new.kind != old.kind) {
                self.reprieve_victims_of(id, label);
            }
        }
        let Some(hold) = hold else { return };
        for (node, count) in &hold.slots {
            self.drop_hold_on(node);
            let amount = hold.size.times((*count).into());
            self.mark_held(node, Some(NodeHold { application: id, kind: hold.kind, amount }));
        }
        self.book_hold(id, label, hold.kind, &hold.amount(), Sign::Plus);
        if let Some(demand) = self.apps.get_mut(&id).and_then(|app| app.demands.get_mut(label)) {
            demand.hold = Some(hold);
        }
    }

    fn mark_held(&mut self, node: &NodeId, hold: Option<NodeHold>) {
        self.edit_node(node, |node| node.hold = hold);
    }

    fn book_hold(
        &mut self,
        id: ApplicationId,
        label: &Label,
        kind: HoldKind,
        amount: &Resources,
        sign: Sign,
    ) {
        self.book_held(id, label, amount, sign);
        if kind > HoldKind::Large {
            sign.add(&mut self.open_partition(label).firmly_held, amount);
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

    pub(super) fn drop_holds(&mut self, id: ApplicationId) {
        self.demanded_by(id).iter().for_each(|label| self.drop_hold(id, label));
    }

    fn hold_for(&self, id: ApplicationId, key: &AskKey) -> Option<(&Label, &Hold)> {
        let mut demands = self.apps.get(&id)?.demands.iter();
        demands
            .find_map(|(label, demand)| Some((label, demand.hold.as_ref().filter(|hold| hold.key == *key)?)))
    }

    /// A grant uses up a held slot: on its own node if there is one, and otherwise any.
    pub(super) fn use_hold(&mut self, id: ApplicationId, key: &AskKey, granted: &Slots) {
        let Some((label, hold)) = self.hold_for(id, key) else { return };
        let label = label.clone();
        let own = granted.keys().find(|node| hold.slots.contains_key(node));
        match own.or(hold.slots.keys().next_back()).cloned() {
            Some(node) if hold.count > granted.values().sum() => self.release_slot(id, &label, &node),
            _ => self.set_hold(id, &label, None),
        }
    }

    fn release_slot(&mut self, id: ApplicationId, label: &Label, node: &NodeId) {
        let demand = self.apps.get_mut(&id).and_then(|app| app.demands.get_mut(label));
        let Some(hold) = demand.and_then(|demand| demand.hold.as_mut()) else { return };
        let count = hold.slots.remove(node).unwrap_or(1) - 1;
        if count > 0 {
            hold.slots.insert(node.clone(), count);
        }
        hold.count -= 1;
        let (kind, size) = (hold.kind, hold.size.clone());
        let rest = NodeHold { application: id, kind, amount: size.times(count.into()) };
        self.mark_held(node, (count > 0).then_some(rest));
        self.book_hold(id, label, kind, &size, Sign::Minus);
    }

    /// Gives up what is held for a request that has changed, as far as it no longer suits.
    pub(super) fn trim_holds(&mut self, id: ApplicationId, key: &AskKey) {
        let Some((label, hold)) = self.hold_for(id, key) else { return };
        let label = label.clone();
        if !self.apps[&id].demands[&label].requests.contains_key(key) {
            return self.set_hold(id, &label, None);
        }
        let want = self.want(id, key, &label);
        let wanted = want.request.anywhere.count;
        let still_suits = hold.size == *want.size()
            && hold.count >= want.count
            && (want.count == 1 || hold.count == want.count)
            && (!want.is_strict()
                || hold.slots.keys().all(|node| self.is_eligible(&want, &self.nodes[node])));
        if !still_suits {
            return self.set_hold(id, &label, None);
        }
        while let Some(hold) = self.hold_of(id, &label).filter(|hold| hold.count > wanted)
            && let Some(node) = hold.slots.keys().next_back().cloned()
        {
            self.release_slot(id, &label, &node);
        }
    }
}

fn kind_of(want: &Want) -> HoldKind {
    if want.count > 1 { HoldKind::Gang } else { HoldKind::Large }
}
