//! The calls that report what Hadoop's RPC replies leave out, and its REST API shows.

use std::collections::{BTreeMap, BTreeSet};

use config::Scheme;
use hadoop::rpc::Caller;
use model::calls;
use model::calls::{GetApplicationReport, GetApplications, GetAttempts};
use model::records::{
    ApplicationId, ApplicationReport, ApplicationState, AttemptId, AttemptReport, FinalStatus, NodeAddress,
    NodeId, NodeReport, Refusal, Timestamp,
};
use rm_core::events::{SchedulerQuery, Totals};
use rm_core::state::ClusterState;
use serde::{Deserialize, Serialize};

use crate::epoch::{Leader, leadership_lost, run_blocking};
use crate::service::Serve;
use crate::service::reports::Reporter;

calls! {
    "getClusterTimestamp": pub(crate) struct GetClusterTimestamp {} -> Timestamp;

    "getTotals": pub(crate) struct GetTotals {} -> Totals;

    /// Counts the applications that are still remembered, by state. `kind` is in lower case.
    "countApplications": pub(crate) struct CountApplications {
        pub(crate) kind: Option<String>,
    } -> BTreeMap<ApplicationState, u64>;

    "listApplications": pub(crate) struct ListApplications {
        pub(crate) filter: GetApplications,
        pub(crate) final_statuses: BTreeSet<FinalStatus>,
    } -> Vec<WithMaster<ApplicationReport>>;

    "showApplication": pub(crate) struct ShowApplication { pub(crate) id: ApplicationId } -> WithMaster<ApplicationReport>;

    "listAttempts": pub(crate) struct ListAttempts { pub(crate) id: ApplicationId } -> Vec<WithMaster<AttemptReport>>;

    "showNode": pub(crate) struct ShowNode { pub(crate) id: NodeId } -> Option<NodeReport>;
}

/// A report, and where its AM runs or ran.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct WithMaster<T> {
    pub(crate) report: T,
    pub(crate) master: Option<MasterLocation>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct MasterLocation {
    pub(crate) node: NodeAddress,
    pub(crate) log_url: String,
}

/// Where an attempt's AM runs or ran. A caller who may not view the application gets a report that names no attempt,
/// and so learns no place.
fn master_location(scheme: Scheme, state: &ClusterState, attempt: AttemptId) -> Option<MasterLocation> {
    let container = state.attempts.get(&attempt)?.master.as_ref()?;
    let user = &state.applications.get(&attempt.application)?.accepted.admission.user;
    let web = state.nodes.get(&container.node)?.profile.web.to_string();
    let log_url = rest::logs_link(scheme, &web, container.id, user);
    Some(MasterLocation { node: NodeAddress { id: container.node.clone(), web }, log_url })
}

fn count_applications(state: &ClusterState, kind: Option<&str>) -> BTreeMap<ApplicationState, u64> {
    let mut counts = BTreeMap::new();
    for record in state.applications.values() {
        if kind.is_none_or(|kind| kind == record.accepted.submission.kind.to_lowercase()) {
            *counts.entry(record.phase.visible()).or_default() += 1;
        }
    }
    counts
}

impl Serve for GetClusterTimestamp {
    async fn serve(self, _: &Caller, leader: &Leader) -> Result<Timestamp, Refusal> {
        leader.read().await?.cluster_timestamp().ok_or_else(leadership_lost)
    }
}

impl Serve for GetTotals {
    async fn serve(self, _: &Caller, leader: &Leader) -> Result<Totals, Refusal> {
        let mut totals = leader.ask(SchedulerQuery::Totals).await?;
        let state = leader.applied();
        totals.applications = count_applications(&state, None);
        for (end, count) in &state.forgotten {
            *totals.applications.entry(*end).or_default() += count;
        }
        for (_, used) in leader.live_status().heartbeats.values().flat_map(|heartbeat| &heartbeat.utilization)
        {
            totals.utilization.memory_mb = totals.utilization.memory_mb.saturating_add(used.memory_mb);
            totals.utilization.cores += used.cores;
        }
        Ok(totals)
    }
}

impl Serve for CountApplications {
    async fn serve(self, _: &Caller, leader: &Leader) -> Result<Self::Reply, Refusal> {
        Ok(count_applications(&*leader.read().await?, self.kind.as_deref()))
    }
}

impl Serve for ListApplications {
    const IS_BULKY: bool = true;

    async fn serve(self, caller: &Caller, leader: &Leader) -> Result<Self::Reply, Refusal> {
        let Self { mut filter, final_statuses } = self;
        // The limit applies after both filters, so it is taken out of the first.
        let limit = filter.limit.take_if(|_| !final_statuses.is_empty());
        let reports = filter.serve(caller, leader).await?;
        let state = leader.applied();
        let scheme = leader.settings.scheme;
        let place = move || {
            (reports.into_iter())
                .filter(|report| final_statuses.is_empty() || final_statuses.contains(&report.final_status))
                .take(limit.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX))
                .map(|report| WithMaster { master: master_location(scheme, &state, report.attempt), report })
                .collect()
        };
        run_blocking(place).await
    }
}

impl Serve for ShowApplication {
    async fn serve(self, caller: &Caller, leader: &Leader) -> Result<Self::Reply, Refusal> {
        let report = GetApplicationReport { id: self.id }.serve(caller, leader).await?;
        let (state, _) = super::history::find(self.id, leader).await?;
        let master = master_location(leader.settings.scheme, &state, report.attempt);
        Ok(WithMaster { report, master })
    }
}

impl Serve for ListAttempts {
    async fn serve(self, caller: &Caller, leader: &Leader) -> Result<Self::Reply, Refusal> {
        let reports = GetAttempts { id: self.id }.serve(caller, leader).await?;
        let (state, _) = super::history::find(self.id, leader).await?;
        let locate = |id| master_location(leader.settings.scheme, &state, id);
        Ok(reports.into_iter().map(|report| WithMaster { master: locate(report.id), report }).collect())
    }
}

impl Serve for ShowNode {
    async fn serve(self, _: &Caller, leader: &Leader) -> Result<Option<NodeReport>, Refusal> {
        let state = leader.read().await?;
        Ok(state.nodes.get(&self.id).map(|record| Reporter::new(&state, leader).node(&self.id, record)))
    }
}
