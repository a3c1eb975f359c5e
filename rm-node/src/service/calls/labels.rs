//! The calls that read and change node labels.

use std::collections::{BTreeMap, BTreeSet};

use protocol::calls::{
    AddLabels, Call, GetLabels, GetLabelsToNodes, GetNodeToLabels, RemoveLabels, ReplaceLabels,
};
use protocol::records::{NodeId, NodeLabel, Refusal};
use protocol::rpc::Caller;

use crate::epoch::Leader;
use crate::service::Serve;

impl Serve for GetLabels {
    async fn serve(self, _: &Caller, leader: &Leader) -> Result<Vec<NodeLabel>, Refusal> {
        Ok(leader.read().await?.ledger.labels())
    }
}

impl Serve for GetNodeToLabels {
    async fn serve(self, _: &Caller, leader: &Leader) -> Result<BTreeMap<NodeId, BTreeSet<String>>, Refusal> {
        let state = leader.read().await?;
        let through_hosts =
            state.nodes.keys().filter_map(|node| Some((node.clone(), state.ledger.label_of(node)?)));
        let labelled = state.ledger.labelled().chain(through_hosts).filter(|(_, label)| !label.is_empty());
        Ok(labelled.map(|(node, label)| (node, BTreeSet::from([label.to_string()]))).collect())
    }
}

impl Serve for GetLabelsToNodes {
    async fn serve(
        self,
        caller: &Caller,
        leader: &Leader,
    ) -> Result<BTreeMap<String, BTreeSet<NodeId>>, Refusal> {
        let mut nodes: BTreeMap<String, BTreeSet<NodeId>> = BTreeMap::new();
        for (node, labels) in (GetNodeToLabels {}).serve(caller, leader).await? {
            for label in
                labels.into_iter().filter(|label| self.labels.is_empty() || self.labels.contains(label))
            {
                nodes.entry(label).or_default().insert(node.clone());
            }
        }
        Ok(nodes)
    }
}

impl Serve for AddLabels {
    async fn serve(self, caller: &Caller, leader: &Leader) -> Result<(), Refusal> {
        leader.settings.access.require_admin(caller, Self::NAME).await?;
        leader.with_scheduler(move |scheduler| scheduler.add_labels(&self.labels)).await
    }
}

impl Serve for RemoveLabels {
    const MAY_REPEAT: bool = false;

    async fn serve(self, caller: &Caller, leader: &Leader) -> Result<(), Refusal> {
        leader.settings.access.require_admin(caller, Self::NAME).await?;
        leader.with_scheduler(move |scheduler| scheduler.remove_labels(&self.names)).await
    }
}

impl Serve for ReplaceLabels {
    async fn serve(self, caller: &Caller, leader: &Leader) -> Result<(), Refusal> {
        leader.settings.access.require_admin(caller, Self::NAME).await?;
        leader.with_scheduler(move |scheduler| scheduler.replace_labels(&self)).await
    }
}
