//! Keeping the books in step with the ledger.

use std::cmp::Reverse;
use std::mem;
use std::sync::Arc;

use model::records::{ApplicationId, ExecutionType, NodeId, Resources};

use super::Scheduler;
use crate::Label;
use crate::index::{App, AppRank, Node, Standing};
use crate::queues::{ApplicationOrder, QueueId};
use crate::resources::Sign;
use crate::state::{AskKey, Change, Decision, Entry, Lease};

impl Scheduler {
    pub(super) fn change_record(&mut self, id: ApplicationId, change: Change) {
        let shift = self.ledger.change(id, &change);
        self.plan.decisions.push(Decision(Entry::Changed(id, change)));
        shift.leases().for_each(|(lease, sign)| self.book_lease(lease, sign));
    }

    /// Enters one of the ledger's applications in the books.
    pub(super) fn enrol(&mut self, id: ApplicationId) {
        let record = self.ledger.applications[&id].clone();
        // Should a later release read the queues otherwise, the application still runs somewhere.
        let leaf = self.tree.get(&record.leaf.path).filter(|queue| queue.is_leaf);
        let leaf = leaf.or_else(|| self.tree.iter().find(|queue| queue.is_leaf)).unwrap_or(self.tree.root());
        let user = &record.admission.user;
        self.apps.insert(id, App::new(id, leaf.id, user.clone(), leaf.user_weight(user)));
        for label in record.labels.iter().chain([&self.master_partition(id)]) {
            self.open_partition(label);
        }
        self.book_roster(id, Sign::Plus);
        record.containers.values().for_each(|lease| self.book_lease(lease, Sign::Plus));
        record.growths.keys().for_each(|container| self.await_growth(*container));
        self.sync_master(id);
        self.sync_requests(id);
        self.agenda.arrivals.insert(id);
        self.agenda.is_stirred = true;
    }

    /// Undoes `enrol`.
    pub(super) fn withdraw(&mut self, id: ApplicationId) {
        let record = self.ledger.applications[&id].clone();
        self.forget_requests(id);
        self.charge_master(id, None);
        record.growths.keys().for_each(|container| self.forget_growth(*container));
        for lease in record.containers.values() {
            self.reprieve(lease.container.id);
            self.book_lease(lease, Sign::Minus);
        }
        self.book_roster(id, Sign::Minus);
        self.agenda.arrivals.remove(&id);
        if let Some(app) = self.apps.remove(&id) {
            self.note_departure(app.leaf);
        }
    }

    pub(super) fn book_roster(&mut self, id: ApplicationId, sign: Sign) {
        let (app, record) = (&self.apps[&id], &self.ledger.applications[&id]);
        for queue in self.tree.lineage(app.leaf) {
            let roster = self.rosters.entry(queue.id).or_default();
            if record.is_active {
                sign.list(&mut roster.active, id);
            } else {
                sign.list(&mut roster.waiting, (Reverse(record.priority), id));
            }
            let count = roster.users.entry(app.user.clone()).or_default();
            sign.count(count);
            if *count == 0 {
                roster.users.remove(&app.user);
            }
            if roster.len() == 0 {
                self.rosters.remove(&queue.id);
            }
        }
        if record.is_active {
            let active = self.active_by_user.entry(app.user.clone()).or_default();
            sign.list(active, id);
            if active.is_empty() {
                self.active_by_user.remove(&app.user);
            }
        }
    }

    /// Counts a container against its node, and in that node's partition against its user and its queues.
    pub(super) fn book_lease(&mut self, lease: &Lease, sign: Sign) {
        let id = lease.container.id;
        let label = self.edit_node(&lease.container.node, |node| {
            sign.list(&mut node.containers, id);
            let Some(size) = lease.charge() else {
                sign.count(&mut node.opportunistic);
                if !lease.is_started {
                    sign.count(&mut node.unreported);
                }
                return;
            };
            sign.add(&mut node.used, size);
            if lease.is_master {
                sign.add(&mut node.masters, size);
            }
        });
        let Some((label, size)) = label.zip(lease.charge()) else { return };
        let Some((app, partition)) =
            self.apps.get_mut(&id.application()).zip(self.partitions.get_mut(&label))
        else {
            return;
        };
        let used = app.used.entry(label.clone()).or_default();
        let is_first = used.is_zero();
        sign.add(used, size);
        let is_last = used.is_zero();
        if is_last {
            app.used.remove(&label);
        }
        partition.edit_member(app, |member| {
            sign.add(&mut member.used, size);
            if is_first || is_last {
                sign.list(&mut member.holders, app.id);
            }
        });
        partition.charge(app.leaf, sign, |account| {
            sign.add(&mut account.used, size);
            sign.count(&mut account.containers);
            if is_first || is_last {
                sign.list(&mut account.holders, app.id);
            }
        });
    }

    /// Returns the node's partition.
    pub(super) fn edit_node(&mut self, id: &NodeId, edit: impl FnOnce(&mut Node)) -> Option<Label> {
        let node = self.nodes.get_mut(id)?;
        let room = |node: &Node| (!node.growing.is_empty()).then(|| (node.free(), node.preempted().cloned()));
        let before = room(node);
        self.partitions.get_mut(&node.partition)?.edit_node(node, edit);
        if room(node) != before {
            self.agenda.growths.extend(&node.growing);
        }
        self.agenda.is_stirred = true;
        Some(node.partition.clone())
    }

    /// Counts room that is kept for an application against its queues.
    pub(super) fn book_held(&mut self, id: ApplicationId, label: &str, amount: &Resources, sign: Sign) {
        if let Some((app, partition)) = self.apps.get(&id).zip(self.partitions.get_mut(label)) {
            partition.charge(app.leaf, sign, |account| sign.add(&mut account.held, amount));
        }
    }

    /// That of the master's node, or else the one that it asks for.
    pub(super) fn master_partition(&self, id: ApplicationId) -> Label {
        let record = self.record_of(id);
        let node = record.master().and_then(|lease| self.nodes.get(&lease.container.node));
        let asked = || record.admission.master_label.as_deref().unwrap_or("").into();
        node.map_or_else(asked, |node| node.partition.clone())
    }

    pub(super) fn sync_master(&mut self, id: ApplicationId) {
        let record = self.record_of(id);
        let ask = record.admission.master_asks.first().filter(|_| record.is_active);
        self.charge_master(id, ask.map(|ask| (self.master_partition(id), ask.size.clone())));
    }

    fn charge_master(&mut self, id: ApplicationId, master: Option<(Label, Resources)>) {
        if let Some((label, _)) = &master {
            self.open_partition(label);
        }
        let Some(app) = self.apps.get_mut(&id).filter(|app| app.master != master) else { return };
        let before = mem::replace(&mut app.master, master.clone());
        for (charge, sign) in [(before, Sign::Minus), (master, Sign::Plus)] {
            if let Some((label, size)) = charge
                && let Some(partition) = self.partitions.get_mut(&label)
            {
                partition.edit_member(app, |member| sign.add(&mut member.masters, &size));
                partition.charge(app.leaf, sign, |account| sign.add(&mut account.masters, &size));
            }
        }
    }

    pub(super) fn sync_requests(&mut self, id: ApplicationId) {
        self.record_of(id).requests.clone().keys().for_each(|key| self.sync_request(id, key));
        self.wake(id);
    }

    /// Lists a request as unmet, or no longer, as the ledger has it. The caller wakes the application.
    pub(super) fn sync_request(&mut self, id: ApplicationId, key: &AskKey) {
        let record = self.record_of(id);
        let unmet = record.requests.get(key).filter(|request| record.is_active && request.anywhere.count > 0);
        let is_opportunistic =
            unmet.is_some_and(|request| request.terms.execution == ExecutionType::Opportunistic);
        let wanted = unmet.filter(|_| !is_opportunistic).map(|request| request.terms.partition.clone());
        let Some(app) = self.apps.get_mut(&id) else { return };
        Sign::of(is_opportunistic).list(&mut app.opportunistic, key.clone());
        Sign::of(!app.opportunistic.is_empty()).list(&mut self.agenda.opportunists, id);

        let listed = app.demands.iter().find(|(_, demand)| demand.requests.contains_key(key));
        let listed = listed.map(|(label, _)| label.clone());
        if listed != wanted {
            listed.inspect(|label| self.unlist_request(id, label, key));
            wanted.inspect(|label| self.list_request(id, label, key));
        }
        self.trim_holds(id, key);
    }

    fn list_request(&mut self, id: ApplicationId, label: &Label, key: &AskKey) {
        self.open_partition(label);
        let Some((app, partition)) = self.apps.get_mut(&id).zip(self.partitions.get_mut(label)) else {
            return;
        };
        app.demands.entry(label.clone()).or_default().requests.insert(key.clone(), self.now.elapsed);
        if partition.wanting.insert(id) {
            partition.edit_member(app, |member| member.wanting += 1);
        }
        self.age_gang(id, self.now.elapsed);
    }

    fn unlist_request(&mut self, id: ApplicationId, label: &Label, key: &AskKey) {
        let Some(demand) = self.apps.get_mut(&id).and_then(|app| app.demands.get_mut(label)) else { return };
        demand.requests.remove(key);
        if demand.requests.is_empty() {
            self.drop_demand(id, label);
        }
    }

    pub(super) fn forget_requests(&mut self, id: ApplicationId) {
        self.demanded_by(id).iter().for_each(|label| self.drop_demand(id, label));
        self.apps.entry(id).and_modify(|app| app.opportunistic.clear());
        self.agenda.opportunists.remove(&id);
    }

    fn drop_demand(&mut self, id: ApplicationId, label: &Label) {
        self.stand(id, label, Standing::Out);
        self.set_hold(id, label, None);
        let Some((app, partition)) = self.apps.get_mut(&id).zip(self.partitions.get_mut(label)) else {
            return;
        };
        app.demands.remove(label);
        partition.wanting.remove(&id);
        partition.edit_member(app, |member| member.wanting -= 1);
        // One active user fewer raises the others' limits.
        partition.charge(app.leaf, Sign::Minus, |_| {});
        self.agenda.is_stirred = true;
    }

    pub(super) fn demanded_by(&self, id: ApplicationId) -> Vec<Label> {
        self.apps.get(&id).map(|app| app.demands.keys().cloned().collect()).unwrap_or_default()
    }

    /// Has the next pass try an application, in every partition.
    pub(super) fn wake(&mut self, id: ApplicationId) {
        self.demanded_by(id).iter().for_each(|label| self.wake_in(id, label));
        self.agenda.is_stirred = true;
    }

    pub(super) fn wake_in(&mut self, id: ApplicationId, label: &Label) {
        let Some(demand) = self.apps.get(&id).and_then(|app| app.demands.get(label)) else { return };
        let standing = if demand.hold.is_some() { Standing::Ahead } else { Standing::InLine(self.rank(id)) };
        self.stand(id, label, standing);
    }

    pub(super) fn stand(&mut self, id: ApplicationId, label: &Label, standing: Standing) {
        let Some((app, partition)) = self.apps.get_mut(&id).zip(self.partitions.get_mut(label)) else {
            return;
        };
        let Some(demand) = app.demands.get_mut(label) else { return };
        let before = mem::replace(&mut demand.standing, standing.clone());
        if before != standing {
            partition.list(app, &before, Sign::Minus);
        }
        partition.list(app, &standing, Sign::Plus);
    }

    /// An application's place in its leaf.
    pub(super) fn rank(&self, id: ApplicationId) -> AppRank {
        let (app, record) = (&self.apps[&id], self.record_of(id));
        let used = record.meter.used.memory_mb as f64;
        let (priority, usage) = match self.tree[app.leaf].application_order {
            ApplicationOrder::Fifo => (record.priority, 0.0),
            ApplicationOrder::Fair { size_based_weight: false } => (0, used),
            ApplicationOrder::Fair { size_based_weight: true } => {
                let pending = record.requests.values().map(|request| request.pending().memory_mb as f64);
                (0, used / (1.0 + used + pending.sum::<f64>()).log2())
            }
        };
        let mut waits = app.demands.values().flat_map(|demand| demand.requests.values());
        let is_aged_gang = record.admission.is_gang && waits.any(|since| self.has_aged(*since));
        AppRank { priority: Reverse(priority), is_aged_gang: Reverse(is_aged_gang), usage: usage.into(), id }
    }

    pub(super) fn leases_on(&self, node: &NodeId) -> Vec<Arc<Lease>> {
        let containers = self.nodes.get(node).into_iter().flat_map(|node| &node.containers);
        containers.filter_map(|id| self.ledger.lease(*id).cloned()).collect()
    }

    pub(super) fn is_below(&self, leaf: QueueId, ancestor: QueueId) -> bool {
        self.tree.lineage(leaf).any(|queue| queue.id == ancestor)
    }
}
