//! The tree of queues, in the shape of Hadoop's capacity scheduler. Shares are percentages.

use std::collections::BTreeMap;

use model::records::{PartitionReport, QueueReport, QueueShare, Resources, UserReport};
use rest::{Document, Reply, Value, object};

use crate::endpoints::http::caller::HttpCaller;
use crate::service::ListQueues;

/// Each parent's children, by its path. The root is under `None`.
type ChildQueues<'a> = BTreeMap<Option<&'a str>, Vec<&'a QueueReport>>;

pub(super) async fn tree(caller: HttpCaller) -> Reply {
    let queues = caller.call(ListQueues {}).await?.queues;
    let mut by_parent = ChildQueues::new();
    for queue in &queues {
        by_parent.entry(queue.parent.as_deref()).or_default().push(queue);
    }
    let root = by_parent.get(&None).into_iter().flatten().map(|root| describe(root, &by_parent)).next();
    let root = object! { "type": Value::Subtype("capacityScheduler") }.and(root);
    Ok(Document::wrapped("scheduler", object! { "schedulerInfo": root }))
}

fn describe(queue: &QueueReport, by_parent: &ChildQueues) -> Value {
    let info = &queue.info;
    let share = info.partitions.get("").cloned().unwrap_or_default();
    let children =
        by_parent.get(&Some(&info.path)).into_iter().flatten().map(|child| describe(child, by_parent));
    let by_partition = |describe: &dyn Fn(&str, &QueueShare) -> Value| {
        Value::list(
            info.partitions
                .iter()
                .map(|(name, share)| object! { "partitionName": name }.and(describe(name, share))),
        )
    };
    let usage = |name: &str, share: &QueueShare| {
        let masters = queue.partitions.get(name);
        object! {
            "used": &share.used,
            "reserved": &share.reserved,
            "pending": &share.pending,
            "amUsed": masters.map(|masters| &masters.master_used),
            "amLimit": masters.map(|masters| &masters.master_limit),
        }
    };
    let capacities = |name: &str, share: &QueueShare| {
        percentages(queue, name, share).and(object! {
            "maxAMLimitPercentage": percent(share.master_fraction),
            "effectiveMinResource": &share.guaranteed,
            "effectiveMaxResource": &share.maximum,
        })
    };
    let subtype = queue.is_leaf.then_some(Value::Subtype("capacitySchedulerLeafQueueInfo"));
    object! { "type": subtype, "queuePath": &info.path }
        .and(percentages(queue, "", &share))
        .and(object! {
            "weight": info.weight.unwrap_or(-1.0),
            "numApplications": info.active_applications + info.waiting_applications,
            "maxParallelApps": info.max_parallel_applications.unwrap_or(i32::MAX),
            "queueName": &info.name,
            "state": info.state.name(),
            "queues": (!queue.is_leaf).then(|| object! { "queue": Value::list(children) }),
            "resourcesUsed": &share.used,
            "hideReservationQueues": false,
            "nodeLabels": Value::list(&info.labels),
            "allocatedContainers": containers(queue),
            "reservedContainers": info.counts.as_ref().map(|counts| counts.reserved_containers),
            "pendingContainers": info.counts.as_ref().map(|counts| counts.pending_containers),
            "capacities": object! { "queueCapacitiesByPartition": by_partition(&capacities) },
            "resources": object! { "resourceUsagesByPartition": by_partition(&usage) },
            "minEffectiveCapacity": &share.guaranteed,
            "maxEffectiveCapacity": &share.maximum,
            "maximumAllocation": &queue.maximum_allocation,
            "queuePriority": queue.priority,
            "orderingPolicyInfo": &queue.ordering,
            "queueType": if queue.is_leaf { "leaf" } else { "parent" },
        })
        .and(queue.is_leaf.then(|| leaf(queue, &share)))
}

fn percentages(queue: &QueueReport, partition: &str, share: &QueueShare) -> Value {
    object! {
        "capacity": percent(share.capacity),
        "usedCapacity": percent(share.used_capacity),
        "maxCapacity": percent(share.maximum_capacity),
        "absoluteCapacity": percent(share.absolute_capacity),
        "absoluteMaxCapacity": percent(share.absolute_maximum_capacity),
        "absoluteUsedCapacity": queue.absolute_use.get(partition).copied().map(percent),
    }
}

/// Rounded, so that a capacity of 30 does not read 30.000002.
fn percent(fraction: f32) -> f32 {
    ((f64::from(fraction) * 1e6).round() / 1e4) as f32
}

fn containers(queue: &QueueReport) -> u32 {
    queue.info.partitions.values().map(|share| share.containers).sum()
}

fn leaf(queue: &QueueReport, share: &QueueShare) -> Value {
    let info = &queue.info;
    let partition = queue.partitions.get("");
    let users = partition.iter().flat_map(|partition| &partition.users).map(user);
    let size = |of: fn(&PartitionReport) -> &Resources| partition.map(of);
    object! {
        "numActiveApplications": info.active_applications,
        "numPendingApplications": info.waiting_applications,
        "numContainers": containers(queue),
        "maxApplications": queue.maximum_applications,
        "maxApplicationsPerUser": queue.maximum_applications_per_user,
        "userLimit": queue.minimum_user_limit_percent as f32,
        "users": object! { "user": Value::list(users) },
        "userLimitFactor": queue.user_limit_factor.unwrap_or(-1.0) as f32,
        "configuredMaxAMResourceLimit": share.master_fraction,
        "AMResourceLimit": size(|partition| &partition.master_limit),
        "usedAMResource": size(|partition| &partition.master_used),
        "preemptionDisabled": info.preemption_disabled,
        "intraQueuePreemptionDisabled": info.intra_queue_preemption_disabled,
        "defaultNodeLabelExpression": info.default_label.as_ref(),
        "defaultPriority": queue.default_application_priority,
        "isAutoCreatedLeafQueue": queue.is_auto_created,
    }
}

fn user(user: &UserReport) -> Value {
    object! {
        "username": &user.name,
        "resourcesUsed": &user.used,
        "numPendingApplications": user.waiting_applications,
        "numActiveApplications": user.applications - user.waiting_applications,
        "AMResourceUsed": &user.master_used,
        "userResourceLimit": &user.limit,
        "userWeight": user.weight as f32,
        "isActive": user.is_active,
    }
}
