//! Decides which containers may be preempted for an ask, and in what order.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use model::records::{ContainerId, NodeId, Resources};

use super::ask::PendingAsk;
use super::ordering::rank_application;
use crate::index::{App, Score, View};
use crate::queues::{ApplicationOrder, QueueId};
use crate::resources::{Sign, remaining, scale_down};
use crate::state::ContainerAllocation;

const NOTHING: &Resources = &Resources::ZERO;

/// Why an ask has a better right to the room than a victim has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reason {
    /// The ask's queue is within its guarantee, and the victim's queue is over its own.
    Guarantee,
    /// As `Guarantee`, but the ask is in a reservation, so even a queue that is only a little over gives way.
    Reservation,
    /// They share a leaf, and the ask has the higher priority or the victim's user has more than a fair part.
    Rank,
}

/// The containers that a round may preempt, in the order in which it takes them.
pub(super) struct Candidates {
    pub reason: Reason,
    pub all: Vec<Arc<ContainerAllocation>>,
    pub by_node: BTreeMap<NodeId, Vec<Arc<ContainerAllocation>>>,
}

impl Candidates {
    /// Borrowed containers go first and masters last. Otherwise the order is: the leaf that is furthest over its
    /// guarantee, the application that is last in its leaf, the container of the lowest priority, the newest.
    pub(super) fn new(view: View, label: &str, reason: Reason, within: QueueId) -> Self {
        let partition = view.partition(label);
        let calculator = &partition.calculator;
        let ignored = view.settings().preemption.ignored_over_capacity;
        let mut ranked = Vec::new();
        for app in partition.queues[&within].holders.iter().map(|id| view.app(*id)) {
            let usage = &partition.queues[&app.leaf];
            let utilization = Score::from(calculator.utilization(&usage.used, &usage.share.guaranteed));
            // A leaf that is only a little over its guarantee is left alone.
            let tolerated = scale_down(&usage.share.guaranteed, 1.0 + ignored);
            let is_preemptable = reason != Reason::Guarantee || calculator.exceeds(&usage.used, &tolerated);
            let rank = rank_application(view, app.id);
            for allocation in view.record(app.id).containers.values() {
                let container = &allocation.container;
                if (is_preemptable || allocation.is_borrowed)
                    && allocation.charge().is_some()
                    && view.node(&container.node).partition == partition.label
                {
                    let order = Reverse((utilization, rank, container.priority, container.id));
                    ranked.push(((allocation.is_master, !allocation.is_borrowed, order), allocation.clone()));
                }
            }
        }
        ranked.sort_unstable_by_key(|(order, _)| *order);
        let all: Vec<_> = ranked.into_iter().map(|(_, allocation)| allocation).collect();
        let mut by_node: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for allocation in &all {
            by_node.entry(allocation.container.node.clone()).or_default().push(allocation.clone());
        }
        Self { reason, all, by_node }
    }
}

/// What the victims that are chosen so far in one partition will free.
#[derive(Default)]
pub(super) struct Freed {
    containers: BTreeSet<ContainerId>,
    by_node: BTreeMap<NodeId, Resources>,
    by_queue: BTreeMap<QueueId, Resources>,
    by_user: BTreeMap<(QueueId, Arc<str>), Resources>,
}

impl Freed {
    pub(super) fn count(&mut self, view: View, id: ContainerId, sign: Sign) {
        let Some(allocation) = view.state().allocation(id) else { return };
        let container = &allocation.container;
        let app = view.app(id.application());
        sign.update_set(&mut self.containers, id);
        sign.add(self.by_node.entry(container.node.clone()).or_default(), &container.size);
        sign.add(self.by_user.entry((app.leaf, app.user.clone())).or_default(), &container.size);
        for queue in view.tree().lineage(app.leaf) {
            sign.add(self.by_queue.entry(queue.id).or_default(), &container.size);
        }
    }

    pub(super) fn on_node(&self, id: &NodeId) -> &Resources {
        self.by_node.get(id).unwrap_or(NOTHING)
    }

    pub(super) fn in_queue(&self, id: QueueId) -> &Resources {
        self.by_queue.get(&id).unwrap_or(NOTHING)
    }

    /// What the application's user loses in the application's leaf.
    pub(super) fn of_user(&self, app: &App) -> &Resources {
        self.by_user.get(&(app.leaf, app.user.clone())).unwrap_or(NOTHING)
    }
}

/// Whether a container may be preempted for an ask, in addition to those in `freed`.
pub(super) fn may_take(
    allocation: &ContainerAllocation,
    ask: &PendingAsk,
    reason: Reason,
    freed: &Freed,
) -> bool {
    if freed.containers.contains(&allocation.container.id) {
        return false;
    }
    let victim = ask.view.app(allocation.container.id.application());
    match reason {
        Reason::Guarantee | Reason::Reservation => {
            victim.leaf != ask.app.leaf && is_over_guarantee(allocation, victim, ask, freed)
        }
        Reason::Rank => {
            victim.id != ask.app.id && !allocation.is_master && is_outranked(allocation, victim, ask, freed)
        }
    }
}

/// Whether a victim that an earlier round chose for the ask may still be preempted.
pub(super) fn may_still_take(victim: ContainerId, ask: &PendingAsk) -> bool {
    let shares_leaf = ask.view.app(victim.application()).leaf == ask.app.leaf;
    let reason = if shares_leaf { Reason::Rank } else { Reason::Guarantee };
    let allocation = ask.view.state().allocation(victim);
    allocation.is_some_and(|allocation| may_take(allocation, ask, reason, &Freed::default()))
}

/// The victim's leaf and its ancestors must all be over their guarantees, up to the first ancestor that it shares with
/// the ask. Otherwise the victim's room is part of its own parent's guarantee.
fn is_over_guarantee(
    allocation: &ContainerAllocation,
    victim: &App,
    ask: &PendingAsk,
    freed: &Freed,
) -> bool {
    let queue = &ask.view.tree()[victim.leaf];
    if queue.preemption_disabled {
        return false;
    }
    if allocation.is_master {
        let usage = &ask.partition.queues[&victim.leaf];
        let masters_share = scale_down(&usage.share.guaranteed, queue.am_fraction_in(&ask.partition.label));
        if !ask.calculator().exceeds(&usage.masters, &masters_share) {
            return false;
        }
    }
    let mut branch =
        ask.partition.lineage(victim.leaf).take_while(|(id, _)| !ask.view.is_below(ask.app.leaf, *id));
    allocation.is_borrowed
        || branch.all(|(id, usage)| {
            ask.calculator().exceeds(&remaining(&usage.used, freed.in_queue(id)), &usage.share.guaranteed)
        })
}

fn is_outranked(allocation: &ContainerAllocation, victim: &App, ask: &PendingAsk, freed: &Freed) -> bool {
    let limits = ask.limits();
    let priority_lead = match limits.queue.application_order {
        ApplicationOrder::Fifo => {
            i64::from(ask.record.priority) - i64::from(ask.view.record(victim.id).priority)
        }
        ApplicationOrder::Fair { .. } => 0,
    };
    let keeps_user_limit = || {
        let used = remaining(&limits.usage.user(&victim.user).used, freed.of_user(victim));
        !ask.calculator()
            .exceeds(&limits.user_limit(&victim.user), &remaining(&used, &allocation.container.size))
    };
    let within_queues = &ask.view.settings().preemption.within_queues;
    if victim.user == ask.app.user {
        priority_lead > 0
    } else if within_queues.as_ref().is_some_and(|settings| settings.priority_first) {
        priority_lead > 0 || (priority_lead == 0 && keeps_user_limit())
    } else {
        keeps_user_limit()
    }
}
