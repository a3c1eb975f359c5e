//! Read access to the state and the index.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use model::records::{ApplicationId, AttemptId, ContainerId, ExecutionType, NodeId, Now, Resources};

use super::{App, Hold, Index, Node, Nodes, Partition, QueueApplications, Timers};
use crate::queues::{Queue, QueueId, QueueTree, Settings};
use crate::reservations::{ActiveReservations, PlanView};
use crate::resources::sum;
use crate::state::{ContainerAllocation, Label, SchedulerApplication, SchedulerState};

/// All that a rule may see. Nothing can be changed through it.
///
/// A lookup that does not return an `Option` panics on an unknown id, so give it only ids that the view gave out.
#[derive(Clone, Copy)]
pub(crate) struct View<'a>(pub(super) &'a Index);

impl<'a> View<'a> {
    pub(crate) fn state(self) -> &'a SchedulerState {
        &self.0.state
    }

    pub(crate) fn tree(self) -> &'a QueueTree {
        &self.0.tree
    }

    pub(crate) fn settings(self) -> &'a Settings {
        self.0.tree.settings()
    }

    pub(crate) fn timers(self) -> Timers {
        self.0.timers
    }

    pub(crate) fn now(self) -> Now {
        self.0.now
    }

    pub(crate) fn needs_pass(self) -> bool {
        self.0.work.needs_pass
    }

    pub(crate) fn next_wake(self) -> Option<Duration> {
        if self.needs_pass() { Some(self.now().elapsed) } else { self.0.alarms.next() }
    }

    pub(crate) fn partitions(self) -> &'a BTreeMap<Label, Partition> {
        &self.0.partitions
    }

    pub(crate) fn partition(self, label: &str) -> &'a Partition {
        &self.0.partitions[label]
    }

    /// Leaves out the partitions whose label has been removed. The index keeps those, because asks may still name them.
    pub(crate) fn live_partitions(self) -> impl Iterator<Item = &'a Partition> {
        let is_live = move |label: &Label| label.is_empty() || self.state().labels.contains_key(label);
        self.partitions().values().filter(move |partition| is_live(&partition.label))
    }

    pub(crate) fn nodes(self) -> &'a Nodes {
        &self.0.nodes
    }

    pub(crate) fn node(self, id: &NodeId) -> &'a Node {
        &self.0.nodes[id]
    }

    pub(crate) fn allocations_on(self, node: &NodeId) -> Vec<Arc<ContainerAllocation>> {
        let containers = self.nodes().get(node).into_iter().flat_map(|node| &node.containers);
        containers.filter_map(|id| self.state().allocation(*id).cloned()).collect()
    }

    /// The index's entry for an application.
    pub(crate) fn app(self, id: ApplicationId) -> &'a App {
        &self.0.apps[&id]
    }

    pub(crate) fn find_app(self, id: ApplicationId) -> Option<&'a App> {
        self.0.apps.get(&id)
    }

    /// The state's record of an application.
    pub(crate) fn record(self, id: ApplicationId) -> &'a SchedulerApplication {
        &self.0.state.applications[&id]
    }

    /// Returns `None` unless this is the latest attempt of a live application.
    pub(crate) fn record_of_attempt(self, id: AttemptId) -> Option<&'a SchedulerApplication> {
        self.state().applications.get(&id.application).map(Arc::as_ref).filter(|record| record.attempt == id)
    }

    pub(crate) fn leaf_of(self, id: ApplicationId) -> &'a Queue {
        &self.tree()[self.app(id).leaf]
    }

    /// The partition of the master's node, or else the partition that the master asks for.
    pub(crate) fn master_partition(self, id: ApplicationId) -> Label {
        let record = self.record(id);
        match record.master().and_then(|master| self.nodes().get(&master.container.node)) {
            Some(node) => node.partition.clone(),
            None => record.admission.master_label.as_deref().unwrap_or("").into(),
        }
    }

    /// The guaranteed room that an application still asks of a partition. An ask's count may be huge and the sum may
    /// saturate, so it is computed on demand and never kept as a counter.
    pub(crate) fn pending(self, id: ApplicationId, label: &str) -> Resources {
        let record = self.record(id);
        let requests = record.requests.values().filter(|request| {
            *request.terms.partition == *label && request.terms.execution == ExecutionType::Guaranteed
        });
        let mut pending = sum(requests.map(|request| request.pending()));
        for (id, update) in &record.pending_updates {
            let container = &record.containers[id].container;
            if *self.node(&container.node).partition == *label {
                pending += &update.extra_over(&container.size);
            }
        }
        pending
    }

    pub(crate) fn applications_in(self, queue: QueueId) -> &'a QueueApplications {
        self.0.queue_applications.get(&queue).unwrap_or(QueueApplications::EMPTY)
    }

    pub(crate) fn holds_applications(self, queue: &Queue) -> bool {
        self.applications_in(queue.id).len() > 0
    }

    pub(crate) fn queues_with_applications(self) -> impl Iterator<Item = &'a Queue> {
        self.0.queue_applications.keys().map(move |id| &self.tree()[*id])
    }

    pub(crate) fn is_idle_auto_queue(self, path: &str) -> bool {
        let queue = self.tree().get(path).filter(|queue| queue.is_auto_created());
        queue.is_some_and(|queue| queue.children.is_empty() && !self.holds_applications(queue))
    }

    pub(crate) fn is_below(self, leaf: QueueId, ancestor: QueueId) -> bool {
        self.tree().lineage(leaf).any(|queue| queue.id == ancestor)
    }

    pub(crate) fn active_applications_of(self, user: &str) -> &'a BTreeSet<ApplicationId> {
        self.0.active_by_user.get(user).unwrap_or(&QueueApplications::EMPTY.active)
    }

    pub(crate) fn asking_opportunistic(self) -> &'a BTreeSet<ApplicationId> {
        &self.0.asking_opportunistic
    }

    /// Each container that has a pending update, and the room that is kept for the update.
    pub(crate) fn kept_for_updates(self) -> &'a BTreeMap<ContainerId, Resources> {
        &self.0.kept_for_updates
    }

    pub(crate) fn hold_of(self, id: ApplicationId, label: &str) -> Option<&'a Hold> {
        self.find_app(id)?.demands.get(label)?.hold.as_ref()
    }

    /// The application for which a container is being preempted.
    pub(crate) fn claimant_of(self, victim: ContainerId) -> Option<ApplicationId> {
        self.0.victims.get(&victim).copied()
    }

    /// Each container in a partition that is marked for preemption, and its claimant.
    pub(crate) fn victims_in(self, label: &'a str) -> impl Iterator<Item = (ContainerId, ApplicationId)> {
        let victims = self.0.victims.iter().map(|(victim, claimant)| (*victim, *claimant));
        victims.filter(move |(victim, _)| self.is_in_partition(*victim, label))
    }

    pub(crate) fn victims_of(self, claimant: ApplicationId, label: &str) -> Vec<ContainerId> {
        let theirs = self.0.victims.iter().filter(|(_, id)| **id == claimant).map(|(victim, _)| *victim);
        theirs.filter(|victim| self.is_in_partition(*victim, label)).collect()
    }

    fn is_in_partition(self, container: ContainerId, label: &str) -> bool {
        let allocation = self.state().allocation(container);
        allocation.is_some_and(|allocation| *self.node(&allocation.container.node).partition == *label)
    }

    /// A queue's guarantee in the default partition.
    pub(crate) fn guarantee(self, queue: QueueId) -> &'a Resources {
        &self.partition("").queues[&queue].share.guaranteed
    }

    pub(crate) fn active_reservations(self) -> BTreeMap<QueueId, ActiveReservations> {
        self.plans().map(|plan| (plan.queue.id, plan.active())).collect()
    }

    /// The reservable queues. With reservations switched off there are none, though the calendar keeps its contents.
    pub(crate) fn plans(self) -> impl Iterator<Item = PlanView<'a>> {
        let settings = self.settings();
        let plans = self.tree().plans().filter(|_| settings.reservations.enabled);
        plans.map(move |(queue, rules)| PlanView {
            queue,
            rules,
            settings,
            capacity: self.guarantee(queue.id),
            calendar: &self.state().calendar,
            now: self.now().wall,
        })
    }
}
