//! Queues. Hadoop gives the default partition's figures at the top, and each partition's limits in a map.

use std::collections::BTreeMap;

use model::calls::GetQueueInfo;
use model::records::{QueueCounts, QueueInfo, QueueRight, QueueShare, QueueState};

use super::application::ApplicationReportProto;
use super::resources::ResourcesProto;
use super::shapes::Named;
use super::{Carries, Decoded, in_range, or_default, pack, pack_all, unpack_all};

const NO_WEIGHT: f32 = -1.0;
const UNLIMITED: i32 = i32::MAX;

codes! {
    QueueState { Stopped = 1, Running = 2, Draining = 3 }
    QueueRight { Submit = 1, Administer = 2 }
}

mapped_messages! {
    struct GetQueueInfoProto for GetQueueInfo {
        1 (string, required) queue: String,
        2 (bool, required) with_applications: bool,
        3 (bool, required) with_children: bool,
        4 (bool, required) recursive: bool,
    }

    struct ShareProto for QueueShare {
        1 (float, required) capacity: f32,
        2 (float, required) absolute_capacity: f32,
        3 (float, required) maximum_capacity: f32,
        4 (float, required) absolute_maximum_capacity: f32,
        5 (float, required) master_fraction: f32,
        6 (message, optional) guaranteed: Option<ResourcesProto> => or_default,
        7 (message, optional) maximum: Option<ResourcesProto> => or_default,
        1000 (float, required) used_capacity: f32,
        1001 (message, optional) used: Option<ResourcesProto> => or_default,
        1002 (message, optional) reserved: Option<ResourcesProto> => or_default,
        1003 (message, optional) pending: Option<ResourcesProto> => or_default,
        1004 (uint32, required) containers: u32,
    }
}

messages! {
    struct QueueInfoProto {
        1 (string, required) name: String,
        2 (float, required) capacity: f32,
        3 (float, required) maximum_capacity: f32,
        4 (float, required) used_capacity: f32,
        5 (int32, required) state: i32,
        6 (message, repeated) children: Vec<QueueInfoProto>,
        7 (message, repeated) applications: Vec<ApplicationReportProto>,
        8 (string, repeated) labels: Vec<String>,
        9 (string, optional) default_label: Option<String>,
        10 (message, required) statistics: StatisticsProto,
        11 (bool, required) preemption_disabled: bool,
        12 (message, repeated) partitions: Vec<Named<ShareProto>>,
        13 (bool, required) intra_queue_preemption_disabled: bool,
        14 (float, optional) weight: Option<f32>,
        15 (string, required) path: String,
        16 (int32, optional) max_parallel_applications: Option<i32>,
        17 (string, required) scheduler: String,
    }

    struct QueueRightsProto {
        1 (string, required) queue: String,
        2 (int32, repeated, packed = "false") rights: Vec<i32>,
    }

    struct StatisticsProto {
        1 (uint64, optional) submitted_applications: Option<u64>,
        2 (int64, required) active_applications: i64,
        3 (int64, required) waiting_applications: i64,
        4 (uint64, optional) finished_applications: Option<u64>,
        5 (uint64, optional) killed_applications: Option<u64>,
        6 (uint64, optional) failed_applications: Option<u64>,
        7 (uint64, optional) active_users: Option<u64>,
        8 (int64, required) available_memory_mb: i64,
        9 (int64, required) used_memory_mb: i64,
        10 (int64, required) pending_memory_mb: i64,
        11 (int64, required) reserved_memory_mb: i64,
        12 (int64, required) available_vcores: i64,
        13 (int64, required) used_vcores: i64,
        14 (int64, required) pending_vcores: i64,
        15 (int64, required) reserved_vcores: i64,
        16 (int64, required) containers: i64,
        17 (uint64, optional) pending_containers: Option<u64>,
        18 (uint64, optional) reserved_containers: Option<u64>,
    }
}

impl Carries<(String, Vec<QueueRight>)> for QueueRightsProto {
    fn pack((queue, rights): &(String, Vec<QueueRight>)) -> Self {
        Self { queue: queue.clone(), rights: pack_all(rights) }
    }

    fn unpack(self) -> Decoded<(String, Vec<QueueRight>)> {
        Ok((self.queue, unpack_all(self.rights)?))
    }
}

impl Carries<QueueInfo> for QueueInfoProto {
    fn pack(queue: &QueueInfo) -> Self {
        let share = queue.partitions.get("").cloned().unwrap_or_default();
        Self {
            name: queue.name.clone(),
            capacity: share.capacity,
            maximum_capacity: share.maximum_capacity,
            used_capacity: share.used_capacity,
            state: pack(&queue.state),
            children: pack_all(&queue.children),
            applications: pack_all(&queue.applications),
            labels: pack(&queue.labels),
            default_label: queue.default_label.clone(),
            statistics: statistics(queue, &share),
            preemption_disabled: queue.preemption_disabled,
            partitions: pack(&queue.partitions),
            intra_queue_preemption_disabled: queue.intra_queue_preemption_disabled,
            weight: Some(queue.weight.unwrap_or(NO_WEIGHT)),
            path: queue.path.clone(),
            max_parallel_applications: Some(queue.max_parallel_applications.unwrap_or(UNLIMITED)),
            // `yarn queue` picks the fields to print by this name.
            scheduler: "CapacityScheduler".to_owned(),
        }
    }

    fn unpack(self) -> Decoded<QueueInfo> {
        let mut partitions: BTreeMap<String, QueueShare> = self.partitions.unpack()?;
        let share = partitions.entry(String::new()).or_default();
        share.capacity = self.capacity;
        share.maximum_capacity = self.maximum_capacity;
        share.used_capacity = self.used_capacity;
        Ok(QueueInfo {
            name: self.name,
            path: self.path,
            state: self.state.unpack()?,
            weight: self.weight.filter(|weight| *weight >= 0.0),
            max_parallel_applications: self.max_parallel_applications.filter(|limit| *limit != UNLIMITED),
            labels: self.labels.into_iter().collect(),
            default_label: self.default_label,
            preemption_disabled: self.preemption_disabled,
            intra_queue_preemption_disabled: self.intra_queue_preemption_disabled,
            partitions,
            waiting_applications: in_range(self.statistics.waiting_applications, "a number of applications")?,
            active_applications: in_range(self.statistics.active_applications, "a number of applications")?,
            children: unpack_all(self.children)?,
            applications: unpack_all(self.applications)?,
            counts: counts(&self.statistics),
        })
    }
}

fn statistics(queue: &QueueInfo, share: &QueueShare) -> StatisticsProto {
    let available = share.maximum.minus(&share.used);
    let count = |of: fn(&QueueCounts) -> u64| queue.counts.as_ref().map(of);
    let ended = count(|it| {
        it.finished_applications.saturating_add(it.failed_applications).saturating_add(it.killed_applications)
    });
    let live = u64::from(queue.active_applications) + u64::from(queue.waiting_applications);
    StatisticsProto {
        submitted_applications: ended.map(|ended| ended.saturating_add(live)),
        finished_applications: count(|it| it.finished_applications),
        killed_applications: count(|it| it.killed_applications),
        failed_applications: count(|it| it.failed_applications),
        active_users: count(|it| it.active_users),
        pending_containers: count(|it| it.pending_containers),
        reserved_containers: count(|it| it.reserved_containers),
        active_applications: queue.active_applications.into(),
        waiting_applications: queue.waiting_applications.into(),
        available_memory_mb: available.memory_mb.max(0),
        used_memory_mb: share.used.memory_mb,
        pending_memory_mb: share.pending.memory_mb,
        reserved_memory_mb: share.reserved.memory_mb,
        available_vcores: available.vcores.max(0),
        used_vcores: share.used.vcores,
        pending_vcores: share.pending.vcores,
        reserved_vcores: share.reserved.vcores,
        containers: share.containers.into(),
    }
}

fn counts(statistics: &StatisticsProto) -> Option<QueueCounts> {
    Some(QueueCounts {
        active_users: statistics.active_users?,
        pending_containers: statistics.pending_containers?,
        reserved_containers: statistics.reserved_containers?,
        finished_applications: statistics.finished_applications?,
        failed_applications: statistics.failed_applications?,
        killed_applications: statistics.killed_applications?,
    })
}
