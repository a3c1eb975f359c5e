//! What clients and operators are told about queues and applications.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use model::records::{
    ApplicationId, PartitionReport, QueueCounts, QueueInfo, QueueReport, QueueShare, Resources, Timestamp,
    UsageReport, UserReport,
};
use model::wait::Wait;

use super::Scheduler;
use crate::index::{Partition, View};
use crate::policy::explain::explain;
use crate::policy::limits::{self, LeafLimits};
use crate::queues::{ApplicationOrder, Calculator, Queue, QueueId, QueueOrder, Right};
use crate::resources::sum;
use crate::state::{SchedulerState, User};

/// The figures in applications' reports that the state does not hold.
#[derive(Clone, Debug, Default)]
pub struct DerivedUsage {
    /// For each application, the number of containers for which room is kept, and the amount of that room.
    reserved: BTreeMap<ApplicationId, (u32, Resources)>,
    /// The present guarantee of each leaf that has applications, as a fraction of the cluster.
    fractions: BTreeMap<String, f32>,
}

impl DerivedUsage {
    /// The complete usage report of a live application.
    pub fn of(&self, id: ApplicationId, state: &SchedulerState, now: Timestamp) -> Option<UsageReport> {
        let mut usage = state.usage(id, now)?;
        if let Some((containers, amount)) = self.reserved.get(&id) {
            usage.reserved_containers = (*containers).try_into().unwrap_or(i32::MAX);
            usage.reserved = amount.clone();
            usage.needed += amount;
        }
        if let Some(&fraction) = self.fractions.get(&state.applications.get(&id)?.leaf.path) {
            usage.queue_percent = if fraction > 0.0 { usage.cluster_percent / fraction } else { 0.0 };
        }
        Some(usage)
    }
}

impl Scheduler {
    /// The applications that are not active yet, and those that have unmet asks or pending updates.
    pub fn waiting_applications(&self) -> Vec<ApplicationId> {
        let view = self.view();
        let mut waiting = view.asking_opportunistic().clone();
        waiting.extend(view.applications_in(QueueId::ROOT).waiting.iter().map(|(_, id)| *id));
        waiting.extend(view.partitions().values().flat_map(|partition| &partition.asking));
        waiting.extend(view.kept_for_updates().keys().map(|container| container.application()));
        waiting.into_iter().collect()
    }

    /// Returns each limit that holds back one of the application's first asks or updates.
    pub fn explain(&self, id: ApplicationId) -> Vec<Wait> {
        explain(self.view(), id)
    }

    /// The total capacity of each partition.
    pub fn cluster_size(&self) -> BTreeMap<String, Resources> {
        let size = |partition: &Partition| (partition.label.to_string(), partition.calculator.total.clone());
        self.view().live_partitions().map(size).collect()
    }

    /// How many containers are still asked for.
    pub fn pending_containers(&self) -> u64 {
        self.state().applications.values().map(|record| record.pending_containers()).sum()
    }

    /// The number of containers for which room is kept.
    pub fn reserved_containers(&self) -> usize {
        kept_room(self.view()).map(|(_, count, _)| count as usize).sum()
    }

    pub fn derived_usage(&self) -> DerivedUsage {
        let view = self.view();
        let mut usage = DerivedUsage::default();
        for (id, count, amount) in kept_room(view) {
            let (containers, total) = usage.reserved.entry(id).or_default();
            *containers = containers.saturating_add(count);
            *total += &amount;
        }
        for leaf in view.queues_with_applications().filter(|queue| queue.is_leaf) {
            usage.fractions.insert(leaf.path.clone(), limits::largest_fraction(view, leaf) as f32);
        }
        usage
    }

    /// The largest size that may be asked for, in a queue or in the cluster, given the nodes' sizes.
    pub fn maximum_allocation(&self, queue: Option<&str>) -> Resources {
        limits::largest_container(self.view(), queue.and_then(|queue| self.find_queue(queue)))
    }

    /// The longest that an application in the queue may live.
    pub fn maximum_lifetime(&self, queue: &str) -> Option<Duration> {
        self.find_queue(queue)?.maximum_lifetime
    }

    pub fn counts_vcores(&self) -> bool {
        self.view().settings().calculator == Calculator::Dominant
    }

    /// The field `applications` is left empty.
    pub fn queue_info(&self, queue: &str, with_children: bool, recursive: bool) -> Option<QueueInfo> {
        let levels = match (with_children, recursive) {
            (false, _) => 0,
            (true, false) => 1,
            (true, true) => usize::MAX,
        };
        Some(info(self.view(), self.find_queue(queue)?, levels, &queue_counts(self.view())))
    }

    /// The applications in the queue and below it.
    pub fn queue_applications(&self, queue: &str) -> Vec<ApplicationId> {
        let Some(queue) = self.find_queue(queue) else { return Vec::new() };
        let mut ids: Vec<_> = self.view().applications_in(queue.id).iter().collect();
        ids.sort_unstable();
        ids
    }

    /// Every queue, each followed by the queues below it.
    pub fn queue_reports(&self) -> Vec<QueueReport> {
        let view = self.view();
        let counts = queue_counts(view);
        let mut reports = Vec::new();
        let mut stack = vec![view.tree().root()];
        while let Some(queue) = stack.pop() {
            reports.push(report(view, queue, info(view, queue, 0, &counts)));
            stack.extend(queue.children.iter().rev().map(|child| &view.tree()[*child]));
        }
        reports
    }

    /// The user's rights on every queue, by the queue's full path.
    pub fn queue_rights(&self, user: &User) -> Vec<(String, Vec<Right>)> {
        let tree = self.view().tree();
        let rights = |queue: &Queue| {
            let all = [Right::Submit, Right::Administer].into_iter();
            all.filter(|right| tree.allows(queue, *right, &user.name, &user.groups)).collect()
        };
        tree.iter().map(|queue| (queue.path.clone(), rights(queue))).collect()
    }

    /// For a queue that no longer exists, root's ACL applies.
    pub fn may_administer(&self, queue: &str, user: &User) -> bool {
        let tree = self.view().tree();
        let queue = self.find_queue(queue).unwrap_or(tree.root());
        tree.allows(queue, Right::Administer, &user.name, &user.groups)
    }

    fn find_queue(&self, name: &str) -> Option<&Queue> {
        self.view().tree().find(name).ok()
    }
}

/// Each hold, and each increase for which room is kept: its application, its number of containers and its amount.
fn kept_room(view: View<'_>) -> impl Iterator<Item = (ApplicationId, u32, Resources)> {
    let holds = view.partitions().values().flat_map(move |partition| {
        partition.asking.iter().filter_map(move |id| Some((*id, view.hold_of(*id, &partition.label)?)))
    });
    let increases = view.kept_for_updates().iter().filter(|(_, amount)| !amount.is_zero());
    let increases = increases.map(|(container, amount)| (container.application(), 1, amount.clone()));
    holds.map(|(id, hold)| (id, hold.count, hold.amount())).chain(increases)
}

/// Leaves out the queues that have nothing to count. Ended applications are not counted, because the scheduler has
/// forgotten them.
fn queue_counts(view: View) -> BTreeMap<QueueId, QueueCounts> {
    let mut counts = BTreeMap::<QueueId, QueueCounts>::new();
    let mut users = BTreeSet::new();
    for (id, record) in &view.state().applications {
        let pending = record.pending_containers();
        if pending == 0 {
            continue;
        }
        for queue in view.tree().lineage(view.app(*id).leaf) {
            let is_new_user = users.insert((queue.id, &record.admission.user));
            let counts = counts.entry(queue.id).or_default();
            counts.pending_containers += pending;
            counts.active_users += u64::from(is_new_user);
        }
    }
    for (id, containers, _) in kept_room(view) {
        for queue in view.tree().lineage(view.app(id).leaf) {
            counts.entry(queue.id).or_default().reserved_containers += u64::from(containers);
        }
    }
    counts
}

fn info(view: View, queue: &Queue, levels: usize, counts: &BTreeMap<QueueId, QueueCounts>) -> QueueInfo {
    let applications = view.applications_in(queue.id);
    let preemption = &view.settings().preemption;
    let is_relevant = |partition: &&Partition| {
        queue.partitions.contains_key(&*partition.label)
            || partition.queues[&queue.id].containers > 0
            || queue.labels.allow(&partition.label)
    };
    let partitions = view.live_partitions().filter(is_relevant);
    let children = view.tree().children(queue).filter(|_| levels > 0);
    QueueInfo {
        name: queue.name().to_owned(),
        path: queue.path.clone(),
        state: queue.state(applications.len() > 0),
        weight: view.partition("").queues[&queue.id].share.weight.map(|weight| weight as f32),
        max_parallel_applications: queue.max_parallel_apps.map(|limit| limit.try_into().unwrap_or(i32::MAX)),
        labels: queue.labels.names().into_iter().collect(),
        default_label: queue.default_label.clone(),
        preemption_disabled: queue.preemption_disabled || !preemption.enabled,
        intra_queue_preemption_disabled: queue.intra_queue_preemption_disabled
            || preemption.within_queues.is_none(),
        partitions: partitions
            .map(|partition| (partition.label.to_string(), share(view, queue, partition)))
            .collect(),
        waiting_applications: applications.waiting.len() as u32,
        active_applications: applications.active.len() as u32,
        children: children.map(|child| info(view, child, levels - 1, counts)).collect(),
        applications: Vec::new(),
        counts: Some(counts.get(&queue.id).cloned().unwrap_or_default()),
    }
}

fn share(view: View, queue: &Queue, partition: &Partition) -> QueueShare {
    let usage = &partition.queues[&queue.id];
    let share = &usage.share;
    QueueShare {
        capacity: share.reported_capacity() as f32,
        absolute_capacity: share.absolute_capacity as f32,
        maximum_capacity: share.maximum_capacity as f32,
        absolute_maximum_capacity: share.absolute_maximum_capacity as f32,
        master_fraction: queue.am_fraction_in(&partition.label) as f32,
        used_capacity: partition.calculator.utilization(&usage.used, &share.guaranteed) as f32,
        guaranteed: share.guaranteed.clone(),
        maximum: share.maximum.clone(),
        used: usage.used.clone(),
        reserved: usage.held.clone(),
        pending: sum(view.applications_in(queue.id).iter().map(|id| view.pending(id, &partition.label))),
        containers: usage.containers,
    }
}

fn report(view: View, queue: &Queue, info: QueueInfo) -> QueueReport {
    let mut absolute_use = BTreeMap::new();
    let mut partitions = BTreeMap::new();
    for (label, share) in &info.partitions {
        let partition = view.partition(label);
        let fraction = partition.calculator.utilization(&share.used, &partition.calculator.total);
        absolute_use.insert(label.clone(), fraction as f32);
        if queue.is_leaf {
            partitions.insert(label.clone(), partition_report(view, LeafLimits::new(queue, partition)));
        }
    }
    let (maximum_applications, maximum_applications_per_user) = limits::application_limits(view, queue);
    let ordering = match (queue.is_leaf, queue.application_order, queue.queue_order) {
        (true, ApplicationOrder::Fifo, _) => "fifo",
        (true, ApplicationOrder::Fair { .. }, _) => "fair",
        (false, _, QueueOrder::Utilization) => "utilization",
        (false, _, QueueOrder::PriorityUtilization) => "priority-utilization",
    };
    QueueReport {
        parent: queue.parent.map(|parent| view.tree()[parent].path.clone()),
        is_leaf: queue.is_leaf,
        is_auto_created: queue.is_auto_created(),
        ordering: ordering.to_owned(),
        priority: queue.priority,
        default_application_priority: queue.default_application_priority,
        maximum_allocation: limits::largest_container(view, Some(queue)),
        maximum_applications,
        maximum_applications_per_user,
        minimum_user_limit_percent: queue.minimum_user_limit_percent,
        user_limit_factor: queue.user_limit_factor,
        absolute_use,
        partitions,
        info,
    }
}

fn partition_report(view: View, limits: LeafLimits) -> PartitionReport {
    let applications = view.applications_in(limits.queue.id);
    let mut waiting_by_user = BTreeMap::<&str, u64>::new();
    for (_, id) in &applications.waiting {
        *waiting_by_user.entry(&view.app(*id).user).or_default() += 1;
    }
    let user_report = |(name, count): (&Arc<str>, &u32)| {
        let usage = limits.usage.user(name);
        UserReport {
            name: name.to_string(),
            weight: limits.queue.user_weight(name),
            is_active: usage.asking > 0,
            applications: (*count).into(),
            waiting_applications: waiting_by_user.get(&**name).copied().unwrap_or(0),
            used: usage.used.clone(),
            limit: limits.user_limit(name),
            master_used: usage.masters.clone(),
            master_limit: limits.user_master_limit(name, applications.users.len()),
        }
    };
    PartitionReport {
        master_used: limits.usage.masters.clone(),
        master_limit: limits.master_limit(),
        users: applications.users.iter().map(user_report).collect(),
    }
}
