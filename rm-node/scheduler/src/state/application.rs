//! One application's asks and containers.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use model::records::{
    AttemptId, Container, ContainerId, ExitStatus, Preempted, Resources, Timestamp, UpdateKind,
};
use serde::{Deserialize, Serialize};

use super::allocation::{Lease, Leases};
use super::decision::{Change, Growth, Leaf};
use super::request::{AskKey, Origin, Request};
use crate::resources::Sign;
use crate::{Admission, Label};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Application {
    pub admission: Arc<Admission>,
    pub leaf: Leaf,
    pub priority: i32,
    /// It has passed the limits on masters and on parallel applications.
    pub is_active: bool,
    pub attempt: AttemptId,
    pub phase: Phase,
    /// The number of the attempt's latest container.
    pub last_number: i64,
    /// Hosts where an earlier master failed.
    pub avoid: Vec<String>,
    pub blacklist: OrdSet<String>,
    pub requests: OrdMap<AskKey, Arc<Request>>,
    /// How many rows `requests` has in all.
    pub rows: usize,
    /// Every partition that it has asked for.
    pub labels: OrdSet<Label>,
    pub containers: Leases,
    pub undelivered: OrdMap<ContainerId, Origin>,
    pub growths: OrdMap<ContainerId, Growth>,
    /// Updates that are charged, and that the master has yet to receive.
    pub untold: OrdMap<ContainerId, UpdateKind>,
    /// For each increase that its node has not reported, the last size that it did.
    pub fallbacks: OrdMap<ContainerId, Resources>,
    pub meter: Meter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Phase {
    /// No attempt may ask for anything.
    Closed,
    /// The only request is for the master's container.
    AwaitingMaster,
    Open,
}

/// A container whose charge a change has touched, as it was and as it is.
#[derive(Default)]
pub(crate) struct Shift {
    before: Option<Arc<Lease>>,
    after: Option<Arc<Lease>>,
}

impl Shift {
    pub(crate) fn leases(&self) -> impl Iterator<Item = (&Lease, Sign)> {
        let signed = [(&self.before, Sign::Minus), (&self.after, Sign::Plus)];
        signed.into_iter().filter_map(|(lease, sign)| Some((lease.as_deref()?, sign)))
    }
}

/// Guaranteed use, now and summed over time.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Meter {
    pub used: Resources,
    read: Timestamp,
    spent: Spent,
    pub preempted: Spent,
    pub losses: Preempted,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Spent {
    memory_mb_ms: i128,
    vcore_ms: i128,
    custom_ms: BTreeMap<Arc<str>, i128>,
}

impl Spent {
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

    /// Memory and vcore seconds.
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

impl Meter {
    pub(super) fn spent(&self, now: Timestamp) -> Spent {
        self.spent.plus(&self.used, self.read, now)
    }

    fn advance(&mut self, now: Timestamp) {
        if now != self.read {
            (self.spent, self.read) = (self.spent(now), now);
        }
    }
}

impl Application {
    pub(super) fn new(admission: Arc<Admission>, leaf: Leaf) -> Self {
        Self {
            leaf,
            priority: admission.priority,
            is_active: false,
            attempt: admission.id.attempt(0),
            phase: Phase::Closed,
            last_number: 0,
            avoid: Vec::new(),
            blacklist: OrdSet::new(),
            requests: OrdMap::new(),
            rows: 0,
            labels: OrdSet::new(),
            containers: Leases::default(),
            undelivered: OrdMap::new(),
            growths: OrdMap::new(),
            untold: OrdMap::new(),
            fallbacks: OrdMap::new(),
            meter: Meter::default(),
            admission,
        }
    }

    /// The current attempt's master, while it has a container.
    pub(crate) fn master(&self) -> Option<&Lease> {
        self.containers.get(&self.attempt.container(1)).map(Arc::as_ref).filter(|lease| lease.is_master)
    }

    /// The containers that were delivered, and that their nodes have not reported.
    pub(crate) fn unused(&self) -> impl Iterator<Item = ContainerId> {
        let unstarted =
            self.containers.values().filter(|lease| !lease.is_started).map(|lease| lease.container.id);
        unstarted.filter(|id| !self.undelivered.contains_key(id))
    }

    /// Leaves `meter.used` to the caller, which also books the node.
    pub(super) fn apply(&mut self, change: &Change) -> Shift {
        match change {
            Change::Moved(leaf) => (self.leaf, self.is_active) = (leaf.clone(), false),
            Change::Prioritised(priority) => self.priority = *priority,
            Change::Activated => self.is_active = true,
            Change::AttemptStarted { number, avoid } => {
                (self.attempt.number, self.last_number, self.avoid) = (*number, 0, avoid.clone());
                let is_managed = !self.admission.master_asks.is_empty();
                self.phase = if is_managed { Phase::AwaitingMaster } else { Phase::Open };
            }
            Change::Closed => self.drop_requests(Phase::Closed),
            Change::Blacklisted(change) => {
                self.blacklist.extend(change.additions.iter().cloned());
                for name in &change.removals {
                    self.blacklist.remove(name);
                }
            }
            Change::Asked(key, row) => {
                if row.location == model::records::ANYWHERE && row.place.count > 0 {
                    self.labels.insert(row.terms.partition.clone());
                }
                if !self.requests.contains_key(key) {
                    self.requests.insert(key.clone(), Arc::default());
                    self.rows += 1;
                }
                self.edit_request(key, |request| request.set(row));
            }
            Change::Granted { container, berth, origin, is_borrowed, at } => {
                let lease = Lease {
                    container: container.clone(),
                    berth: *berth,
                    granted: *at,
                    is_master: self.phase == Phase::AwaitingMaster,
                    is_borrowed: *is_borrowed,
                    is_started: false,
                };
                return Shift { before: None, after: Some(self.grant(lease, origin)) };
            }
            Change::Delivered(last) => {
                while let Some(id) = self.undelivered.get_min().map(|(id, _)| *id).filter(|id| id <= last)
                    && let Some(origin) = self.undelivered.remove(&id)
                {
                    self.edit_request(&origin.key, Request::deliver);
                }
            }
            Change::Started(id) => self.edit_lease(*id, |lease| lease.is_started = true),
            Change::Ended { id, exit, at } => {
                return Shift { before: self.end(*id, *exit, *at), after: None };
            }
            Change::Wanted(id, growth) => set(&mut self.growths, *id, growth.clone()),
            Change::Updated { id, kind, size, execution, at } => {
                self.meter.advance(*at);
                self.untold.insert(*id, *kind);
                let before = self.containers.get(id).cloned();
                self.edit_lease(*id, |Lease { container, .. }| {
                    (container.size, container.execution) = (size.clone(), *execution);
                });
                return Shift { before, after: self.containers.get(id).cloned() };
            }
            Change::Told(id) => {
                self.untold.remove(id);
                self.edit_lease(*id, |Lease { container, .. }| {
                    container.version = container.version.saturating_add(1);
                });
            }
            Change::Fallback(id, size) => set(&mut self.fallbacks, *id, size.clone()),
        }
        Shift::default()
    }

    fn grant(&mut self, lease: Lease, origin: &Origin) -> Arc<Lease> {
        let Container { id, task, .. } = lease.container;
        if lease.is_master {
            self.drop_requests(Phase::Open);
        } else {
            self.edit_request(&origin.key, |request| request.take(origin, task));
            self.undelivered.insert(id, origin.clone());
        }
        self.meter.advance(lease.granted);
        self.last_number = id.number;
        let lease = Arc::new(lease);
        self.containers.insert(lease.clone());
        lease
    }

    fn end(&mut self, id: ContainerId, exit: ExitStatus, at: Timestamp) -> Option<Arc<Lease>> {
        let lease = self.containers.remove(&id)?;
        self.meter.advance(at);
        if exit == ExitStatus::PREEMPTED {
            self.meter.preempted = self.meter.preempted.plus(&lease.container.size, lease.granted, at);
            let Preempted { size, masters, others } = &mut self.meter.losses;
            *size += &lease.container.size;
            *(if lease.is_master { masters } else { others }) += 1;
        }
        if let Some(origin) = self.undelivered.remove(&id) {
            self.edit_request(&origin.key, |request| request.put_back(&origin, lease.container.task));
        }
        self.growths.remove(&id);
        self.untold.remove(&id);
        self.fallbacks.remove(&id);
        Some(lease)
    }

    fn drop_requests(&mut self, phase: Phase) {
        (self.phase, self.requests, self.rows) = (phase, OrdMap::new(), 0);
    }

    fn edit_request(&mut self, key: &AskKey, edit: impl FnOnce(&mut Request)) {
        let Some(request) = self.requests.get_mut(key).map(Arc::make_mut) else { return };
        self.rows = self.rows.saturating_sub(request.rows());
        edit(request);
        if request.is_spent() {
            self.requests.remove(key);
        } else {
            self.rows += request.rows();
        }
    }

    fn edit_lease(&mut self, id: ContainerId, edit: impl FnOnce(&mut Lease)) {
        if let Some(lease) = self.containers.get_mut(&id) {
            edit(lease);
        }
    }
}

pub(super) fn set<K: Ord + Clone, V: Clone>(map: &mut OrdMap<K, V>, key: K, value: Option<V>) {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
}
