//! Places opportunistic containers, which queue on a node and count against no limit.

use model::records::ApplicationId;

use super::ask::PendingAsk;
use super::consider::Grant;
use super::filters;
use super::placement::nodes_on_host;
use crate::index::{Node, REQUESTS_TRIED, Slots, View};

/// Finds a node for one container of the first opportunistic request that has one.
pub(crate) fn find_grant(view: View, id: ApplicationId) -> Option<Grant> {
    view.app(id).opportunistic.iter().take(REQUESTS_TRIED).find_map(|key| {
        let partition = view.partitions().get(&view.record(id).requests[key].terms.partition)?;
        let node = least_loaded_node(&PendingAsk::new(view, id, key, &partition.label))?;
        Some(Grant { key: key.clone(), slots: Slots::from([(node.id.clone(), 1)]) })
    })
}

/// Looks on the named hosts, then in the named racks, then anywhere.
fn least_loaded_node<'a>(ask: &PendingAsk<'a>) -> Option<&'a Node> {
    // A node would never start a container that does not fit beside the application's own master.
    let master = ask.master();
    let suits = |node: &&Node| {
        let taken = master.filter(|master| master.node == node.id).map(|master| master.size.clone());
        ask.calculator().fits(&ask.size().plus(&taken.unwrap_or_default()), &node.spec.capacity)
            && filters::allows(ask, node)
    };
    let on_hosts = ask.request.named().flat_map(|(host, _)| nodes_on_host(ask, host)).filter(suits);
    if let Some((.., id)) = on_hosts.filter_map(Node::load).min() {
        return Some(ask.view.node(&id));
    }
    let by_load = || ask.partition.loads.iter().map(|(.., id)| ask.view.node(id)).filter(suits);
    let names_a_rack = ask.request.named().any(|(rack, _)| ask.partition.racks.contains_key(rack));
    if names_a_rack && let Some(node) = by_load().find(|node| ask.request.location(&node.spec.rack).is_some())
    {
        return Some(node);
    }
    by_load().next()
}
