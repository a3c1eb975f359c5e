//! What clients and operators are told about queues.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use model::records::{
    ApplicationId, ExecutionType, PartitionReport, QueueCounts, QueueInfo, QueueReport, QueueShare,
    Resources, UserReport,
};

use super::Scheduler;
use super::limits::Allowance;
use crate::index::{Partition, Roster};
use crate::queues::{ApplicationOrder, Calculator, Queue, QueueId, QueueOrder};
use crate::{DerivedUsage, Right, User};

impl Scheduler {
    /// By partition.
    pub fn cluster_size(&self) -> BTreeMap<String, Resources> {
        self.live_partitions()
            .map(|partition| (partition.label.to_string(), partition.measure.total.clone()))
            .collect()
    }

    /// By partition.
    pub fn node_counts(&self) -> BTreeMap<String, usize> {
        self.live_partitions().map(|partition| (partition.label.to_string(), partition.nodes.len())).collect()
    }

    /// How many containers are still asked for.
    pub fn pending_containers(&self) -> u64 {
        let requests =
            self.ledger.applications.values().flat_map(|application| application.requests.values());
        requests.map(|request| u64::from(request.anywhere.count)).sum()
    }

    /// For how many containers room is kept.
    pub fn reserved_containers(&self) -> usize {
        self.reserved().map(|(_, count, _)| count as usize).sum()
    }

    /// Each hold, and each increase for which room is kept, with its application and its number of containers.
    fn reserved(&self) -> impl Iterator<Item = (ApplicationId, u32, Resources)> {
        let holders = self.partitions.values().flat_map(|partition| {
            partition.wanting.iter().filter_map(|id| Some((*id, self.hold_of(*id, &partition.label)?)))
        });
        let promises = self.promises.iter().filter(|(_, amount)| !amount.is_zero());
        let increases = promises.map(|(container, amount)| (container.application(), 1, amount.clone()));
        holders.map(|(id, hold)| (id, hold.count, hold.amount())).chain(increases)
    }

    pub fn derived_usage(&self) -> DerivedUsage {
        let mut usage = DerivedUsage::default();
        for (id, count, amount) in self.reserved() {
            let (containers, sum) = usage.reserved.entry(id).or_default();
            *containers = containers.saturating_add(count);
            *sum += &amount;
        }
        let leaves = self.rosters.keys().map(|id| &self.tree[*id]).filter(|queue| queue.is_leaf);
        usage.fractions =
            leaves.map(|leaf| (leaf.path.clone(), self.largest_fraction(leaf) as f32)).collect();
        usage
    }

    /// A partition outlasts its label while asks may still name it.
    pub(super) fn live_partitions(&self) -> impl Iterator<Item = &Partition> {
        let all = self.partitions.values();
        all.filter(|partition| {
            partition.label.is_empty() || self.ledger.labels.contains_key(&partition.label)
        })
    }

    /// The largest size that may be asked for, in a queue or in the cluster, given the nodes' sizes.
    pub fn maximum_allocation(&self, queue: Option<&str>) -> Resources {
        self.largest_container(queue.and_then(|queue| self.tree.find(queue).ok()))
    }

    /// The longest that an application in the queue may live.
    pub fn maximum_lifetime(&self, queue: &str) -> Option<Duration> {
        self.tree.find(queue).ok()?.maximum_lifetime
    }

    pub fn counts_vcores(&self) -> bool {
        self.tree.settings().calculator == Calculator::Dominant
    }

    /// Its `applications` are left empty.
    pub fn queue_info(&self, queue: &str, with_children: bool, recursive: bool) -> Option<QueueInfo> {
        let levels = if !with_children {
            0
        } else if recursive {
            usize::MAX
        } else {
            1
        };
        Some(self.info(self.tree.find(queue).ok()?, levels, &self.queue_counts()))
    }

    /// For the queues that have something to count. The scheduler knows nothing of ended applications.
    fn queue_counts(&self) -> BTreeMap<QueueId, QueueCounts> {
        let mut counts = BTreeMap::<QueueId, QueueCounts>::new();
        let mut users = BTreeSet::new();
        for (id, application) in &self.ledger.applications {
            let pending: u64 = application.requests.values().map(|it| u64::from(it.anywhere.count)).sum();
            for queue in self.tree.lineage(self.apps[id].leaf).filter(|_| pending > 0) {
                let is_new_user = users.insert((queue.id, &application.admission.user));
                let counts = counts.entry(queue.id).or_default();
                counts.pending_containers += pending;
                counts.active_users += u64::from(is_new_user);
            }
        }
        for (id, containers, _) in self.reserved() {
            for queue in self.tree.lineage(self.apps[&id].leaf) {
                counts.entry(queue.id).or_default().reserved_containers += u64::from(containers);
            }
        }
        counts
    }

    fn info(&self, queue: &Queue, levels: usize, counts: &BTreeMap<QueueId, QueueCounts>) -> QueueInfo {
        let roster = self.roster(queue.id);
        let is_relevant = |partition: &&Partition| {
            let is_configured = queue.partitions.contains_key(&*partition.label);
            is_configured
                || partition.accounts[&queue.id].containers > 0
                || queue.labels.allow(&partition.label)
        };
        let partitions = self.live_partitions().filter(is_relevant);
        let children = self.tree.children(queue).filter(|_| levels > 0);
        QueueInfo {
            name: queue.name().to_owned(),
            path: queue.path.clone(),
            state: queue.state(roster.len() > 0),
            weight: self.partitions[""].accounts[&queue.id].share.weight.map(|weight| weight as f32),
            max_parallel_applications: queue
                .max_parallel_apps
                .map(|limit| limit.try_into().unwrap_or(i32::MAX)),
            labels: queue.labels.names().into_iter().collect(),
            default_label: queue.default_label.clone(),
            preemption_disabled: queue.preemption_disabled || !self.tree.settings().preemption.enabled,
            intra_queue_preemption_disabled: queue.intra_queue_preemption_disabled
                || self.tree.settings().preemption.within_queues.is_none(),
            partitions: partitions
                .map(|partition| (partition.label.to_string(), self.share(queue, partition)))
                .collect(),
            waiting_applications: roster.waiting.len() as u32,
            active_applications: roster.active.len() as u32,
            children: children.map(|child| self.info(child, levels - 1, counts)).collect(),
            applications: Vec::new(),
            counts: Some(counts.get(&queue.id).cloned().unwrap_or_default()),
        }
    }

    fn share(&self, queue: &Queue, partition: &Partition) -> QueueShare {
        let (account, measure) = (&partition.accounts[&queue.id], &partition.measure);
        let share = &account.share;
        let pending = self.roster(queue.id).iter().map(|id| self.pending(id, &partition.label));
        QueueShare {
            capacity: share.reported_capacity() as f32,
            absolute_capacity: share.absolute_capacity as f32,
            maximum_capacity: share.maximum_capacity as f32,
            absolute_maximum_capacity: share.absolute_maximum_capacity as f32,
            master_fraction: queue.am_fraction_in(&partition.label) as f32,
            used_capacity: measure.utilization(&account.used, &share.guaranteed) as f32,
            guaranteed: share.guaranteed.clone(),
            maximum: share.maximum.clone(),
            used: account.used.clone(),
            reserved: account.held.clone(),
            pending: pending.fold(Resources::ZERO, |sum, more| sum.plus(&more)),
            containers: account.containers,
        }
    }

    /// The guaranteed room that an application still asks of a partition. Counts may be huge, so this is
    /// summed when it is wanted, where it may saturate, and never kept as a tally.
    pub(super) fn pending(&self, id: ApplicationId, label: &str) -> Resources {
        let record = self.record_of(id);
        let requests = record.requests.values().filter(|request| {
            *request.terms.partition == *label && request.terms.execution == ExecutionType::Guaranteed
        });
        let leases = record.growths.iter().map(|(id, growth)| (&record.containers[id].container, growth));
        let growths = leases.filter(|(container, _)| *self.nodes[&container.node].partition == *label);
        let extras = growths.map(|(container, growth)| growth.beyond(&container.size));
        requests
            .map(|request| request.pending())
            .chain(extras)
            .fold(Resources::ZERO, |sum, more| sum.plus(&more))
    }

    /// In the queue and below it.
    pub fn queue_applications(&self, queue: &str) -> Vec<ApplicationId> {
        let roster = self.tree.find(queue).into_iter().flat_map(|queue| self.roster(queue.id).iter());
        let mut ids: Vec<_> = roster.collect();
        ids.sort_unstable();
        ids
    }

    /// Every queue, each followed by those below it.
    pub fn queue_reports(&self) -> Vec<QueueReport> {
        let (mut reports, mut stack) = (Vec::new(), vec![self.tree.root()]);
        let counts = self.queue_counts();
        while let Some(queue) = stack.pop() {
            reports.push(self.report(queue, self.info(queue, 0, &counts)));
            stack.extend(queue.children.iter().rev().map(|child| &self.tree[*child]));
        }
        reports
    }

    fn report(&self, queue: &Queue, info: QueueInfo) -> QueueReport {
        let labels = info.partitions.keys().filter(|_| queue.is_leaf);
        let partitions =
            labels.map(|label| (label.clone(), self.partition_report(self.allowance(queue.id, label))));
        let absolute_use = info.partitions.iter().map(|(label, share)| {
            let measure = &self.partitions[label.as_str()].measure;
            (label.clone(), measure.utilization(&share.used, &measure.total) as f32)
        });
        let (maximum_applications, maximum_applications_per_user) = self.application_limits(queue);
        let ordering = match (queue.is_leaf, queue.application_order, queue.queue_order) {
            (true, ApplicationOrder::Fifo, _) => "fifo",
            (true, ApplicationOrder::Fair { .. }, _) => "fair",
            (false, _, QueueOrder::Utilization) => "utilization",
            (false, _, QueueOrder::PriorityUtilization) => "priority-utilization",
        };
        QueueReport {
            parent: queue.parent.map(|parent| self.tree[parent].path.clone()),
            is_leaf: queue.is_leaf,
            is_auto_created: queue.is_auto_created(),
            ordering: ordering.to_owned(),
            priority: queue.priority,
            default_application_priority: queue.default_application_priority,
            maximum_allocation: self.largest_container(Some(queue)),
            maximum_applications,
            maximum_applications_per_user,
            minimum_user_limit_percent: queue.minimum_user_limit_percent,
            user_limit_factor: queue.user_limit_factor,
            absolute_use: absolute_use.collect(),
            partitions: partitions.collect(),
            info,
        }
    }

    fn partition_report(&self, allowance: Allowance) -> PartitionReport {
        let Roster { users, waiting, .. } = self.roster(allowance.queue.id);
        let mut waiting_of = BTreeMap::<&str, u64>::new();
        for (_, id) in waiting {
            *waiting_of.entry(&self.record_of(*id).admission.user).or_default() += 1;
        }
        let user = |(name, applications): (&Arc<str>, &u32)| {
            let member = allowance.account.member(name);
            UserReport {
                name: name.to_string(),
                weight: allowance.queue.user_weight(name),
                is_active: member.wanting > 0,
                applications: (*applications).into(),
                waiting_applications: waiting_of.get(&**name).copied().unwrap_or(0),
                used: member.used.clone(),
                limit: allowance.user_limit(name),
                master_used: member.masters.clone(),
                master_limit: allowance.user_master_limit(name, users.len()),
            }
        };
        PartitionReport {
            master_used: allowance.account.masters.clone(),
            master_limit: allowance.master_limit(),
            users: users.iter().map(user).collect(),
        }
    }

    /// By full path, for every queue.
    pub fn queue_rights(&self, user: &User) -> Vec<(String, Vec<Right>)> {
        let rights = |queue: &Queue| {
            let all = [Right::Submit, Right::Administer].into_iter();
            all.filter(|right| self.tree.allows(queue, *right, &user.name, &user.groups)).collect()
        };
        self.tree.iter().map(|queue| (queue.path.clone(), rights(queue))).collect()
    }

    /// For a queue that no longer exists, root decides.
    pub fn may_administer(&self, queue: &str, user: &User) -> bool {
        let queue = self.tree.find(queue).unwrap_or(self.tree.root());
        self.tree.allows(queue, Right::Administer, &user.name, &user.groups)
    }
}
