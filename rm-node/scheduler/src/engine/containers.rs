//! A container is granted, started and ended.

use std::collections::BTreeSet;
use std::sync::Arc;

use model::link::ReportedContainer;
use model::records::{ApplicationId, Completion, Container, ContainerId, ExitStatus, NodeId};

use super::Scheduler;
use crate::Notice;
use crate::index::{Alarm, Slots};
use crate::records::EndedBy;
use crate::state::{AskKey, Change, Lease, Origin, Phase};

/// An unused container expires late by at most this part of its time, which bounds an application's alarms.
const EXPIRY_GRAINS: u32 = 32;

impl Scheduler {
    /// Returns how many containers that is.
    pub(super) fn grant(&mut self, id: ApplicationId, key: &AskKey, slots: &Slots) -> usize {
        self.use_hold(id, key, slots);
        for (node, count) in slots {
            (0..*count).for_each(|_| self.grant_one(id, key, node));
        }
        self.sync_request(id, key);
        self.wake(id);
        slots.values().map(|count| *count as usize).sum()
    }

    fn grant_one(&mut self, id: ApplicationId, key: &AskKey, node: &NodeId) {
        let (record, node) = (self.record_of(id), &self.nodes[node]);
        let Some(request) = record.requests.get(key) else { return };
        let container = Container {
            id: record.attempt.container(record.last_number + 1),
            node: node.id.clone(),
            size: request.terms.size.clone(),
            priority: key.priority,
            request_id: key.request_id,
            execution: request.terms.execution,
            version: 0,
            task: request.tasks.as_ref().and_then(|tasks| tasks.first()),
        };
        let places =
            [&*node.id.host, &*node.spec.rack].into_iter().filter(|name| request.names(name).is_some());
        let origin = Origin { key: key.clone(), places: places.map(str::to_owned).collect() };
        let is_borrowed = node.partition != request.terms.partition;
        let master = (record.phase == Phase::AwaitingMaster).then(|| container.clone());
        let (attempt, berth) = (record.attempt, node.berth);
        self.change_record(id, Change::Granted { container, berth, origin, is_borrowed, at: self.now.wall });
        if let Some(master) = master {
            self.sync_master(id);
            self.await_start(master.id);
            self.notify(Notice::MasterGranted(master));
        } else {
            self.news.insert(attempt);
        }
    }

    /// A node reports that a container has ended. The first end counts, and only its own node's word.
    pub fn finish(&mut self, node: &NodeId, completion: Completion) {
        if self.ledger.lease(completion.id).is_some_and(|lease| lease.container.node == *node) {
            self.end(completion, EndedBy::Node);
        }
    }

    pub(super) fn kill(&mut self, id: ContainerId, exit: ExitStatus, why: &str) {
        self.end(Completion::new(id, exit, why), EndedBy::Scheduler);
    }

    pub(super) fn end(&mut self, completion: Completion, by: EndedBy) {
        let (id, application) = (completion.id, completion.id.application());
        let Some(lease) = self.ledger.lease(id).cloned() else { return };
        let restored = self.record_of(application).undelivered.get(&id).map(|origin| origin.key.clone());
        self.forget_growth(id);
        self.reprieve(id);
        if self.record_of(application).fallbacks.contains_key(&id) {
            self.alarms.cancel(Alarm::UnusedIncrease(id));
        }
        self.change_record(application, Change::Ended { id, exit: completion.exit, at: self.now.wall });
        if lease.is_master {
            self.sync_master(application);
        }
        match restored {
            Some(key) => self.sync_request(application, &key),
            None => {
                let Lease { container, is_master, .. } = Arc::unwrap_or_clone(lease);
                self.notify(Notice::Ended { container, is_master, completion, by });
            }
        }
        self.wake(application);
        self.review_waiting_later();
    }

    /// A node reports containers that it holds; with `whole`, all of them. One that the node has not
    /// reported before may still be on its way there, so only a started one can be lost.
    pub fn node_holds(&mut self, node: &NodeId, held: &[ReportedContainer], whole: bool) {
        for report in held {
            match self.ledger.lease(report.id).filter(|lease| lease.container.node == *node).cloned() {
                Some(lease) => self.confirm(&lease, report, whole),
                None => self.notify(Notice::Stray { node: node.clone(), id: report.id }),
            }
        }
        if whole {
            let held: BTreeSet<ContainerId> = held.iter().map(|report| report.id).collect();
            for lease in self.leases_on(node) {
                if lease.is_started && !held.contains(&lease.container.id) {
                    let why = "Container is lost: its node no longer reports it";
                    self.end(Completion::new(lease.container.id, ExitStatus::ABORTED, why), EndedBy::Node);
                }
            }
        }
    }

    fn confirm(&mut self, lease: &Lease, report: &ReportedContainer, whole: bool) {
        let id = lease.container.id;
        if !lease.is_started {
            self.change_record(id.application(), Change::Started(id));
            if lease.charge().is_none() {
                self.edit_node(&lease.container.node, |node| node.unreported -= 1);
            }
        }
        let may_have_missed_news = whole || !lease.is_started;
        if lease.is_master && may_have_missed_news {
            self.notify(Notice::MasterStarted(id));
        }
        self.reconcile_update(&lease.container, report, may_have_missed_news);
    }

    /// This container, and any before it, now have a limited time to start.
    pub(super) fn await_start(&mut self, last: ContainerId) {
        let expiry = self.timers.allocation_expiry;
        self.alarms.set_unused(last, self.now.elapsed.saturating_add(expiry), expiry / EXPIRY_GRAINS);
    }

    pub(super) fn expire_unused(&mut self, last: ContainerId) {
        let record = self.ledger.applications.get(&last.application());
        let expired = record.into_iter().flat_map(|record| record.unused()).take_while(|id| *id <= last);
        for id in expired.collect::<Vec<_>>() {
            self.kill(id, ExitStatus::ABORTED, "Container expired since it was unused");
        }
    }

    /// After a failover, whatever is delivered and unused gets the full time again.
    pub(super) fn restart_expiries(&mut self) {
        for record in self.ledger.applications.clone().values() {
            record.unused().last().inspect(|last| self.await_start(*last));
            for id in record.fallbacks.keys() {
                self.alarm_in(self.timers.allocation_expiry, Alarm::UnusedIncrease(*id));
            }
        }
    }
}
