//! The calls that report on nodes and on the resources that the cluster counts.

use std::collections::BTreeMap;

use hadoop::rpc::Caller;
use model::calls::{GetClusterMetrics, GetNodes, GetProfile, GetProfiles, GetResourceTypes};
use model::records::{NodeReport, NodeState, Refusal, ResourceTypes, Resources};
use model::text::shown;

use crate::epoch::Leader;
use crate::service::Serve;
use crate::service::reports::{Reporter, absent_host, absent_hosts};

impl Serve for GetNodes {
    const IS_BULKY: bool = true;

    async fn serve(self, _: &Caller, leader: &Leader) -> Result<Vec<NodeReport>, Refusal> {
        let state = leader.read().await?;
        let reporter = Reporter::new(&state, leader);
        let is_wanted = |state| self.states.is_empty() || self.states.contains(&state);
        let chosen = state.nodes.iter().filter(|(_, node)| is_wanted(node.state));
        let mut reports: Vec<_> = chosen.map(|(id, record)| reporter.node(id, record)).collect();
        if is_wanted(NodeState::Decommissioned) {
            reports.extend(absent_hosts(&state).map(absent_host));
        }
        Ok(reports)
    }
}

impl Serve for GetClusterMetrics {
    async fn serve(self, _: &Caller, leader: &Leader) -> Result<BTreeMap<NodeState, u32>, Refusal> {
        let state = leader.read().await?;
        let mut counts = BTreeMap::new();
        let absent = absent_hosts(&state).map(|_| NodeState::Decommissioned);
        for node in state.nodes.values().map(|node| node.state).chain(absent) {
            *counts.entry(node).or_default() += 1;
        }
        Ok(counts)
    }
}

impl Serve for GetResourceTypes {
    async fn serve(self, _: &Caller, leader: &Leader) -> Result<ResourceTypes, Refusal> {
        Ok(leader.read().await?.scheduler.limits().resource_types.clone())
    }
}

impl Serve for GetProfiles {
    async fn serve(self, _: &Caller, leader: &Leader) -> Result<BTreeMap<String, Resources>, Refusal> {
        let off =
            "Resource profiles are not enabled; set yarn.resourcemanager.resource-profiles.enabled to true";
        let state = leader.read().await?;
        leader.settings.profiles.all(state.scheduler.limits()).ok_or_else(|| Refusal::general(off))
    }
}

impl Serve for GetProfile {
    async fn serve(self, caller: &Caller, leader: &Leader) -> Result<Resources, Refusal> {
        let mut profiles = GetProfiles {}.serve(caller, leader).await?;
        profiles.remove(&self.name).ok_or_else(|| {
            let known = profiles.into_keys().collect::<Vec<_>>().join(", ");
            Refusal::general(format!("Resource profile {} not found; there are {known}", shown(&self.name)))
        })
    }
}
