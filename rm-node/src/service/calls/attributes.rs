//! The calls that read and change node attributes.

use std::collections::{BTreeMap, BTreeSet};

use hadoop::rpc::Caller;
use model::calls::{GetAttributeKeys, GetAttributesToHosts, GetHostsToAttributes, MapAttributes};
use model::records::{AttributeKey, Attributes, Refusal};
use rm_core::events::{Message, NodeRegistryEvent};

use crate::audit::listed;
use crate::epoch::Leader;
use crate::service::Serve;

/// The attributes that admins have set and that live nodes report, for every host that has any.
async fn by_host(leader: &Leader) -> Result<BTreeMap<String, Attributes>, Refusal> {
    let state = leader.read().await?;
    let mut hosts: BTreeMap<_, _> =
        state.node_registry.attributes.iter().map(|(host, set)| (host.clone(), (**set).clone())).collect();
    for (id, node) in state.nodes.iter().filter(|(_, node)| node.state.is_live()) {
        hosts.entry(id.host.to_string()).or_default().extend(node.profile.attributes.clone());
    }
    Ok(hosts)
}

impl Serve for GetAttributeKeys {
    async fn serve(self, _: &Caller, leader: &Leader) -> Result<BTreeSet<AttributeKey>, Refusal> {
        Ok(by_host(leader).await?.into_values().flat_map(Attributes::into_keys).collect())
    }
}

impl Serve for GetAttributesToHosts {
    async fn serve(self, _: &Caller, leader: &Leader) -> Result<Self::Reply, Refusal> {
        let mut by_key = Self::Reply::new();
        for (host, attributes) in by_host(leader).await? {
            for (key, value) in
                attributes.into_iter().filter(|(key, _)| self.keys.is_empty() || self.keys.contains(key))
            {
                by_key.entry(key).or_default().insert(host.clone(), value);
            }
        }
        Ok(by_key)
    }
}

impl Serve for GetHostsToAttributes {
    async fn serve(self, _: &Caller, leader: &Leader) -> Result<Self::Reply, Refusal> {
        let mut hosts = by_host(leader).await?;
        hosts.retain(|host, attributes| {
            self.hosts.contains(host) || (self.hosts.is_empty() && !attributes.is_empty())
        });
        Ok(hosts)
    }
}

impl Serve for MapAttributes {
    const IS_FOR_ADMINS: bool = true;

    fn change(&self) -> Option<String> {
        let of_host = |(host, attributes): (&String, &Attributes)| {
            format!("{host} [{}]", listed(attributes.iter().map(|(key, value)| format!("{key}={value}"))))
        };
        let verb = self.operation.name().to_lowercase();
        Some(format!("{verb} attributes of {}", listed(self.hosts.iter().map(of_host))))
    }

    async fn serve(self, _: &Caller, leader: &Leader) -> Result<(), Refusal> {
        leader.ask(|reply| Message::NodeRegistry(NodeRegistryEvent::MapAttributes(self, reply))).await
    }
}
