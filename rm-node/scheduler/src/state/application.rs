//! One application's asks and containers.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use model::records::{
    ANYWHERE, AttemptId, Container, ContainerId, ExitStatus, Preempted, Resources, Timestamp, UpdateKind,
};
use serde::{Deserialize, Serialize};

use super::allocation::{ContainerAllocation, ContainerAllocations};
use super::decision::{AppChange, LeafQueue, PendingUpdate};
use super::request::{AskKey, MatchedRows, SchedulerRequest};
use super::{Admission, Label};
use crate::resources::Sign;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SchedulerApplication {
    pub admission: Arc<Admission>,
    pub leaf: LeafQueue,
    pub priority: i32,
    /// It has passed the limits on masters and on parallel applications.
    pub is_active: bool,
    pub attempt: AttemptId,
    pub phase: AskPhase,
    /// The number of the attempt's latest container.
    pub last_number: i64,
    /// The hosts where an earlier master failed.
    pub master_blacklist: Vec<String>,
    pub blacklist: OrdSet<String>,
    pub requests: OrdMap<AskKey, Arc<SchedulerRequest>>,
    /// How many rows `requests` has in all.
    pub rows: usize,
    /// Every partition that it has asked for.
    pub labels: OrdSet<Label>,
    pub containers: ContainerAllocations,
    /// The grants that the master has yet to receive.
    pub undelivered: OrdMap<ContainerId, MatchedRows>,
    /// The increases and promotions that wait for room.
    pub pending_updates: OrdMap<ContainerId, PendingUpdate>,
    /// The updates that are charged, and that the master has yet to receive.
    pub undelivered_updates: OrdMap<ContainerId, UpdateKind>,
    /// For each increase that its node has not reported, the last size that the node did report.
    pub rollback_sizes: OrdMap<ContainerId, Resources>,
    pub meter: UsageMeter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum AskPhase {
    /// No attempt may ask for anything.
    Closed,
    /// The only request is for the master's container.
    AwaitingMaster,
    Open,
}

/// The container that a change has granted, updated or ended, before and after the change.
#[derive(Default)]
pub(crate) struct AllocationDelta {
    before: Option<Arc<ContainerAllocation>>,
    after: Option<Arc<ContainerAllocation>>,
}

impl AllocationDelta {
    pub(crate) fn is_master(&self) -> bool {
        self.signed().any(|(allocation, _)| allocation.is_master)
    }

    /// What to take out of the counters, and then what to add to them.
    pub(crate) fn signed(&self) -> impl Iterator<Item = (&ContainerAllocation, Sign)> {
        let signed = [(&self.before, Sign::Minus), (&self.after, Sign::Plus)];
        signed.into_iter().filter_map(|(allocation, sign)| Some((allocation.as_deref()?, sign)))
    }
}

/// An application's usage of guaranteed containers, now and summed over time.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct UsageMeter {
    pub used: Resources,
    /// `spent` is the sum up to this time.
    spent_until: Timestamp,
    spent: ResourceTime,
    pub preempted: ResourceTime,
    pub losses: Preempted,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ResourceTime {
    memory_mb_ms: i128,
    vcore_ms: i128,
    custom_ms: BTreeMap<Arc<str>, i128>,
}

impl ResourceTime {
    fn plus(&self, amount: &Resources, from: Timestamp, to: Timestamp) -> Self {
        let millis = i128::from(to.saturating_sub(from).max(0));
        let mut custom_ms = self.custom_ms.clone();
        for custom in amount.custom() {
            let sum = custom_ms.entry(custom.name.clone()).or_default();
            *sum = sum.saturating_add(millis * i128::from(custom.amount));
        }
        Self {
            custom_ms,
            memory_mb_ms: self.memory_mb_ms.saturating_add(millis * i128::from(amount.memory_mb)),
            vcore_ms: self.vcore_ms.saturating_add(millis * i128::from(amount.vcores)),
        }
    }

    /// Returns memory seconds and vcore seconds.
    pub(super) fn seconds(&self) -> [i64; 2] {
        [self.memory_mb_ms, self.vcore_ms].map(in_seconds)
    }

    pub(super) fn custom_seconds(&self) -> BTreeMap<String, i64> {
        self.custom_ms.iter().map(|(name, millis)| (name.to_string(), in_seconds(*millis))).collect()
    }
}

fn in_seconds(millis: i128) -> i64 {
    (millis / 1000).try_into().unwrap_or(i64::MAX)
}

impl UsageMeter {
    pub(super) fn spent(&self, now: Timestamp) -> ResourceTime {
        self.spent.plus(&self.used, self.spent_until, now)
    }

    fn advance(&mut self, now: Timestamp) {
        if now != self.spent_until {
            self.spent = self.spent(now);
            self.spent_until = now;
        }
    }
}

impl SchedulerApplication {
    pub(super) fn new(admission: Arc<Admission>, leaf: LeafQueue) -> Self {
        Self {
            leaf,
            priority: admission.priority,
            is_active: false,
            attempt: admission.id.attempt(0),
            phase: AskPhase::Closed,
            last_number: 0,
            master_blacklist: Vec::new(),
            blacklist: OrdSet::new(),
            requests: OrdMap::new(),
            rows: 0,
            labels: OrdSet::new(),
            containers: ContainerAllocations::default(),
            undelivered: OrdMap::new(),
            pending_updates: OrdMap::new(),
            undelivered_updates: OrdMap::new(),
            rollback_sizes: OrdMap::new(),
            meter: UsageMeter::default(),
            admission,
        }
    }

    /// The current attempt's master, while it has a container.
    pub(crate) fn master(&self) -> Option<&ContainerAllocation> {
        let first = self.containers.get(&self.attempt.container(1))?;
        first.is_master.then_some(first)
    }

    pub(crate) fn pending_containers(&self) -> u64 {
        self.requests.values().map(|request| u64::from(request.anywhere.count)).sum()
    }

    /// The containers that were delivered, and that their nodes have not reported.
    pub(crate) fn unused(&self) -> impl Iterator<Item = ContainerId> {
        let unstarted = self.containers.values().filter(|allocation| !allocation.is_started);
        unstarted.map(|allocation| allocation.container.id).filter(|id| !self.undelivered.contains_key(id))
    }

    /// The caller updates `meter.used` and the node's usage from the result.
    pub(super) fn apply(&mut self, change: &AppChange) -> AllocationDelta {
        match change {
            AppChange::Moved(leaf) => {
                self.leaf = leaf.clone();
                self.is_active = false;
            }
            AppChange::Prioritised(priority) => self.priority = *priority,
            AppChange::Activated => self.is_active = true,
            AppChange::AttemptStarted { number, master_blacklist } => {
                self.attempt.number = *number;
                self.last_number = 0;
                self.master_blacklist = master_blacklist.clone();
                let is_managed = !self.admission.master_asks.is_empty();
                self.phase = if is_managed { AskPhase::AwaitingMaster } else { AskPhase::Open };
            }
            AppChange::Closed => self.drop_requests(AskPhase::Closed),
            AppChange::Blacklisted(change) => {
                self.blacklist.extend(change.additions.iter().cloned());
                for name in &change.removals {
                    self.blacklist.remove(name);
                }
            }
            AppChange::Asked(key, row) => {
                if row.location == ANYWHERE && row.asked.count > 0 {
                    self.labels.insert(row.terms.partition.clone());
                }
                if !self.requests.contains_key(key) {
                    self.requests.insert(key.clone(), Arc::default());
                    self.rows += 1;
                }
                self.edit_request(key, |request| request.set(row));
            }
            AppChange::Granted { container, use_index, matched, is_borrowed, at } => {
                let allocation = ContainerAllocation {
                    container: container.clone(),
                    use_index: *use_index,
                    granted: *at,
                    is_master: self.phase == AskPhase::AwaitingMaster,
                    is_borrowed: *is_borrowed,
                    is_started: false,
                };
                return AllocationDelta { before: None, after: Some(self.grant(allocation, matched)) };
            }
            AppChange::Delivered(last) => {
                while let Some(id) = self.undelivered.get_min().map(|(id, _)| *id).filter(|id| id <= last)
                    && let Some(matched) = self.undelivered.remove(&id)
                {
                    self.edit_request(&matched.key, SchedulerRequest::deliver);
                }
            }
            AppChange::Started(id) => return self.start(*id).unwrap_or_default(),
            AppChange::Ended { id, exit, at } => {
                return AllocationDelta { before: self.end(*id, *exit, *at), after: None };
            }
            AppChange::UpdateRequested(id, update) => set(&mut self.pending_updates, *id, update.clone()),
            AppChange::Updated { id, kind, size, execution, at } => {
                self.meter.advance(*at);
                self.undelivered_updates.insert(*id, *kind);
                let before = self.containers.get(id).cloned();
                self.edit_allocation(*id, |ContainerAllocation { container, .. }| {
                    container.size = size.clone();
                    container.execution = *execution;
                });
                return AllocationDelta { before, after: self.containers.get(id).cloned() };
            }
            AppChange::UpdateDelivered(id) => {
                self.undelivered_updates.remove(id);
                self.edit_allocation(*id, |ContainerAllocation { container, .. }| {
                    container.version = container.version.saturating_add(1);
                });
            }
            AppChange::RollbackSizeSet(id, size) => set(&mut self.rollback_sizes, *id, size.clone()),
        }
        AllocationDelta::default()
    }

    fn grant(&mut self, allocation: ContainerAllocation, matched: &MatchedRows) -> Arc<ContainerAllocation> {
        let Container { id, task, .. } = allocation.container;
        if allocation.is_master {
            self.drop_requests(AskPhase::Open);
        } else {
            self.edit_request(&matched.key, |request| request.take(matched, task));
            self.undelivered.insert(id, matched.clone());
        }
        self.meter.advance(allocation.granted);
        self.last_number = id.number;
        let allocation = Arc::new(allocation);
        self.containers.insert(allocation.clone());
        allocation
    }

    /// Only an opportunistic container counts differently once it has started, so only that has a delta.
    fn start(&mut self, id: ContainerId) -> Option<AllocationDelta> {
        let allocation = self.containers.get_mut(&id)?;
        let before = allocation.charge().is_none().then(|| Arc::new(allocation.clone()));
        allocation.is_started = true;
        before.is_some().then(|| AllocationDelta { before, after: self.containers.get(&id).cloned() })
    }

    fn end(&mut self, id: ContainerId, exit: ExitStatus, at: Timestamp) -> Option<Arc<ContainerAllocation>> {
        let allocation = self.containers.remove(&id)?;
        self.meter.advance(at);
        if exit == ExitStatus::PREEMPTED {
            self.meter.preempted =
                self.meter.preempted.plus(&allocation.container.size, allocation.granted, at);
            let Preempted { size, masters, others } = &mut self.meter.losses;
            *size += &allocation.container.size;
            let count = if allocation.is_master { masters } else { others };
            *count += 1;
        }
        if let Some(matched) = self.undelivered.remove(&id) {
            self.edit_request(&matched.key, |request| request.put_back(&matched, allocation.container.task));
        }
        self.pending_updates.remove(&id);
        self.undelivered_updates.remove(&id);
        self.rollback_sizes.remove(&id);
        Some(allocation)
    }

    fn drop_requests(&mut self, phase: AskPhase) {
        self.phase = phase;
        self.requests = OrdMap::new();
        self.rows = 0;
    }

    fn edit_request(&mut self, key: &AskKey, edit: impl FnOnce(&mut SchedulerRequest)) {
        let Some(request) = self.requests.get_mut(key).map(Arc::make_mut) else { return };
        self.rows = self.rows.saturating_sub(request.rows());
        edit(request);
        if request.is_finished() {
            self.requests.remove(key);
        } else {
            self.rows += request.rows();
        }
    }

    fn edit_allocation(&mut self, id: ContainerId, edit: impl FnOnce(&mut ContainerAllocation)) {
        if let Some(allocation) = self.containers.get_mut(&id) {
            edit(allocation);
        }
    }
}

pub(super) fn set<K: Ord + Clone, V: Clone>(map: &mut OrdMap<K, V>, key: K, value: Option<V>) {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
}
