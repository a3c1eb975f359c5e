//! Which nodes an ask goes to.

use std::ops::ControlFlow;
use std::time::Duration;

use model::records::{ApplicationId, NodeId, Resources};
use model::wait::Limit;

use super::Scheduler;
use super::limits::Allowance;
use crate::index::{App, Hold, Node, Partition, Slots, Span};
use crate::resources::Measure;
use crate::state::{Application, AskKey, Phase, Request};

/// One unmet request, offered to one partition.
#[derive(Clone, Copy)]
pub(super) struct Want<'a> {
    pub app: &'a App,
    pub record: &'a Application,
    pub key: &'a AskKey,
    pub request: &'a Request,
    pub partition: &'a Partition,
    /// How many containers have to be placed together.
    pub count: u32,
    /// The room that is kept for this request.
    pub hold: Option<&'a Hold>,
    /// Whether the blacklist, strict locality and nodes' users apply. They do, except to find out if they are to blame.
    is_choosy: bool,
}

/// How far from the places that it names an ask may go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reach {
    Host,
    Rack,
    Anywhere,
}

impl Want<'_> {
    pub(super) fn size(&self) -> &Resources {
        &self.request.terms.size
    }

    pub(super) fn need(&self) -> Resources {
        self.size().times(self.count.into())
    }

    pub(super) fn measure(&self) -> &Measure {
        &self.partition.measure
    }

    pub(super) fn is_master(&self) -> bool {
        self.record.phase == Phase::AwaitingMaster
    }

    pub(super) fn is_strict(&self) -> bool {
        self.is_choosy && !self.request.anywhere.is_relaxed
    }

    /// The same request, for one container.
    pub(super) fn alone(&self) -> Self {
        Self { count: 1, ..*self }
    }

    /// The room on a node that this request may take.
    fn room_on(&self, node: &Node) -> Resources {
        let is_own = self.hold.is_some_and(|hold| hold.slots.contains_key(&node.id));
        if is_own { node.free_for_holder() } else { node.spare() }
    }
}

/// Slots, as they are collected.
struct Gathering<'a, F> {
    slots_on: &'a F,
    slots: Slots,
    missing: u32,
}

impl<F: Fn(&Node) -> u32> Gathering<'_, F> {
    /// Takes what it can from a node, out of the `quota` that the row in hand has left.
    fn take(&mut self, node: &Node, quota: &mut u32) -> ControlFlow<()> {
        let taken = self.slots.get(&node.id).copied().unwrap_or(0);
        let more = (self.slots_on)(node).saturating_sub(taken).min(self.missing).min(*quota);
        if more > 0 {
            self.slots.insert(node.id.clone(), taken + more);
            (self.missing, *quota) = (self.missing - more, *quota - more);
        }
        if self.missing == 0 || *quota == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

impl Scheduler {
    pub(super) fn want<'a>(&'a self, id: ApplicationId, key: &'a AskKey, partition: &str) -> Want<'a> {
        let (app, record) = (&self.apps[&id], self.record_of(id));
        let request = &record.requests[key];
        let hold = app.demands.get(partition).and_then(|demand| demand.hold.as_ref());
        Want {
            app,
            record,
            key,
            request,
            partition: &self.partitions[partition],
            count: if record.admission.is_gang { request.anywhere.count } else { 1 },
            hold: hold.filter(|hold| hold.key == *key),
            is_choosy: true,
        }
    }

    pub(super) fn allowance_of<'a>(&'a self, want: &Want<'a>) -> Allowance<'a> {
        Allowance::new(&self.tree[want.app.leaf], want.partition)
    }

    /// Nodes that have the room now. Of several, the one with the most, so that work is spread.
    pub(super) fn find_room(&self, want: &Want, reach: Reach) -> Option<Slots> {
        let (size, measure) = (want.size(), want.measure());
        if want.count > 1 && !measure.fits(&want.need(), &want.partition.free) {
            return None;
        }
        let has_room = |span: &Span| measure.fits(size, &span.spare);
        self.gather(want, reach, &has_room, &|node| measure.slots(size, &want.room_on(node)))
    }

    /// Collects `want.count` slots: on the named hosts, then on the named racks, then anywhere.
    pub(super) fn gather(
        &self,
        want: &Want,
        reach: Reach,
        is_promising: &impl Fn(&Span) -> bool,
        slots_on: &impl Fn(&Node) -> u32,
    ) -> Option<Slots> {
        let slots_on = |node: &Node| if self.is_shunned(want, node) { 0 } else { slots_on(node) };
        let mut gathering = Gathering { slots_on: &slots_on, slots: Slots::new(), missing: want.count };
        let hosts = want.request.named().map(|(name, place)| (Reach::Host, name, place));
        let racks = want.request.named().map(|(name, place)| (Reach::Rack, name, place));
        let rows = hosts.chain(racks).chain([(Reach::Anywhere, "", want.request.anywhere)]);
        for (level, name, place) in rows.take_while(|(level, ..)| *level <= reach) {
            let mut quota = place.count;
            let mut take = |node: &Node| gathering.take(node, &mut quota);
            let index = match level {
                Reach::Host => {
                    let _ = self.nodes_on(name, want.partition).try_for_each(&mut take);
                    None
                }
                Reach::Rack => want.partition.racks.get(name).filter(|_| place.is_relaxed),
                Reach::Anywhere => Some(&want.partition.nodes).filter(|_| !want.is_strict()),
            };
            if let Some(index) = index {
                // The index knows nothing of the room that is held.
                let held = want.hold.iter().flat_map(|hold| hold.slots.keys()).map(|id| &self.nodes[id]);
                if held
                    .filter(|node| level == Reach::Anywhere || node.spec.rack == name)
                    .try_for_each(&mut take)
                    .is_continue()
                {
                    let _ = index.search(is_promising, &mut |id| take(&self.nodes[id]));
                }
            }
            if gathering.missing == 0 {
                return Some(gathering.slots);
            }
        }
        None
    }

    pub(super) fn nodes_on<'a>(
        &'a self,
        host: &str,
        partition: &'a Partition,
    ) -> impl Iterator<Item = &'a Node> + use<'a> {
        let first = NodeId::new(host, 0);
        let nodes = self.nodes.range(first.clone()..=NodeId { port: u16::MAX, ..first });
        nodes.filter(|node| node.partition == partition.label)
    }

    /// Whether a blacklist rules the node out, or the node does not serve the user.
    pub(super) fn is_shunned(&self, want: &Want, node: &Node) -> bool {
        let Application { avoid, blacklist, .. } = want.record;
        if !want.is_choosy {
            false
        } else if !node.spec.serves(&want.app.user) {
            true
        } else if want.is_master() {
            let threshold = self.tree.settings().am_blacklist_threshold.unwrap_or(0.0);
            (avoid.len() as f64) < threshold * want.partition.nodes.len() as f64
                && avoid.iter().any(|host| **host == *node.id.host)
        } else {
            !blacklist.is_empty()
                && (blacklist.contains(&*node.id.host) || blacklist.contains(&node.spec.rack))
        }
    }

    /// Whether the request may ever be placed on the node.
    pub(super) fn is_eligible(&self, want: &Want, node: &Node) -> bool {
        let is_named = || {
            want.request.names(&node.id.host).is_some()
                || want.request.names(&node.spec.rack).is_some_and(|rack| rack.is_relaxed)
        };
        node.partition == want.partition.label
            && !self.is_shunned(want, node)
            && (!want.is_strict() || is_named())
    }

    /// How far a request that has been unmet `since` then may go now, and when it may go further.
    pub(super) fn reach(&self, want: &Want, since: Duration) -> (Reach, Option<Duration>) {
        let settings = self.tree.settings();
        let longest = since.saturating_add(self.timers.heartbeat.saturating_mul(2));
        if want.request.places.is_empty() || settings.node_locality_delay <= 0 || self.now.elapsed >= longest
        {
            return (Reach::Anywhere, None);
        }
        // Waiting is pointless for a place that could not serve the ask even when idle.
        let would_do =
            |node: &Node| node.is_accepting && want.measure().fits(want.size(), &node.spec.capacity);
        let is_worth = |node: &Node| would_do(node) && !self.is_shunned(want, node);
        let has_host =
            want.request.named().any(|(name, _)| self.nodes_on(name, want.partition).any(is_worth));
        let has_rack = settings.rack_locality_additional_delay > 0
            && want.request.named().any(|(name, place)| {
                let rack = want.partition.racks.get(name).filter(|_| place.is_relaxed);
                !want.record.blacklist.contains(name)
                    && rack.is_some_and(|rack| want.measure().fits(want.size(), &rack.top().capacity))
            });
        let mut until = since;
        for (reach, is_awaited) in [(Reach::Host, has_host), (Reach::Rack, has_rack)] {
            until = until.saturating_add(self.timers.heartbeat.saturating_mul(is_awaited.into()));
            if is_awaited && self.now.elapsed < until {
                return (reach, Some(until));
            }
        }
        (Reach::Anywhere, None)
    }

    /// Why the request would not fit even if all but its own master ended.
    pub(super) fn lasting_limit(&self, want: &Want) -> Option<Limit> {
        let allowance = self.allowance_of(want);
        let master = want.record.master().map(|lease| &lease.container);
        let master = master.filter(|master| self.nodes[&master.node].partition == want.partition.label);
        let master = master.map(|master| master.size.clone()).unwrap_or_default();
        if want.partition.nodes.len() == 0 {
            Some(Limit::NoNodes)
        } else if !self.fits_idle_nodes(want) {
            let fits_others = self.fits_idle_nodes(&Want { is_choosy: false, ..*want });
            Some(if fits_others { Limit::NoEligibleNode } else { Limit::ExceedsNodes })
        } else if allowance.maximums_passed(&want.need(), |_, _| master.clone()).next().is_some() {
            Some(Limit::ExceedsQueue)
        } else {
            self.passes_user_ceiling(want, &master).then_some(Limit::ExceedsUserLimit)
        }
    }

    /// A gang may cross the user's ceiling with its last container, as single grants may.
    pub(super) fn passes_user_ceiling(&self, want: &Want, used: &Resources) -> bool {
        let before_last = || used.plus(&want.size().times(i64::from(want.count) - 1));
        want.count > 1
            && want.measure().exceeds(&before_last(), &self.allowance_of(want).user_ceiling(&want.app.user))
    }

    pub(super) fn fits_idle_nodes(&self, want: &Want) -> bool {
        let (size, measure) = (want.size(), want.measure());
        let master = want.record.master().map(|lease| &lease.container);
        let slots_on = |node: &Node| match master.filter(|master| master.node == node.id) {
            Some(master) => measure.slots(size, &node.spec.capacity.minus(&master.size)),
            None => measure.slots(size, &node.spec.capacity),
        };
        measure.fits(&want.need(), &measure.total)
            && self
                .gather(want, Reach::Anywhere, &|span| measure.fits(size, &span.capacity), &slots_on)
                .is_some()
    }
}
