//! The cluster as a whole.

use actix_web::web::Data;
use model::calls::GetClusterMetrics;
use model::records::{ApplicationState, NodeState, RefusalKind, Resources};
use rest::{BUILD, Document, HADOOP_VERSION, Reply, object};

use crate::endpoints::http::caller::HttpCaller;
use crate::service::{GetClusterTimestamp, GetTotals, Service};

/// Tools look for an ACTIVE manager and send their calls to it. A follower reports ACTIVE too, if it can reach a
/// leader.
pub(super) async fn info(caller: HttpCaller, service: Data<Service>) -> Reply {
    let founded = match caller.call(GetClusterTimestamp {}).await {
        Err(refusal) if refusal.kind == RefusalKind::Standby => None,
        answer => Some(answer?),
    };
    let content = object! {
        "id": founded,
        "startedOn": founded,
        "state": "STARTED",
        "haState": if founded.is_some() { "ACTIVE" } else { "STANDBY" },
        "rmStateStoreName": "Raft",
        "resourceManagerVersion": HADOOP_VERSION,
        "resourceManagerBuildVersion": BUILD,
        "resourceManagerVersionBuiltOn": "",
        "hadoopVersion": HADOOP_VERSION,
        "hadoopBuildVersion": BUILD,
        "hadoopVersionBuiltOn": "",
        "haZooKeeperConnectionState": "Heddle does not use ZooKeeper",
        "raftRole": service.status().role,
    };
    Ok(Document::wrapped("clusterInfo", content))
}

/// As in Hadoop, amounts are those of the default partition unless the name says otherwise.
pub(super) async fn metrics(caller: HttpCaller) -> Reply {
    use ApplicationState::{Accepted, Failed, Finished, Killed, New, NewSaving, Running, Submitted};
    let (totals, nodes) = tokio::try_join!(caller.call(GetTotals {}), caller.call(GetClusterMetrics {}))?;
    let applications = |states: &[ApplicationState]| {
        states.iter().filter_map(|state| totals.applications.get(state)).sum::<u64>()
    };
    let nodes_in = |state| nodes.get(&state).copied().unwrap_or(0);
    let sum =
        |sizes: &mut dyn Iterator<Item = &Resources>| sizes.fold(Resources::ZERO, |sum, size| sum.plus(size));

    let size = sum(&mut totals.sizes.values());
    let total = totals.sizes.get("").cloned().unwrap_or_default();
    let share = totals.shares.get("").cloned().unwrap_or_default();
    let available = total.minus(&share.used).minus(&share.reserved).map(|amount| amount.max(0));
    let percent = |part: f32, whole: i64| if whole > 0 { (100.0 * part / whole as f32) as i64 } else { 0 };
    let content = object! {
        "appsSubmitted": applications(ApplicationState::ALL),
        "appsCompleted": applications(&[Finished]),
        "appsPending": applications(&[New, NewSaving, Submitted, Accepted]),
        "appsRunning": applications(&[Running]),
        "appsFailed": applications(&[Failed]),
        "appsKilled": applications(&[Killed]),
        "reservedMB": share.reserved.memory_mb,
        "availableMB": available.memory_mb,
        "allocatedMB": share.used.memory_mb,
        "pendingMB": share.pending.memory_mb,
        "reservedVirtualCores": share.reserved.vcores,
        "availableVirtualCores": available.vcores,
        "allocatedVirtualCores": share.used.vcores,
        "pendingVirtualCores": share.pending.vcores,
        "containersAllocated": share.containers,
        "containersReserved": totals.reserved_containers,
        "containersPending": totals.pending_containers,
        "totalMB": total.memory_mb,
        "totalVirtualCores": total.vcores,
        "utilizedMBPercent": percent(totals.utilization.memory_mb as f32, size.memory_mb),
        "utilizedVirtualCoresPercent": percent(totals.utilization.cores, size.vcores),
        "totalNodes": nodes.values().sum::<u32>(),
        "lostNodes": nodes_in(NodeState::Lost),
        "unhealthyNodes": nodes_in(NodeState::Unhealthy),
        "decommissioningNodes": nodes_in(NodeState::Decommissioning),
        "decommissionedNodes": nodes_in(NodeState::Decommissioned),
        "rebootedNodes": nodes_in(NodeState::Rebooted),
        "activeNodes": nodes_in(NodeState::Running),
        "shutdownNodes": nodes_in(NodeState::Shutdown),
        "totalUsedResourcesAcrossPartition": &sum(&mut totals.shares.values().map(|share| &share.used)),
        "totalClusterResourcesAcrossPartition": &size,
        "totalReservedResourcesAcrossPartition": &sum(&mut totals.shares.values().map(|share| &share.reserved)),
        "totalAllocatedContainersAcrossPartition": totals.shares.values().map(|share| share.containers).sum::<u32>(),
        "crossPartitionMetricsAvailable": true,
    };
    Ok(Document::wrapped("clusterMetrics", content))
}
