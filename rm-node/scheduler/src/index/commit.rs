//! Every way to change the index.
//!
//! [`Index::commit`] makes a change that is logged, and [`Index::note`] makes one that only this leader knows of.
//! Both wake the applications that the change may help. The `take_` methods hand over what has accumulated.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use model::records::{ApplicationId, AttemptId, Container, ContainerId, NodeId, Now, Resources, UpdateKind};

use super::{Alarm, Blocked, Index, Preemption, Sleep};
use crate::queues::{QueueId, QueueTree};
use crate::reservations::ActiveReservations;
use crate::resources::Sign;
use crate::state::{AllocationDelta, AppChange, Decision, Label, Limits, SchedulerChange};

/// When an application leaves, the next pass examines this many of those that wait in its leaf. The rest are
/// examined within a heartbeat interval.
const EXAMINED_AT_ONCE: usize = 64;

/// A change that is not logged, because a new leader can do without it.
pub(crate) enum IndexChange<'a> {
    NodeAccepting(&'a NodeId, bool),
    NodeQueueLength(&'a NodeId, u32),
    /// The next pass is to try the application, in every partition.
    Woken(ApplicationId),
    WokenIn(ApplicationId, &'a Label),
    /// Passes skip the application in this partition until its `Sleep` ends.
    Asleep(ApplicationId, &'a Label, Sleep),
    /// The application loses its hold in this partition, and is woken.
    HoldDropped(ApplicationId, &'a Label),
    /// Passes skip the queue in this partition until its usage changes.
    QueueBlocked(QueueId, &'a Label, Blocked),
    /// An application in this leaf cannot be activated until another one ends.
    ParallelLimitReached(QueueId),
    /// The container's pending update has to wait, and `kept` is the room to keep for it meanwhile.
    UpdateWaiting {
        container: &'a Container,
        kept: Resources,
        is_at_limit: bool,
    },
    /// The victims' grace periods start, and their room is held for the claimant.
    PreemptionStarted(&'a Label, Preemption),
    PreemptionCancelled(ContainerId),
    /// The last delivery to the attempt was full, and more is left.
    MoreToDeliver(AttemptId),
    /// Recomputes the queues' shares if nodes have changed. Doing that on demand lets many changes share the cost.
    SharesRefreshed,
    /// Gives each active reservation its leaf and its present share.
    ReservationsEntitled(&'a BTreeMap<QueueId, ActiveReservations>),
    /// Removes the leaves of ended reservations, which must be empty by now.
    ReservationLeavesRemoved(&'a [QueueId]),
    /// An alarm that is already set for an earlier time stays as it is.
    AlarmSet(Alarm, Duration),
    AlarmCancelled(Alarm),
}

/// Work that is done once, after all the changes that are committed together.
#[derive(Default)]
struct Deferred {
    /// The application whose asks have changed, which has to be woken.
    asker: Option<ApplicationId>,
    /// The nodes that may have to move to another partition.
    relabelled: Vec<NodeId>,
}

impl Index {
    /// Applies a change to the state, updates the index to match, and keeps the change for the log.
    pub(crate) fn commit(&mut self, change: SchedulerChange) {
        self.commit_all([change]);
    }

    /// Commits several changes as one step. An application is woken once however many of its asks change, and a node
    /// moves straight to its final partition.
    pub(crate) fn commit_all(&mut self, changes: impl IntoIterator<Item = SchedulerChange>) {
        let mut deferred = Deferred::default();
        for change in changes {
            let decision = Decision(change);
            self.apply(&decision, &mut deferred);
            self.decisions.push(decision);
        }
        if let Some(id) = deferred.asker {
            self.wake(id);
        }
        if !deferred.relabelled.is_empty() {
            self.move_relabelled_nodes(deferred.relabelled);
        }
    }

    /// Commits a new queue configuration. A new tree numbers its queues anew, so the index is built again. Holds and
    /// preemptions are dropped, because the limits that called for them may be gone.
    pub(crate) fn commit_queues(&mut self, tree: QueueTree) {
        self.commit(SchedulerChange::Configured {
            source: Arc::new(tree.source().clone()),
            limits: Arc::new(Limits::of(tree.settings())),
            auto_queues: tree.auto_queues().map(|queue| queue.path.clone()).collect(),
        });
        let old = mem::replace(self, self.with_tree(tree));
        self.decisions = old.decisions;
        self.ready = old.ready;
        self.alarms.merge(old.alarms);
        for node in old.nodes.iter() {
            self.set_accepting(&node.id, node.is_accepting);
            self.set_queue_length(&node.id, node.queue_length);
        }
    }

    fn apply(&mut self, decision: &Decision, deferred: &mut Deferred) {
        match &decision.0 {
            SchedulerChange::Changed(id, change) => self.apply_to_application(*id, change, deferred),
            SchedulerChange::Admitted(admission, _) => {
                self.state.apply(decision);
                self.add_application(admission.id);
            }
            SchedulerChange::Removed(id) => {
                self.remove_application(*id);
                self.alarms.cancel(Alarm::Retry(*id));
                self.alarms.cancel_unused(*id);
                self.ready.remove(&self.state.applications[id].attempt);
                self.state.apply(decision);
            }
            SchedulerChange::NodeSet(id, _) => {
                self.state.apply(decision);
                self.reindex_node(id);
            }
            SchedulerChange::NodeRemoved(id) => {
                self.remove_node(id);
                self.state.apply(decision);
            }
            SchedulerChange::LabelAdded(label) => {
                self.state.apply(decision);
                self.open_partition(&label.name.as_str().into());
            }
            SchedulerChange::LabelRemoved(label) => {
                self.state.apply(decision);
                let labelled = self.nodes.iter().filter(|node| node.partition == *label);
                deferred.relabelled.extend(labelled.map(|node| node.id.clone()));
            }
            SchedulerChange::NodeLabelled(id, _) => {
                self.state.apply(decision);
                deferred.relabelled.extend(self.nodes.matching(id).map(|node| node.id.clone()));
            }
            SchedulerChange::QueueCreated(path) => {
                self.state.apply(decision);
                if self.tree.add_auto_queue(path).is_ok() {
                    self.refresh_shares();
                    self.expire_if_idle(path);
                }
            }
            SchedulerChange::QueueRemoved(path) => {
                self.state.apply(decision);
                self.tree.remove_auto_queue(path);
                self.refresh_shares();
            }
            SchedulerChange::Configured { .. } => {
                self.state.apply(decision);
                for victim in self.victims.clone().into_keys() {
                    self.cancel_preemption(victim);
                }
            }
            SchedulerChange::Calendar(_) => self.state.apply(decision),
        }
    }

    fn apply_to_application(&mut self, id: ApplicationId, change: &AppChange, deferred: &mut Deferred) {
        match change {
            AppChange::Moved(_) => {
                self.remove_application(id);
                self.apply_and_count(id, change);
                self.add_application(id);
            }
            AppChange::Prioritised(_) => {
                self.count_application(id, Sign::Minus);
                self.apply_and_count(id, change);
                self.count_application(id, Sign::Plus);
                self.wake(id);
            }
            AppChange::Activated => {
                self.count_application(id, Sign::Minus);
                self.apply_and_count(id, change);
                self.count_application(id, Sign::Plus);
                self.sync_master(id);
                self.sync_requests(id);
                self.work.updates.extend(self.state.applications[&id].pending_updates.keys());
            }
            AppChange::AttemptStarted { .. } => {
                self.apply_and_count(id, change);
                self.sync_master(id);
                self.wake(id);
            }
            AppChange::Closed => {
                self.forget_requests(id);
                self.apply_and_count(id, change);
            }
            AppChange::Blacklisted(_) => {
                self.apply_and_count(id, change);
                for label in self.partitions_asked_by(id) {
                    self.drop_hold(id, &label);
                }
            }
            AppChange::Asked(key, _) => {
                self.apply_and_count(id, change);
                self.sync_request(id, key);
                let earlier = deferred.asker.replace(id);
                if let Some(other) = earlier.filter(|other| *other != id) {
                    self.wake(other);
                }
            }
            AppChange::Granted { container, matched, .. } => {
                self.use_hold(id, &matched.key, &container.node);
                let delta = self.apply_and_count(id, change);
                if delta.is_master() {
                    self.sync_master(id);
                    self.start_expiry(container.id);
                } else {
                    self.ready.insert(container.id.attempt);
                }
                // A gang is granted whole, so only its last container changes what the application waits for.
                let request = || self.view().record(id).requests.get(&matched.key);
                if !self.apps[&id].is_gang || request().is_none_or(|request| request.anywhere.count == 0) {
                    self.sync_request(id, &matched.key);
                    self.wake(id);
                }
            }
            AppChange::Delivered(last) => {
                self.apply_and_count(id, change);
                self.start_expiry(*last);
            }
            AppChange::Started(_) => {
                self.apply_and_count(id, change);
            }
            AppChange::Ended { id: container, .. } => {
                let record = &self.state.applications[&id];
                let restored_ask = record.undelivered.get(container).map(|matched| matched.key.clone());
                if record.rollback_sizes.contains_key(container) {
                    self.alarms.cancel(Alarm::UnusedIncrease(*container));
                }
                self.remove_pending_update(*container);
                self.cancel_preemption(*container);
                let delta = self.apply_and_count(id, change);
                if delta.is_master() {
                    self.sync_master(id);
                }
                if let Some(key) = restored_ask {
                    self.sync_request(id, &key);
                }
                self.wake(id);
                self.review_waiting_later();
            }
            AppChange::UpdateRequested(container, update) => {
                self.remove_pending_update(*container);
                self.apply_and_count(id, change);
                if update.is_some() {
                    self.add_pending_update(*container);
                }
            }
            AppChange::Updated { id: container, kind, .. } => {
                if *kind == UpdateKind::Demote {
                    self.cancel_preemption(*container);
                }
                self.apply_and_count(id, change);
                self.ready.insert(self.state.applications[&id].attempt);
                self.wake(id);
            }
            AppChange::UpdateDelivered(container) => {
                self.start_increase_expiry(*container);
                self.apply_and_count(id, change);
                if self.kept_for_updates.contains_key(container) {
                    self.work.updates.insert(*container);
                    self.work.needs_pass = true;
                }
            }
            AppChange::RollbackSizeSet(container, size) => {
                self.apply_and_count(id, change);
                if size.is_none() {
                    self.alarms.cancel(Alarm::UnusedIncrease(*container));
                }
            }
        }
    }

    /// Applies a change to the state, and recounts the container that it grants, updates or ends.
    fn apply_and_count(&mut self, id: ApplicationId, change: &AppChange) -> AllocationDelta {
        let delta = self.state.apply_to_application(id, change);
        for (allocation, sign) in delta.signed() {
            self.count_allocation(allocation, sign);
        }
        delta
    }

    pub(crate) fn note(&mut self, change: IndexChange) {
        match change {
            IndexChange::NodeAccepting(id, is_accepting) => self.set_accepting(id, is_accepting),
            IndexChange::NodeQueueLength(id, length) => self.set_queue_length(id, length),
            IndexChange::Woken(id) => self.wake(id),
            IndexChange::WokenIn(id, label) => self.wake_in(id, label),
            IndexChange::Asleep(id, label, sleep) => self.put_to_sleep(id, label, sleep),
            IndexChange::HoldDropped(id, label) => self.drop_hold(id, label),
            IndexChange::QueueBlocked(queue, label, why) => self.open_partition(label).block(queue, why),
            IndexChange::ParallelLimitReached(leaf) => {
                self.work.leaves_at_parallel_limit.insert(leaf);
            }
            IndexChange::UpdateWaiting { container, kept, is_at_limit } => {
                self.keep_for_update(container, kept);
                if is_at_limit {
                    self.work.updates_at_limit.insert(container.id);
                }
            }
            IndexChange::PreemptionStarted(label, preemption) => self.start_preemption(label, preemption),
            IndexChange::PreemptionCancelled(victim) => self.cancel_preemption(victim),
            IndexChange::MoreToDeliver(attempt) => {
                self.ready.insert(attempt);
            }
            IndexChange::SharesRefreshed => self.refresh_stale_shares(),
            IndexChange::ReservationsEntitled(plans) => self.entitle_reservations(plans),
            IndexChange::ReservationLeavesRemoved(leaves) => self.remove_reservation_leaves(leaves),
            IndexChange::AlarmSet(alarm, at) => self.alarms.set_by(alarm, at),
            IndexChange::AlarmCancelled(alarm) => self.alarms.cancel(alarm),
        }
    }

    pub(crate) fn advance(&mut self, now: Now) {
        self.now = now;
    }

    /// From here on, any change asks for a further pass.
    pub(crate) fn start_pass(&mut self) {
        self.work.needs_pass = false;
    }

    /// Wakes the sleeping applications of a partition for which something has changed.
    pub(crate) fn wake_sleepers(&mut self, label: &Label) {
        for id in self.open_partition(label).take_woken() {
            self.wake_in(id, label);
        }
    }

    /// Returns the next due alarm that needs a decision. Alarms that only wake applications are handled here.
    pub(crate) fn take_due_alarm(&mut self) -> Option<Alarm> {
        loop {
            let alarm = self.alarms.pop_due(self.now.elapsed)?;
            self.work.needs_pass = true;
            match alarm {
                Alarm::Retry(id) => self.retry(id),
                Alarm::Activation => self.review_all_waiting(),
                _ => return Some(alarm),
            }
        }
    }

    /// The applications that the limits may now allow to be activated, in no order and perhaps with repeats.
    pub(crate) fn take_activation_candidates(&mut self) -> Vec<ApplicationId> {
        let mut candidates = Vec::new();
        for queue in mem::take(&mut self.work.leaves) {
            let examined = if queue == QueueId::ROOT { usize::MAX } else { EXAMINED_AT_ONCE };
            let waiting = self.view().applications_in(queue).waiting.iter().take(examined);
            candidates.extend(waiting.map(|(_, id)| *id));
        }
        candidates.extend(mem::take(&mut self.work.arrivals));
        candidates
    }

    /// The containers whose pending update may now be possible.
    pub(crate) fn take_due_updates(&mut self) -> BTreeSet<ContainerId> {
        let mut due = mem::take(&mut self.work.updates);
        due.append(&mut self.work.updates_at_limit);
        due
    }

    pub(crate) fn take_decisions(&mut self) -> Vec<Decision> {
        mem::take(&mut self.decisions)
    }

    pub(crate) fn take_ready_attempts(&mut self) -> BTreeSet<AttemptId> {
        mem::take(&mut self.ready)
    }
}
