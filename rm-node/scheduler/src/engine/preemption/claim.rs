//! Working out which containers have to end for one ask to fit. Nothing here changes the books.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use model::records::{ContainerId, NodeId, Resources};

use super::victims::{Ground, Victims};
use crate::engine::Scheduler;
use crate::engine::placement::{Reach, Want};
use crate::index::{App, Hold, HoldKind, Node, Slots, Span, Watch};
use crate::queues::QueueId;
use crate::resources::{Sign, left};
use crate::state::Lease;

const NOTHING: &Resources = &Resources::ZERO;

/// Shares are sums of fractions, and may miss zero by a hair.
const SHARE_ERROR: f64 = 1e-9;

/// What the containers that are under notice in one partition will free.
#[derive(Default)]
pub(super) struct Relief {
    containers: BTreeSet<ContainerId>,
    by_node: BTreeMap<NodeId, Resources>,
    by_queue: BTreeMap<QueueId, Resources>,
    by_user: BTreeMap<(QueueId, Arc<str>), Resources>,
}

impl Relief {
    pub(super) fn book(&mut self, scheduler: &Scheduler, id: ContainerId, sign: Sign) {
        let Some(Lease { container, .. }) = scheduler.ledger.lease(id).map(Arc::as_ref) else { return };
        let app = &scheduler.apps[&id.application()];
        sign.list(&mut self.containers, id);
        sign.add(self.by_node.entry(container.node.clone()).or_default(), &container.size);
        sign.add(self.by_user.entry((app.leaf, app.user.clone())).or_default(), &container.size);
        for queue in scheduler.tree.lineage(app.leaf) {
            sign.add(self.by_queue.entry(queue.id).or_default(), &container.size);
        }
    }

    pub(super) fn of_queue(&self, id: QueueId) -> &Resources {
        self.by_queue.get(&id).unwrap_or(NOTHING)
    }

    pub(super) fn of_user(&self, app: &App) -> &Resources {
        self.by_user.get(&(app.leaf, app.user.clone())).unwrap_or(NOTHING)
    }
}

/// The slots that one request holds or is about to, and the containers that are taken for the new ones.
pub(super) struct Claim<'a> {
    scheduler: &'a Scheduler,
    pub want: Want<'a>,
    slots: Slots,
    count: u32,
    pub taken: Vec<ContainerId>,
}

impl<'a> Claim<'a> {
    pub(super) fn new(scheduler: &'a Scheduler, want: Want<'a>) -> Self {
        let earlier = want.hold.filter(|hold| hold.kind == HoldKind::Preemption);
        let (slots, count) = earlier.map(|hold| (hold.slots.clone(), hold.count)).unwrap_or_default();
        Self { scheduler, want, slots, count, taken: Vec::new() }
    }

    pub(super) fn hold(&self) -> Hold {
        let (key, size) = (self.want.key.clone(), self.want.size().clone());
        let (slots, count) = (self.slots.clone(), self.count);
        Hold { key, kind: HoldKind::Preemption, size, slots, count, watch: Watch::default() }
    }

    fn amount(&self, count: u32) -> Resources {
        self.want.size().times(count.into())
    }

    fn is_node_short(&self, id: &NodeId, relief: &Relief) -> bool {
        let Some(count) = self.slots.get(id) else { return false };
        let node = &self.scheduler.nodes[id];
        let staying = left(&node.used, relief.by_node.get(id).unwrap_or(NOTHING));
        !self.want.measure().fits(&staying.plus(&self.amount(*count)), &node.spec.capacity)
    }

    /// The lowest queue whose maximum is in the way.
    fn short_queue(&self, relief: &Relief) -> Option<QueueId> {
        let own = self.want.hold.map(Hold::amount).unwrap_or_default();
        let (allowance, need) = (self.scheduler.allowance_of(&self.want), self.amount(self.count));
        let mut passed = allowance
            .maximums_passed(&need, |id, account| left(&account.taken().minus(&own), relief.of_queue(id)));
        passed.next().map(|(id, _)| id)
    }

    fn is_user_short(&self, relief: &Relief) -> bool {
        let (allowance, user) = (self.scheduler.allowance_of(&self.want), &self.want.app.user);
        let used = left(&allowance.account.member(user).used, relief.of_user(self.want.app));
        let is_gang = self.want.count > 1;
        let before_last = used.plus(&self.amount(if is_gang { 0 } else { self.count.saturating_sub(1) }));
        self.want.measure().exceeds(&before_last, &allowance.user_limit(user))
            || self.scheduler.passes_user_ceiling(&self.want, &used)
    }

    fn is_limit_short(&self, relief: &Relief) -> bool {
        self.short_queue(relief).is_some() || self.is_user_short(relief)
    }

    /// Whether a slot would still be unusable once `relief` has come.
    pub(super) fn is_short(&self, relief: &Relief) -> bool {
        self.is_limit_short(relief) || self.slots.keys().any(|node| self.is_node_short(node, relief))
    }

    fn eases_limit(&self, victim: ContainerId, relief: &Relief) -> bool {
        let (victim, app) = (&self.scheduler.apps[&victim.application()], self.want.app);
        self.short_queue(relief).is_some_and(|queue| self.scheduler.is_below(victim.leaf, queue))
            || (victim.leaf == app.leaf && victim.user == app.user && self.is_user_short(relief))
    }

    /// Whether a container's end would add anything that is needed to `relief`.
    pub(super) fn is_eased_by(&self, victim: ContainerId, relief: &Relief) -> bool {
        let lease = self.scheduler.ledger.lease(victim);
        lease.is_some_and(|lease| self.is_node_short(&lease.container.node, relief))
            || self.eases_limit(victim, relief)
    }

    /// Adds slots while the request has the right to them and the budget lasts; for a gang, all or none.
    /// `claimed` is what others in its leaf have claimed. Returns whether any were added.
    pub(super) fn press(
        &mut self,
        victims: &Victims,
        relief: &mut Relief,
        claimed: &Resources,
        budget: &mut f64,
    ) -> bool {
        let (want, measure, before) = (self.want, &self.want.partition.measure, self.count);
        let account = &want.partition.accounts[&want.app.leaf];
        let is_entitled = |amount: Resources| {
            let after = account.used.plus(claimed).plus(&amount);
            victims.ground == Ground::Rank || !measure.exceeds(&after, &account.share.guaranteed)
        };
        let mut nominees = victims.all.iter().peekable();
        let mut failed = BTreeSet::new();
        let mut spent = 0.0;
        while self.count < want.request.anywhere.count
            && is_entitled(self.amount(want.count.max(self.count + 1)))
            && (self.count < want.count || self.count == before || spent < *budget - SHARE_ERROR)
        {
            // A node needs no victims if only a limit is in the way, or if a gang lacks just part of its room.
            let spacious = self.node_with_room();
            while nominees
                .next_if(|lease| !self.is_worth_trying(lease, victims.ground, relief, &failed))
                .is_some()
            {}
            let Some(node) = spacious.clone().or_else(|| Some(nominees.peek()?.container.node.clone()))
            else {
                break;
            };
            let mark = self.taken.len();
            self.resize(&node, Sign::Plus);
            let has_room = self.clear_node(&node, victims, relief);
            if has_room && self.clear_limits(victims, relief) {
                let leases = self.taken[mark..].iter().filter_map(|id| self.scheduler.ledger.lease(*id));
                spent += leases.map(|lease| measure.share(&lease.container.size)).sum::<f64>();
                continue;
            }
            self.resize(&node, Sign::Minus);
            self.give_back(mark, relief);
            if has_room || spacious.is_some() {
                break;
            }
            failed.insert(node);
        }
        // Rank is a reason to take containers, and none to jump the line for free room.
        if self.count == before
            || self.count < want.count
            || (victims.ground == Ground::Rank && self.taken.is_empty())
        {
            self.give_back(0, relief);
            return false;
        }
        *budget -= spent + SHARE_ERROR;
        true
    }

    fn is_open(&self, node: &Node) -> bool {
        let is_free_of_claims = node.preempted().is_none() || self.slots.contains_key(&node.id);
        node.is_accepting && is_free_of_claims && self.scheduler.is_eligible(&self.want, node)
    }

    fn node_with_room(&self) -> Option<NodeId> {
        let (size, measure) = (self.want.size(), self.want.measure());
        let slots_on = |node: &Node| {
            let planned = self.slots.get(&node.id).copied().unwrap_or(0);
            if self.is_open(node) { measure.slots(size, &node.free()).saturating_sub(planned) } else { 0 }
        };
        let has_room = |span: &Span| measure.fits(size, &span.spare);
        self.scheduler.gather(&self.want.alone(), Reach::Anywhere, &has_room, &slots_on)?.into_keys().next()
    }

    fn is_worth_trying(
        &self,
        lease: &Lease,
        ground: Ground,
        relief: &Relief,
        failed: &BTreeSet<NodeId>,
    ) -> bool {
        let node = &lease.container.node;
        !failed.contains(node)
            && self.may_take(lease, ground, relief)
            && self.is_open(&self.scheduler.nodes[node])
    }

    fn may_take(&self, lease: &Lease, ground: Ground, relief: &Relief) -> bool {
        !relief.containers.contains(&lease.container.id)
            && self.scheduler.may_take(lease, &self.want, ground, relief)
    }

    fn resize(&mut self, node: &NodeId, sign: Sign) {
        let count = self.slots.entry(node.clone()).or_default();
        sign.count(count);
        if *count == 0 {
            self.slots.remove(node);
        }
        sign.count(&mut self.count);
    }

    fn take(&mut self, id: ContainerId, relief: &mut Relief) {
        relief.book(self.scheduler, id, Sign::Plus);
        self.taken.push(id);
    }

    fn give_back(&mut self, from: usize, relief: &mut Relief) {
        self.taken.drain(from..).for_each(|id| relief.book(self.scheduler, id, Sign::Minus));
    }

    fn clear_node(&mut self, node: &NodeId, victims: &Victims, relief: &mut Relief) -> bool {
        let mark = self.taken.len();
        for lease in victims.by_node.get(node).into_iter().flatten() {
            if self.is_node_short(node, relief) && self.may_take(lease, victims.ground, relief) {
                self.take(lease.container.id, relief);
            }
        }
        if self.is_node_short(node, relief) {
            return false;
        }
        // A large container that came late may have made earlier ones needless.
        for id in self.taken.split_off(mark).into_iter().rev() {
            relief.book(self.scheduler, id, Sign::Minus);
            if self.is_node_short(node, relief) {
                self.take(id, relief);
            }
        }
        true
    }

    fn clear_limits(&mut self, victims: &Victims, relief: &mut Relief) -> bool {
        let mut candidates = victims.all.iter();
        while self.is_limit_short(relief) {
            let helps = |lease: &&Arc<Lease>| {
                self.may_take(lease, victims.ground, relief) && self.eases_limit(lease.container.id, relief)
            };
            let Some(lease) = candidates.find(helps) else { return false };
            self.take(lease.container.id, relief);
        }
        true
    }
}
