//! Chooses the nodes to hold for a large ask or a gang, so that small asks cannot starve it.

use std::cell::Cell;
use std::collections::BTreeSet;

use model::records::{ApplicationId, NodeId, Resources};

use super::ask::PendingAsk;
use super::filters;
use super::placement::{Locality, pick_slots};
use crate::index::{Hold, HoldKind, HoldProgress, Largest, Node, NodeHold, Slots, View};
use crate::resources::{remaining, sum};

/// A new hold is first reviewed after this many heartbeat intervals.
const REVIEW_HEARTBEATS: u32 = 20;

/// An ask for a single container looks at this many of the emptiest nodes to find one to hold.
const NODES_TRIED: u32 = 64;

pub(super) fn plan(ask: &PendingAsk) -> Option<Hold> {
    let slots = slots_to_hold(ask, &BTreeSet::new())?;
    Some(hold_on(ask, slots, HoldProgress::default()))
}

/// Returns the hold that replaces one whose review is due. If nothing has ended on the held nodes, they may be running
/// services, so other nodes are tried. The time to the next review then doubles, so that in the end it outlasts any
/// task.
pub(super) fn review(ask: &PendingAsk, hold: &Hold) -> Hold {
    let mut progress = hold.progress.clone();
    let mut moved = None;
    if used_on(ask.view, &hold.slots) == progress.used {
        progress.times_stuck += 1;
        progress.stuck_on.extend(hold.slots.keys().cloned());
        moved = slots_to_hold(ask, &progress.stuck_on);
        if moved.is_none() {
            progress.stuck_on.clear();
        }
    }
    hold_on(ask, moved.unwrap_or_else(|| hold.slots.clone()), progress)
}

/// Whether a hold can still serve its request after the request has changed.
pub(super) fn suits_ask(view: View, id: ApplicationId, partition: &str, hold: &Hold) -> bool {
    let ask = PendingAsk::new(view, id, &hold.key, partition);
    // This runs after each grant, so it applies the filters only to a strict ask, whose hosts and racks may have
    // changed.
    hold.size == *ask.size()
        && hold.count >= ask.count
        && (ask.count == 1 || hold.count == ask.count)
        && (!ask.is_strict() || filters::first_refusal(&ask, &hold.slots).is_none())
}

fn hold_on(ask: &PendingAsk, slots: Slots, mut progress: HoldProgress) -> Hold {
    let heartbeats = REVIEW_HEARTBEATS.saturating_mul(2u32.saturating_pow(progress.times_stuck));
    let delay = ask.view.timers().heartbeat.saturating_mul(heartbeats);
    progress.review_at = ask.view.now().elapsed.saturating_add(delay);
    progress.used = used_on(ask.view, &slots);
    Hold {
        key: ask.key.clone(),
        kind: kind_of(ask),
        size: ask.size().clone(),
        slots,
        count: ask.count,
        progress,
    }
}

fn kind_of(ask: &PendingAsk) -> HoldKind {
    if ask.count > 1 { HoldKind::Gang } else { HoldKind::Large }
}

fn used_on(view: View, slots: &Slots) -> Resources {
    sum(slots.keys().map(|node| &view.node(node).used))
}

/// A gang holds all that it needs or nothing, so two gangs never wait for each other. On the nodes in `stuck_on`, only
/// the room that is free already counts.
fn slots_to_hold(ask: &PendingAsk, stuck_on: &BTreeSet<NodeId>) -> Option<Slots> {
    let calculator = ask.calculator();
    let kind = kind_of(ask);
    let held_by_others = remaining(&ask.partition.firmly_held, &ask.held());
    let unobtainable = ask.lasting_usage(ask.partition.root()).plus(&held_by_others);
    if !calculator.fits(&ask.need(), &remaining(&calculator.total, &unobtainable)) {
        return None;
    }
    // An ask that has only begun to wait does not hold a full node, because an ask of better rank may yet arrive.
    let takes_full_nodes = kind == HoldKind::Gang || ask.hold.is_some();
    let tried = Cell::new(0);
    let may_suit = |largest: &Largest| {
        calculator.fits(ask.size(), &largest.capacity)
            && (takes_full_nodes || !largest.available.is_zero())
            && (kind == HoldKind::Gang || tried.get() < NODES_TRIED)
    };
    let room_for = |node: &Node| {
        tried.set(tried.get() + 1);
        let gives_way = |hold: &NodeHold| hold.kind < kind || hold.application == ask.app.id;
        let is_open = node.is_accepting && node.hold.as_ref().is_none_or(gives_way);
        if !is_open || !(takes_full_nodes || calculator.fits(&calculator.minimum, &node.available())) {
            0
        } else if stuck_on.contains(&node.id) {
            calculator.slots(ask.size(), &node.free())
        } else {
            calculator.slots(ask.size(), &room_to_come(ask, node))
        }
    };
    pick_slots(ask, Locality::Anywhere, &may_suit, &room_for)
}

/// A node's room once all has ended except masters and the application's own containers.
fn room_to_come(ask: &PendingAsk, node: &Node) -> Resources {
    let own = node.containers_of(ask.app.id).filter_map(|container| ask.record.containers.get(&container));
    let tasks = own.filter(|allocation| !allocation.is_master).filter_map(|allocation| allocation.charge());
    node.spec.capacity.minus(&node.masters).minus(&sum(tasks))
}
