//! Picks the nodes for an ask.

use std::ops::ControlFlow;
use std::time::Duration;

use model::records::{NodeId, Resources};
use model::wait::Limit;

use super::ask::PendingAsk;
use super::{filters, limits};
use crate::index::{Largest, Node, Slots};

/// How far an ask may go from the locations that it names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Locality {
    Host,
    Rack,
    Anywhere,
}

/// Picks nodes that have the room now. It prefers the node with the most room, so that work is spread.
pub(super) fn find_room(ask: &PendingAsk, locality: Locality) -> Option<Slots> {
    let calculator = ask.calculator();
    if ask.count > 1 && !calculator.fits(&ask.need(), &ask.partition.free) {
        return None;
    }
    let may_suit = |largest: &Largest| calculator.fits(ask.size(), &largest.available);
    pick_slots(ask, locality, &may_suit, &|node| calculator.slots(ask.size(), &room_on(ask, node)))
}

fn room_on(ask: &PendingAsk, node: &Node) -> Resources {
    let is_held_for_ask = ask.hold.is_some_and(|hold| hold.slots.contains_key(&node.id));
    if is_held_for_ask { node.free_for_holder() } else { node.available() }
}

/// Picks `ask.count` slots that the filters allow: on the named hosts, then on the named racks, then anywhere.
/// `room_for` says how many containers fit on a node, and `may_suit` lets the search skip groups of nodes.
pub(super) fn pick_slots(
    ask: &PendingAsk,
    locality: Locality,
    may_suit: &impl Fn(&Largest) -> bool,
    room_for: &impl Fn(&Node) -> u32,
) -> Option<Slots> {
    let mut picker = Picker { ask, room_for, chosen: Slots::new(), missing: ask.count, left_in_row: 0 };
    let hosts = ask.request.named().map(|(name, row)| (Locality::Host, name, row));
    let racks = ask.request.named().map(|(name, row)| (Locality::Rack, name, row));
    let rows = hosts.chain(racks).chain([(Locality::Anywhere, "", ask.request.anywhere)]);
    for (level, name, row) in rows.take_while(|(level, ..)| *level <= locality) {
        picker.left_in_row = row.count;
        let tree = match level {
            Locality::Host => {
                let _ = picker.take_from_each(nodes_on_host(ask, name));
                None
            }
            Locality::Rack => ask.partition.racks.get(name).filter(|_| row.is_relaxed),
            Locality::Anywhere => Some(&ask.partition.nodes).filter(|_| !ask.is_strict()),
        };
        if let Some(tree) = tree {
            // The tree does not count held room as available, so the ask's own held nodes are tried first.
            let held = ask.hold.iter().flat_map(|hold| hold.slots.keys()).map(|id| ask.view.node(id));
            let held = held.filter(|node| level == Locality::Anywhere || node.spec.rack == name);
            if picker.take_from_each(held).is_continue() {
                let _ = tree.search(may_suit, &mut |id| picker.take_from(ask.view.node(id)));
            }
        }
        if picker.missing == 0 {
            return Some(picker.chosen);
        }
    }
    None
}

struct Picker<'a, F> {
    ask: &'a PendingAsk<'a>,
    room_for: &'a F,
    chosen: Slots,
    missing: u32,
    /// How many more slots the current row of the request asks for.
    left_in_row: u32,
}

impl<F: Fn(&Node) -> u32> Picker<'_, F> {
    /// Takes as many slots as it may from a node, and breaks when the current row needs no more.
    fn take_from(&mut self, node: &Node) -> ControlFlow<()> {
        let allowed = filters::allowed(self.ask, node, &self.chosen);
        if allowed > 0 {
            let taken = self.chosen.get(&node.id).copied().unwrap_or(0);
            let fitting = (self.room_for)(node).saturating_sub(taken);
            let more = fitting.min(allowed).min(self.missing).min(self.left_in_row);
            if more > 0 {
                self.chosen.insert(node.id.clone(), taken + more);
                self.missing -= more;
                self.left_in_row -= more;
            }
        }
        if self.missing == 0 || self.left_in_row == 0 {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    }

    fn take_from_each<'n>(&mut self, nodes: impl Iterator<Item = &'n Node>) -> ControlFlow<()> {
        for node in nodes {
            self.take_from(node)?;
        }
        ControlFlow::Continue(())
    }
}

/// The nodes of the ask's partition that run on a host.
pub(super) fn nodes_on_host<'a>(
    ask: &PendingAsk<'a>,
    host: &str,
) -> impl Iterator<Item = &'a Node> + use<'a> {
    let partition = ask.partition;
    ask.view.nodes().matching(&NodeId::new(host, 0)).filter(move |node| node.partition == partition.label)
}

/// Returns how far an ask that became unmet at `since` may go now, and the time at which it may go further.
pub(super) fn allowed_locality(ask: &PendingAsk, since: Duration) -> (Locality, Option<Duration>) {
    let settings = ask.view.settings();
    let heartbeat = ask.view.timers().heartbeat;
    let now = ask.view.now().elapsed;
    let latest = since.saturating_add(heartbeat.saturating_mul(2));
    if ask.request.locations.is_empty() || settings.node_locality_delay <= 0 || now >= latest {
        return (Locality::Anywhere, None);
    }
    // The ask does not wait for a host or rack that could not serve it even when idle.
    let fits = |capacity: &Resources| ask.calculator().fits(ask.size(), capacity);
    let is_usable = |node: &Node| fits(&node.spec.capacity) && filters::allows(ask, node);
    let could_serve = |node: &Node| node.is_accepting && is_usable(node);
    let waits_for_host = ask.request.named().any(|(name, _)| nodes_on_host(ask, name).any(could_serve));
    let waits_for_rack = settings.rack_locality_additional_delay > 0
        && ask.request.named().any(|(name, row)| {
            let rack = ask.partition.racks.get(name).filter(|_| row.is_relaxed);
            let rack = rack.filter(|rack| fits(&rack.largest().capacity));
            rack.is_some_and(|rack| rack.ids().any(|id| is_usable(ask.view.node(id))))
        });
    let mut until = since;
    for (locality, waits) in [(Locality::Host, waits_for_host), (Locality::Rack, waits_for_rack)] {
        if waits {
            until = until.saturating_add(heartbeat);
            if now < until {
                return (locality, Some(until));
            }
        }
    }
    (Locality::Anywhere, None)
}

pub(super) fn is_waiting_for_locality(ask: &PendingAsk, since: Duration) -> bool {
    let (_, until) = allowed_locality(ask, since);
    until.is_some()
}

/// Returns why the ask would not fit even if every container but its own master ended.
pub(super) fn lasting_limit(ask: &PendingAsk) -> Option<Limit> {
    if ask.partition.nodes.len() == 0 {
        return Some(Limit::NoNodes);
    }
    if !fits_idle_nodes(ask) {
        return Some(match slots_on_idle_nodes(&PendingAsk { is_filtered: false, ..*ask }) {
            Some(slots) => filters::first_refusal(ask, &slots).unwrap_or(Limit::NoEligibleNode),
            None => Limit::ExceedsNodes,
        });
    }
    let master = ask.master().filter(|master| ask.view.node(&master.node).partition == ask.partition.label);
    let master = master.map(|master| master.size.clone()).unwrap_or_default();
    if ask.limits().maximum_in_the_way(&ask.need(), |_, _| master.clone()).is_some() {
        return Some(Limit::ExceedsQueue);
    }
    limits::gang_exceeds_user_maximum(ask, &master).then_some(Limit::ExceedsUserLimit)
}

pub(super) fn fits_idle_nodes(ask: &PendingAsk) -> bool {
    slots_on_idle_nodes(ask).is_some()
}

fn slots_on_idle_nodes(ask: &PendingAsk) -> Option<Slots> {
    let calculator = ask.calculator();
    if !calculator.fits(&ask.need(), &calculator.total) {
        return None;
    }
    let master = ask.master();
    let room_for = |node: &Node| match master.filter(|master| master.node == node.id) {
        Some(master) => calculator.slots(ask.size(), &node.spec.capacity.minus(&master.size)),
        None => calculator.slots(ask.size(), &node.spec.capacity),
    };
    pick_slots(ask, Locality::Anywhere, &|largest| calculator.fits(ask.size(), &largest.capacity), &room_for)
}
