//! The calls that read and change node labels.

use std::collections::{BTreeMap, BTreeSet};

use hadoop::rpc::Caller;
use model::calls::{AddLabels, GetLabels, GetLabelsToNodes, GetNodeToLabels, RemoveLabels, ReplaceLabels};
use model::records::{NodeId, NodeLabel, Refusal};
use rm_core::events::SchedulerCommand;

use crate::audit::listed;
use crate::epoch::Leader;
use crate::service::Serve;

impl Serve for GetLabels {
    async fn serve(self, _: &Caller, leader: &Leader) -> Result<Vec<NodeLabel>, Refusal> {
        Ok(leader.read().await?.scheduler.labels())
    }
}

impl Serve for GetNodeToLabels {
    async fn serve(self, _: &Caller, leader: &Leader) -> Result<BTreeMap<NodeId, BTreeSet<String>>, Refusal> {
        let state = leader.read().await?;
        let through_hosts =
            state.nodes.keys().filter_map(|node| Some((node.clone(), state.scheduler.label_of(node)?)));
        let labelled = state.scheduler.labelled().chain(through_hosts).filter(|(_, label)| !label.is_empty());
        Ok(labelled.map(|(node, label)| (node, BTreeSet::from([label.to_string()]))).collect())
    }
}

impl Serve for GetLabelsToNodes {
    async fn serve(self, caller: &Caller, leader: &Leader) -> Result<Self::Reply, Refusal> {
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
        leader.ask(|reply| SchedulerCommand::AddLabels(self.labels, reply)).await
    }
}

impl Serve for RemoveLabels {
    const IS_FOR_ADMINS: bool = true;
    const MAY_REPEAT: bool = false;

    fn change(&self) -> Option<String> {
        Some(format!("remove the labels {}", listed(&self.names)))
    }

    async fn serve(self, _: &Caller, leader: &Leader) -> Result<(), Refusal> {
        leader.ask(|reply| SchedulerCommand::RemoveLabels(self.names, reply)).await
    }
}

impl Serve for ReplaceLabels {
    const IS_FOR_ADMINS: bool = true;

    fn change(&self) -> Option<String> {
        let each = self.nodes.iter().map(|(node, labels)| format!("{node} [{}]", listed(labels)));
        Some(format!("label {}", listed(each)))
    }

    async fn serve(self, _: &Caller, leader: &Leader) -> Result<(), Refusal> {
        leader.ask(|reply| SchedulerCommand::ReplaceLabels(self, reply)).await
    }
}
