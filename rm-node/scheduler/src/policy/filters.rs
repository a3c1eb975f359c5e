//! The rules about which nodes an ask may use.
//!
//! Placement, holds, preemption, opportunistic containers and explanations all use [`FILTERS`]. To add a rule, write a
//! [`Filter`] and list it there. If the rule depends on the application or its request, name it in [`has_own_rules`]
//! too. If it leaves an ask too few nodes, the ask's explanation shows the `Limit` that the filter returned. Whether a
//! node has the room is not a filter, because each of those callers counts different room.

use model::wait::Limit;

use super::ask::PendingAsk;
use crate::index::{Node, Slots};

/// Returns how many more containers of the ask may go to the node, or else the limit that forbids even one more.
/// `chosen` has the slots that are already picked for the same grant or hold.
type Filter = fn(ask: &PendingAsk, node: &Node, chosen: &Slots) -> Result<u32, Limit>;

/// This is a constant so that the compiler can inline each filter.
const FILTERS: &[Filter] = &[is_in_partition, serves_user, is_not_blacklisted, meets_strict_locality];

/// Whether the filters may refuse this ask a node that they allow to its user's other asks in the partition.
pub(super) fn has_own_rules(ask: &PendingAsk) -> bool {
    let avoids_hosts = ask.is_master() && !ask.record.master_blacklist.is_empty();
    ask.is_strict() || avoids_hosts || !ask.record.blacklist.is_empty()
}

/// Applies every filter. Returns the smallest count, or the limit of the first filter that refuses.
#[inline]
pub(super) fn check(ask: &PendingAsk, node: &Node, chosen: &Slots) -> Result<u32, Limit> {
    let mut allowed = u32::MAX;
    if ask.is_filtered {
        for filter in FILTERS {
            allowed = allowed.min(filter(ask, node, chosen)?);
        }
    }
    Ok(allowed)
}

/// How many more containers of the ask the filters allow on the node.
#[inline]
pub(crate) fn allowed(ask: &PendingAsk, node: &Node, chosen: &Slots) -> u32 {
    check(ask, node, chosen).unwrap_or(0)
}

/// Whether the filters allow a first container of the ask on the node.
pub(super) fn allows(ask: &PendingAsk, node: &Node) -> bool {
    allowed(ask, node, &Slots::new()) > 0
}

/// Picks `slots` again, and returns the first limit that a filter puts in the way.
pub(super) fn first_refusal(ask: &PendingAsk, slots: &Slots) -> Option<Limit> {
    let mut chosen = Slots::new();
    for (id, &count) in slots {
        let mut taken = 0;
        while taken < count {
            match check(ask, ask.view.node(id), &chosen) {
                Err(limit) => return Some(limit),
                Ok(0) => return Some(Limit::NoEligibleNode),
                Ok(allowed) => taken += allowed.min(count - taken),
            }
            chosen.insert(id.clone(), taken);
        }
    }
    None
}

fn any_number_if(is_eligible: bool) -> Result<u32, Limit> {
    if is_eligible { Ok(u32::MAX) } else { Err(Limit::NoEligibleNode) }
}

fn is_in_partition(ask: &PendingAsk, node: &Node, _: &Slots) -> Result<u32, Limit> {
    any_number_if(node.partition == ask.partition.label)
}

/// An agent that is not root runs only the containers of certain users.
pub(super) fn serves_user(ask: &PendingAsk, node: &Node, _: &Slots) -> Result<u32, Limit> {
    any_number_if(node.spec.only_users.as_ref().is_none_or(|users| users.contains(&*ask.app.user)))
}

/// A master avoids the hosts where earlier masters failed, until those are too large a part of the partition. Other
/// containers avoid the hosts and racks that their master has blacklisted.
fn is_not_blacklisted(ask: &PendingAsk, node: &Node, _: &Slots) -> Result<u32, Limit> {
    let is_blacklisted = if ask.is_master() {
        let hosts = &ask.record.master_blacklist;
        let threshold = ask.view.settings().am_blacklist_threshold.unwrap_or(0.0);
        (hosts.len() as f64) < threshold * ask.partition.nodes.len() as f64
            && hosts.iter().any(|host| **host == *node.id.host)
    } else {
        let names = &ask.record.blacklist;
        !names.is_empty() && (names.contains(&*node.id.host) || names.contains(&node.spec.rack))
    };
    any_number_if(!is_blacklisted)
}

/// A strict ask may use only the hosts that it names, and the racks that it names with relaxed locality.
fn meets_strict_locality(ask: &PendingAsk, node: &Node, _: &Slots) -> Result<u32, Limit> {
    any_number_if(
        !ask.is_strict()
            || ask.request.location(&node.id.host).is_some()
            || ask.request.location(&node.spec.rack).is_some_and(|rack| rack.is_relaxed),
    )
}
