//! The calls with which an admin drains, bars and resizes nodes.

use config::Configuration;
use hadoop::rpc::Caller;
use model::api::{DrainNodes, ResumeNodes};
use model::calls::{Decommission, GetDrainingNodes, NodeSize, RefreshNodeSizes, RefreshNodes, ResizeNodes};
use model::records::{NodeId, Refusal, wall_clock};
use model::text::shown;
use rm_core::events::{AdminCommand, Message, NodeRegistryEvent};
use rm_core::policy::drain_timeout;
use rm_core::records::{NodeRecord, NodeRegistryChange, Reading};
use rm_core::state::ClusterState;

use super::refresh::{read_files, refresh};
use crate::audit::listed;
use crate::epoch::Leader;
use crate::service::Serve;
use crate::settings::{read_host_lists, read_node_sizes};

fn known<'a>(state: &'a ClusterState, id: &NodeId) -> Result<&'a NodeRecord, Refusal> {
    let record = state.nodes.get(id).map(|record| &**record);
    record.ok_or_else(|| Refusal::general(format!("The cluster has no node {}", shown(&id.to_string()))))
}

/// Sends one command to these nodes. All of them apply it in the same batch. A node that does not exist is
/// skipped without an error, so check the ids that a caller gives with [`known`].
async fn command_nodes(
    leader: &Leader,
    nodes: impl IntoIterator<Item = NodeId>,
    command: AdminCommand,
) -> Result<(), Refusal> {
    let commands = nodes.into_iter().map(|id| (id, command.clone())).collect();
    leader.ask(|reply| Message::NodeRegistry(NodeRegistryEvent::Admin(commands, reply))).await
}

impl Serve for DrainNodes {
    const IS_FOR_ADMINS: bool = true;

    fn change(&self) -> Option<String> {
        Some(format!("drain {}", listed(&self.nodes)))
    }

    async fn serve(self, _: &Caller, leader: &Leader) -> Result<i32, Refusal> {
        let state = leader.read().await?;
        for id in &self.nodes {
            known(&state, id)?;
        }
        let timeout_seconds = self.timeout_seconds.unwrap_or(leader.settings.policy.drain_timeout_seconds);
        command_nodes(leader, self.nodes, AdminCommand::Withdraw { timeout_seconds }).await?;
        Ok(timeout_seconds)
    }
}

impl Serve for ResumeNodes {
    const IS_FOR_ADMINS: bool = true;

    fn change(&self) -> Option<String> {
        Some(format!("resume {}", listed(&self.nodes)))
    }

    async fn serve(self, _: &Caller, leader: &Leader) -> Result<(), Refusal> {
        let state = leader.read().await?;
        for id in &self.nodes {
            if known(&state, id)?.is_barred {
                return Err(Refusal::general(format!(
                    "The include and exclude lists do not allow {id}; change the file, then run \
                     `heddle admin refresh nodes`"
                )));
            }
        }
        command_nodes(leader, self.nodes, AdminCommand::Resume).await
    }
}

impl Serve for RefreshNodes {
    const IS_FOR_ADMINS: bool = true;

    fn change(&self) -> Option<String> {
        let words = match self.manner {
            Decommission::Normal => "apply the host lists at once",
            Decommission::Graceful => "apply the host lists gracefully",
            Decommission::Forceful => "end every drain",
        };
        Some(words.to_owned())
    }

    async fn serve(self, caller: &Caller, leader: &Leader) -> Result<(), Refusal> {
        if self.manner == Decommission::Forceful {
            let draining = GetDrainingNodes {}.serve(caller, leader).await?;
            return command_nodes(leader, draining, AdminCommand::EndDrain).await;
        }
        let (lists, default_seconds) = read_files(leader, |settings| {
            let conf = Configuration::load_dir(&settings.dir)?;
            Ok((read_host_lists(&conf)?, drain_timeout(&conf)?))
        })
        .await?;
        let lists = Reading { at: wall_clock(), ..lists };
        let grace_seconds =
            (self.manner == Decommission::Graceful).then(|| self.timeout_seconds.unwrap_or(default_seconds));
        leader
            .ask(|reply| Message::NodeRegistry(NodeRegistryEvent::Listed { lists, grace_seconds, reply }))
            .await
    }
}

impl Serve for GetDrainingNodes {
    const IS_FOR_ADMINS: bool = true;

    async fn serve(self, _: &Caller, leader: &Leader) -> Result<Vec<NodeId>, Refusal> {
        let state = leader.read().await?;
        Ok(state.nodes.iter().filter(|(_, node)| node.drain.is_some()).map(|(id, _)| id.clone()).collect())
    }
}

impl Serve for ResizeNodes {
    const IS_FOR_ADMINS: bool = true;

    fn change(&self) -> Option<String> {
        let sizes = self.nodes.iter().map(|(id, size)| format!("{id} to {}", size.capacity));
        Some(format!("resize {}", listed(sizes)))
    }

    async fn serve(self, _: &Caller, leader: &Leader) -> Result<(), Refusal> {
        let state = leader.read().await?;
        let mut commands = Vec::new();
        for (id, size) in self.nodes {
            let capacity = state.scheduler.limits().resource_types.admit(&size.capacity)?;
            let fault = match state.nodes.get(&id) {
                Some(node) if node.state.is_live() => {
                    let is_in_range = |amount| (0..=i32::MAX.into()).contains(&amount);
                    let is_valid = !capacity.has_negative()
                        && is_in_range(capacity.memory_mb)
                        && is_in_range(capacity.vcores);
                    (!is_valid).then(|| format!("{capacity} has an amount that is negative or too large"))
                }
                _ => Some("the cluster has no such live node".to_owned()),
            };
            if let Some(fault) = fault {
                let id = shown(&id.to_string());
                return Err(Refusal::general(format!(
                    "Resource update get failed on all nodes due to {id}: {fault}"
                )));
            }
            commands.push((id, AdminCommand::Resize(NodeSize { capacity, ..size })));
        }
        leader.ask(|reply| Message::NodeRegistry(NodeRegistryEvent::Admin(commands, reply))).await
    }
}

impl Serve for RefreshNodeSizes {
    const IS_FOR_ADMINS: bool = true;

    fn change(&self) -> Option<String> {
        Some("apply dynamic-resources.xml".to_owned())
    }

    async fn serve(self, _: &Caller, leader: &Leader) -> Result<(), Refusal> {
        let sizes = read_files(leader, |settings| Ok(read_node_sizes(&settings.dir)?)).await?;
        refresh(leader, NodeRegistryChange::Sizes(Reading { at: wall_clock(), ..sizes })).await
    }
}
