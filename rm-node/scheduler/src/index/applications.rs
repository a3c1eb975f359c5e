//! Keeps the index's entries for applications, their asks and their containers in step with the state.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use model::records::{ApplicationId, ContainerId, ExecutionType, Resources, UpdateKind};

use super::app::{Demand, Status};
use super::{Alarm, App, HoldChange, Index, Sleep};
use crate::queues::QueueId;
use crate::resources::Sign;
use crate::state::{AskKey, ContainerAllocation, Label};

/// An unused container expires late by at most the expiry time divided by this. That bounds an application's alarms.
const EXPIRY_SLOTS: u32 = 32;

impl Index {
    /// Adds one of the state's applications to the index.
    pub(super) fn add_application(&mut self, id: ApplicationId) {
        let record = self.state.applications[&id].clone();
        // If a later release reads the queues differently and the leaf is gone, the application runs in another.
        let leaf = self.tree.get(&record.leaf.path).filter(|queue| queue.is_leaf);
        let leaf = leaf.or_else(|| self.tree.iter().find(|queue| queue.is_leaf)).unwrap_or(self.tree.root());
        let user = &record.admission.user;
        let app = App {
            id,
            leaf: leaf.id,
            user: user.clone(),
            weight: leaf.user_weight(user),
            is_gang: record.admission.is_gang,
            used: BTreeMap::new(),
            master: None,
            demands: BTreeMap::new(),
            opportunistic: BTreeSet::new(),
            preempting: BTreeSet::new(),
        };
        self.apps.insert(id, app);
        for label in record.labels.iter().chain([&self.view().master_partition(id)]) {
            self.open_partition(label);
        }
        self.count_application(id, Sign::Plus);
        for allocation in record.containers.values() {
            self.count_allocation(allocation, Sign::Plus);
        }
        for container in record.pending_updates.keys() {
            self.add_pending_update(*container);
        }
        self.sync_master(id);
        self.sync_requests(id);
        self.work.arrivals.insert(id);
    }

    /// Undoes `add_application`.
    pub(super) fn remove_application(&mut self, id: ApplicationId) {
        let record = self.state.applications[&id].clone();
        self.forget_requests(id);
        self.set_master_charge(id, None);
        for container in record.pending_updates.keys() {
            self.remove_pending_update(*container);
        }
        for allocation in record.containers.values() {
            self.cancel_preemption(allocation.container.id);
            self.count_allocation(allocation, Sign::Minus);
        }
        self.count_application(id, Sign::Minus);
        self.work.arrivals.remove(&id);
        if let Some(app) = self.apps.remove(&id) {
            self.review_after_departure(app.leaf);
        }
    }

    /// An application has left this leaf, so the limits may now allow others to be activated.
    fn review_after_departure(&mut self, leaf: QueueId) {
        self.work.leaves.insert(leaf);
        self.work.leaves.append(&mut self.work.leaves_at_parallel_limit);
        self.work.needs_pass = true;
        self.review_waiting_later();
        self.expire_if_idle(&self.tree[leaf].path.clone());
    }

    pub(super) fn review_all_waiting(&mut self) {
        self.work.leaves.insert(QueueId::ROOT);
    }

    /// The limit on masters depends on other queues' usage, which changes too often to follow each change.
    pub(super) fn review_waiting_later(&mut self) {
        if !self.view().applications_in(QueueId::ROOT).waiting.is_empty() {
            self.alarms.set_by(Alarm::Activation, self.now.elapsed.saturating_add(self.timers.heartbeat));
        }
    }

    /// Counts an application in its leaf, in the leaf's ancestors and for its user.
    pub(super) fn count_application(&mut self, id: ApplicationId, sign: Sign) {
        let app = &self.apps[&id];
        let record = &self.state.applications[&id];
        for queue in self.tree.lineage(app.leaf) {
            let applications = self.queue_applications.entry(queue.id).or_default();
            if record.is_active {
                sign.update_set(&mut applications.active, id);
            } else {
                sign.update_set(&mut applications.waiting, (Reverse(record.priority), id));
            }
            let count = applications.users.entry(app.user.clone()).or_default();
            sign.count(count);
            if *count == 0 {
                applications.users.remove(&app.user);
            }
            if applications.len() == 0 {
                self.queue_applications.remove(&queue.id);
            }
        }
        if record.is_active {
            let active = self.active_by_user.entry(app.user.clone()).or_default();
            sign.update_set(active, id);
            if active.is_empty() {
                self.active_by_user.remove(&app.user);
            }
        }
    }

    /// Counts a container against its node, and in that node's partition against its user and its queues.
    pub(super) fn count_allocation(&mut self, allocation: &ContainerAllocation, sign: Sign) {
        let container = &allocation.container;
        let label = self.edit_node(&container.node, |node| node.count_allocation(allocation, sign));
        let Some((label, size)) = label.zip(allocation.charge()) else { return };
        let Some(app) = self.apps.get_mut(&container.id.application()) else { return };
        let Some(partition) = self.partitions.get_mut(&label) else { return };
        let used = app.used.entry(label.clone()).or_default();
        let is_first = used.is_zero();
        sign.add(used, size);
        let is_last = used.is_zero();
        if is_last {
            app.used.remove(&label);
        }
        partition.edit_user(app, |user| {
            sign.add(&mut user.used, size);
            if is_first || is_last {
                sign.update_set(&mut user.holders, app.id);
            }
        });
        partition.charge(app.leaf, sign, |usage| {
            sign.add(&mut usage.used, size);
            sign.count(&mut usage.containers);
            if is_first || is_last {
                sign.update_set(&mut usage.holders, app.id);
            }
        });
    }

    /// Makes the application's charge against the limits on masters match the state.
    pub(super) fn sync_master(&mut self, id: ApplicationId) {
        let record = self.view().record(id);
        let ask = record.admission.master_asks.first().filter(|_| record.is_active);
        self.set_master_charge(id, ask.map(|ask| (self.view().master_partition(id), ask.size.clone())));
    }

    fn set_master_charge(&mut self, id: ApplicationId, master: Option<(Label, Resources)>) {
        if let Some((label, _)) = &master {
            self.open_partition(label);
        }
        let Some(app) = self.apps.get_mut(&id).filter(|app| app.master != master) else { return };
        let before = mem::replace(&mut app.master, master.clone());
        for (charge, sign) in [(before, Sign::Minus), (master, Sign::Plus)] {
            if let Some((label, size)) = charge
                && let Some(partition) = self.partitions.get_mut(&label)
            {
                partition.edit_user(app, |user| sign.add(&mut user.masters, &size));
                partition.charge(app.leaf, sign, |usage| sign.add(&mut usage.masters, &size));
            }
        }
    }

    pub(super) fn sync_requests(&mut self, id: ApplicationId) {
        for key in self.view().record(id).requests.clone().keys() {
            self.sync_request(id, key);
        }
        self.wake(id);
    }

    /// Lists a request as unmet, or takes it off the list, to match the state. The caller wakes the application.
    pub(super) fn sync_request(&mut self, id: ApplicationId, key: &AskKey) {
        let record = self.view().record(id);
        let unmet = record.requests.get(key).filter(|request| record.is_active && request.anywhere.count > 0);
        let is_opportunistic =
            unmet.is_some_and(|request| request.terms.execution == ExecutionType::Opportunistic);
        let asked = unmet.filter(|_| !is_opportunistic).map(|request| request.terms.partition.clone());
        let Some(app) = self.apps.get_mut(&id) else { return };
        Sign::of(is_opportunistic).update_set(&mut app.opportunistic, key.clone());
        Sign::of(!app.opportunistic.is_empty()).update_set(&mut self.asking_opportunistic, id);

        let listed = app.demands.iter().find(|(_, demand)| demand.requests.contains_key(key));
        let listed = listed.map(|(label, _)| label.clone());
        if listed != asked {
            if let Some(label) = &listed {
                self.unlist_request(id, label, key);
            }
            if let Some(label) = &asked {
                self.list_request(id, label, key);
            }
        }
        self.trim_hold(id, key);
    }

    fn list_request(&mut self, id: ApplicationId, label: &Label, key: &AskKey) {
        self.open_partition(label);
        let Some(app) = self.apps.get_mut(&id) else { return };
        let Some(partition) = self.partitions.get_mut(label) else { return };
        app.demands.entry(label.clone()).or_default().requests.insert(key.clone(), self.now.elapsed);
        let is_first = partition.asking.insert(id);
        if is_first {
            partition.edit_user(app, |user| user.asking += 1);
        }
        let view = self.view();
        if let Some(at) = (self.rules.rank_changes_at)(view, view.record(id), self.now.elapsed) {
            self.alarms.set_by(Alarm::Retry(id), at);
        }
    }

    fn unlist_request(&mut self, id: ApplicationId, label: &Label, key: &AskKey) {
        let Some(demand) = self.demand_mut(id, label) else { return };
        demand.requests.remove(key);
        if demand.requests.is_empty() {
            self.drop_demand(id, label);
        }
    }

    pub(super) fn forget_requests(&mut self, id: ApplicationId) {
        for label in self.partitions_asked_by(id) {
            self.drop_demand(id, &label);
        }
        if let Some(app) = self.apps.get_mut(&id) {
            app.opportunistic.clear();
        }
        self.asking_opportunistic.remove(&id);
    }

    fn drop_demand(&mut self, id: ApplicationId, label: &Label) {
        self.set_status(id, label, Status::Unlisted);
        self.set_hold(id, label, None);
        let Some(app) = self.apps.get_mut(&id) else { return };
        let Some(partition) = self.partitions.get_mut(label) else { return };
        app.demands.remove(label);
        partition.asking.remove(&id);
        partition.edit_user(app, |user| user.asking -= 1);
        // With one active user fewer, the other users' limits rise, so this wakes them.
        partition.charge(app.leaf, Sign::Minus, |_| {});
        self.work.needs_pass = true;
    }

    pub(super) fn demand_mut(&mut self, id: ApplicationId, label: &str) -> Option<&mut Demand> {
        self.apps.get_mut(&id)?.demands.get_mut(label)
    }

    pub(super) fn partitions_asked_by(&self, id: ApplicationId) -> Vec<Label> {
        self.apps.get(&id).map(|app| app.demands.keys().cloned().collect()).unwrap_or_default()
    }

    /// Makes the next pass try an application, in every partition.
    pub(super) fn wake(&mut self, id: ApplicationId) {
        for label in self.partitions_asked_by(id) {
            self.wake_in(id, &label);
        }
        self.work.needs_pass = true;
    }

    pub(super) fn wake_in(&mut self, id: ApplicationId, label: &Label) {
        let Some(demand) = self.apps.get(&id).and_then(|app| app.demands.get(label)) else { return };
        let status = match demand.hold {
            Some(_) => Status::AwakeWithHold,
            None => Status::Awake((self.rules.rank_application)(self.view(), id)),
        };
        self.set_status(id, label, status);
    }

    /// Handles `Alarm::Retry`. An application has only one such alarm, so it is set again for the next change of rank.
    pub(super) fn retry(&mut self, id: ApplicationId) {
        let view = self.view();
        let Some(app) = view.find_app(id) else { return };
        let record = view.record(id);
        let changes = app.unmet_since().filter_map(|since| (self.rules.rank_changes_at)(view, record, since));
        if let Some(at) = changes.min() {
            self.alarms.set_by(Alarm::Retry(id), at);
        }
        self.wake(id);
    }

    pub(super) fn put_to_sleep(&mut self, id: ApplicationId, label: &Label, sleep: Sleep) {
        match sleep.hold {
            HoldChange::Release => self.set_hold(id, label, None),
            HoldChange::Keep => {}
            HoldChange::Replace(hold) => self.set_hold(id, label, Some(*hold)),
        }
        self.set_status(id, label, Status::Asleep { room: sleep.room, queue: sleep.queue });
        if let Some(until) = sleep.until {
            self.alarms.set_by(Alarm::Retry(id), until);
        }
    }

    fn set_status(&mut self, id: ApplicationId, label: &Label, status: Status) {
        let Some(app) = self.apps.get_mut(&id) else { return };
        let Some(partition) = self.partitions.get_mut(label) else { return };
        let Some(demand) = app.demands.get_mut(label) else { return };
        let before = mem::replace(&mut demand.status, status.clone());
        if before != status {
            partition.list(app, &before, Sign::Minus);
        }
        partition.list(app, &status, Sign::Plus);
    }

    /// This container, and those of its application before it, now have a limited time to start.
    pub(super) fn start_expiry(&mut self, last: ContainerId) {
        let expiry = self.timers.allocation_expiry;
        self.alarms.set_unused(last, self.now.elapsed.saturating_add(expiry), expiry / EXPIRY_SLOTS);
    }

    /// If the update that is being delivered is an increase, the master has a limited time to take it to the node.
    pub(super) fn start_increase_expiry(&mut self, id: ContainerId) {
        let record = self.view().record(id.application());
        if record.undelivered_updates.get(&id) == Some(&UpdateKind::Increase)
            && record.rollback_sizes.contains_key(&id)
            && !self.tree.settings().updates_reach_nodes
        {
            self.alarm_in(self.timers.allocation_expiry, Alarm::UnusedIncrease(id));
        }
    }

    /// After a failover, each container or increase that is delivered and unused gets the full time again.
    pub(super) fn restart_expiries(&mut self) {
        for record in self.state.applications.clone().values() {
            if let Some(last) = record.unused().last() {
                self.start_expiry(last);
            }
            for id in record.rollback_sizes.keys() {
                self.alarm_in(self.timers.allocation_expiry, Alarm::UnusedIncrease(*id));
            }
        }
    }
}
