//! The calls that read and change node labels.

use std::collections::{BTreeMap, BTreeSet};

use hadoop::rpc::Caller;
use model::calls::{AddLabels, GetLabels, GetLabelsToNodes, GetNodeToLabels, RemoveLabels, ReplaceLabels};
use model::records::{NodeId, NodeLabel, Refusal};

use crate::epoch::Leader;
use crate::service::Serve;
use crate::service::audit::listed;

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
    const IS_FOR_ADMINS: bool = true;

    fn change(&self) -> Option<String> {
        Some(format!("add the labels {}", listed(self.labels.iter().map(|label| &label.name))))
    }

    async fn serve(self, _: &Caller, leader: &Leader) -> Result<(), Refusal> {
        leader.with_scheduler(move |scheduler| scheduler.add_labels(&self.labels)).await
    }
}

impl Serve for RemoveLabels {
    const IS_FOR_ADMINS: bool = true;
    const MAY_REPEAT: bool = false;

    fn change(&self) -> Option<String> {
        Some(format!("remove the labels {}", listed(&self.names)))
    }

    async fn serve(self, _: &Caller, leader: &Leader) -> Result<(), Refusal> {
        leader.with_scheduler(move |scheduler| scheduler.remove_labels(&self.names)).await
    }
}

impl Serve for ReplaceLabels {
    const IS_FOR_ADMINS: bool = true;

    fn change(&self) -> Option<String> {
        Some(format!(
            "label {}",
            listed(self.nodes.iter().map(|(node, labels)| format!("{node} [{}]", listed(labels))))
        ))
    }

    async fn serve(self, _: &Caller, leader: &Leader) -> Result<(), Refusal> {
        leader.with_scheduler(move |scheduler| scheduler.replace_labels(&self)).await
    }
}
