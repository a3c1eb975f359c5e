//! Asks for the default partition may borrow the idle nodes of a non-exclusive partition.

use model::records::ApplicationId;

use super::ask::PendingAsk;
use super::consider::Grant;
use super::placement::{self, Locality};
use crate::index::{Partition, View};

pub(crate) fn lenders(view: View<'_>) -> impl Iterator<Item = &Partition> {
    let shared = view.state().labels.iter().filter(|(_, is_exclusive)| !**is_exclusive);
    shared.map(move |(label, _)| view.partition(label))
}

pub(super) fn may_borrow(ask: &PendingAsk) -> bool {
    ask.request.terms.partition.is_empty() && (!ask.is_master() || ask.view.settings().am_may_borrow)
}

/// Finds room in the partition `lender` for an application that the default partition has just failed to serve.
pub(crate) fn find_grant(view: View, id: ApplicationId, lender: &str) -> Option<Grant> {
    for (key, since) in view.app(id).demands[""].first_requests() {
        let ask = PendingAsk::new(view, id, key, lender);
        // During a locality wait, it is not yet known that the default partition cannot serve the ask.
        if !may_borrow(&ask)
            || placement::is_waiting_for_locality(&PendingAsk::new(view, id, key, ""), *since)
        {
            break;
        }
        if let Some(slots) = placement::find_room(&ask, Locality::Anywhere) {
            return Some(Grant { key: key.clone(), slots });
        }
        if !ask.is_strict() && placement::fits_idle_nodes(&ask) {
            break;
        }
    }
    None
}
