//! A container is asked for, granted, delivered, started and ended.

use std::collections::BTreeSet;
use std::sync::Arc;

use model::calls::Allocate;
use model::link::ReportedContainer;
use model::records::{
    ApplicationId, AttemptId, Completion, Container, ContainerId, ExitStatus, NodeId, Refusal, UpdateError,
};

use super::{EndedBy, Notice, Scheduler};
use crate::index::IndexChange;
use crate::policy::consider::Grant;
use crate::policy::{allocate, limits};
use crate::state::{
    AppChange, AskKey, AskPhase, AskRow, ContainerAllocation, Delivery, MatchedRows, SchedulerChange,
};

/// One reply has at most this many grants, this many updates and this many preemptions. The rest wait for the next.
const MAX_DELIVERED: usize = 4096;

impl Scheduler {
    /// Takes in the asks, releases, blacklist and updates of an allocate call. With an error, it takes none of them.
    pub fn change(&mut self, attempt: AttemptId, call: &Allocate) -> Result<Vec<UpdateError>, Refusal> {
        let id = attempt.application;
        let Some(record) = self.view().record_of_attempt(attempt).filter(|_| !call.changes_nothing()) else {
            return Ok(Vec::new());
        };
        let rows = allocate::check(self.view(), record, call)?;
        let is_open = record.phase == AskPhase::Open;

        for container in call.releases.iter().filter(|container| container.application() == id) {
            let completion =
                Completion::new(*container, ExitStatus::ABORTED, "Container released by application");
            self.end(completion, EndedBy::Release);
        }
        if !is_open {
            return Ok(Vec::new());
        }
        if !call.blacklist.is_empty() {
            self.commit_to(id, AppChange::Blacklisted(call.blacklist.clone()));
        }
        if rows.is_empty() {
            self.index.note(IndexChange::Woken(id));
        } else {
            self.commit_rows(id, rows);
        }
        Ok(self.request_updates(id, &call.updates))
    }

    pub(super) fn commit_rows(
        &mut self,
        id: ApplicationId,
        rows: impl IntoIterator<Item = (AskKey, AskRow)>,
    ) {
        let changes = rows.into_iter().map(|(key, row)| AppChange::Asked(key, Box::new(row)));
        self.index.commit_all(changes.map(|change| SchedulerChange::Changed(id, change)));
    }

    /// Commits a grant, and takes its number of containers from `budget`.
    pub(super) fn grant(&mut self, id: ApplicationId, grant: &Grant, budget: &mut usize) {
        for (node, &count) in &grant.slots {
            for _ in 0..count {
                self.grant_one(id, &grant.key, node);
            }
            *budget = budget.saturating_sub(count as usize);
        }
    }

    fn grant_one(&mut self, id: ApplicationId, key: &AskKey, node: &NodeId) {
        let view = self.index.view();
        let record = view.record(id);
        let node = view.node(node);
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
        if record.phase == AskPhase::AwaitingMaster {
            self.notices.push(Notice::MasterGranted(container.clone()));
        }
        let locations =
            [&*node.id.host, &*node.spec.rack].into_iter().filter(|name| request.location(name).is_some());
        let granted = AppChange::Granted {
            container,
            use_index: node.use_index,
            matched: MatchedRows { key: key.clone(), locations: locations.map(str::to_owned).collect() },
            is_borrowed: node.partition != request.terms.partition,
            at: view.now().wall,
        };
        self.commit_to(id, granted);
    }

    /// Hands over what is new for an attempt. From now on its master has a limited time to use the containers.
    pub fn deliver(&mut self, attempt: AttemptId) -> Delivery {
        let id = attempt.application;
        let cluster_nodes = self.view().nodes().len().try_into().unwrap_or(u32::MAX);
        let Some(record) = self.view().record_of_attempt(attempt) else {
            return Delivery { cluster_nodes, ..Delivery::default() };
        };
        let priority = record.priority;
        let undelivered = record.undelivered.keys().take(MAX_DELIVERED);
        let granted: Vec<Container> = undelivered.map(|id| record.containers[id].container.clone()).collect();
        let updates = record.undelivered_updates.iter().take(MAX_DELIVERED);
        let updates: Vec<_> = updates.map(|(id, kind)| (*id, *kind)).collect();
        if record.undelivered.len().max(record.undelivered_updates.len()) > MAX_DELIVERED {
            self.index.note(IndexChange::MoreToDeliver(attempt));
        }
        if let Some(last) = granted.last() {
            self.commit_to(id, AppChange::Delivered(last.id));
        }
        let mut updated = Vec::new();
        for (container, kind) in updates {
            if let Some(container) = self.deliver_update(container, kind) {
                updated.push((kind, container));
            }
        }
        Delivery {
            granted,
            updated,
            headroom: limits::headroom(self.view(), id),
            cluster_nodes,
            preempting: self.view().app(id).preempting.iter().take(MAX_DELIVERED).copied().collect(),
            priority,
        }
    }

    /// A node reports containers that it has. With `whole`, the report lists all of them. Only a container that the
    /// node has reported before can be lost, because any other may still be on its way to the node.
    pub fn reconcile_containers(&mut self, node: &NodeId, reported: &[ReportedContainer], whole: bool) {
        for report in reported {
            match self.allocation_on(node, report.id).cloned() {
                Some(allocation) => self.confirm(&allocation, report, whole),
                None => self.notices.push(Notice::Stray { node: node.clone(), id: report.id }),
            }
        }
        if whole {
            let reported: BTreeSet<ContainerId> = reported.iter().map(|report| report.id).collect();
            for allocation in self.view().allocations_on(node) {
                let id = allocation.container.id;
                if allocation.is_started && !reported.contains(&id) {
                    let why = "Container is lost: its node no longer reports it";
                    self.end(Completion::new(id, ExitStatus::ABORTED, why), EndedBy::Node);
                }
            }
        }
    }

    fn allocation_on(&self, node: &NodeId, id: ContainerId) -> Option<&Arc<ContainerAllocation>> {
        self.state().allocation(id).filter(|allocation| allocation.container.node == *node)
    }

    fn confirm(&mut self, allocation: &ContainerAllocation, report: &ReportedContainer, whole: bool) {
        let id = allocation.container.id;
        if !allocation.is_started {
            self.commit_to(id.application(), AppChange::Started(id));
        }
        // An earlier notice or order may have been lost if the node has just connected, or has just got the container.
        let may_have_missed = whole || !allocation.is_started;
        if allocation.is_master && may_have_missed {
            self.notices.push(Notice::MasterStarted(id));
        }
        self.reconcile_update(&allocation.container, report, may_have_missed);
    }

    /// A node reports that a container has ended. Only the first end counts, and only from the container's own node.
    pub fn finish(&mut self, node: &NodeId, completion: Completion) {
        if self.allocation_on(node, completion.id).is_some() {
            self.end(completion, EndedBy::Node);
        }
    }

    pub(super) fn kill(&mut self, id: ContainerId, exit: ExitStatus, why: &str) {
        self.end(Completion::new(id, exit, why), EndedBy::Scheduler);
    }

    fn end(&mut self, completion: Completion, by: EndedBy) {
        let id = completion.id;
        let Some(record) = self.state().applications.get(&id.application()) else { return };
        let Some(allocation) = record.containers.get(&id).cloned() else { return };
        let was_acquired = !record.undelivered.contains_key(&id);
        let at = self.view().now().wall;
        self.commit_to(id.application(), AppChange::Ended { id, exit: completion.exit, at });
        if was_acquired {
            let ContainerAllocation { container, is_master, .. } = Arc::unwrap_or_clone(allocation);
            self.notices.push(Notice::Ended { container, is_master, completion, by });
        }
    }

    /// Kills the containers of one application, up to `last`, that were delivered and never started.
    pub(super) fn expire_unused(&mut self, last: ContainerId) {
        let Some(record) = self.state().applications.get(&last.application()) else { return };
        let expired: Vec<_> = record.unused().take_while(|id| *id <= last).collect();
        for id in expired {
            self.kill(id, ExitStatus::ABORTED, "Container expired since it was unused");
        }
    }
}
