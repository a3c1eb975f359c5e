//! Checks that a pass leaves no ask waiting without a reason.

use model::records::ApplicationId;

use crate::Scheduler;
use crate::index::{Blocked, Partition, Slots, View};
use crate::policy::ask::PendingAsk;
use crate::policy::consider::{Outcome, consider};
use crate::policy::{filters, limits};

impl Scheduler {
    /// Checks, after a pass that ran to its end, that no ask waits which could be granted, and that each waiting
    /// application has an explanation.
    pub(super) fn audit_waiting(&self) -> Result<(), String> {
        let view = self.view();
        for partition in view.partitions().values() {
            for id in &partition.asking {
                let mut lineage = partition.lineage(view.app(*id).leaf);
                let is_room_saved =
                    lineage.any(|(_, usage)| matches!(usage.blocked, Some(Blocked::SavingFor(_))));
                let has_room = matches!(consider(view, *id, &partition.label), Outcome::Grant(_))
                    || scan_finds_room(view, *id, partition);
                if has_room && !is_room_saved {
                    let demand = &view.app(*id).demands[&partition.label];
                    return Err(format!("{id} waits, though there is room for {demand:?}"));
                }
            }
        }
        for id in self.waiting_applications() {
            // An application that the limits now allow is activated by an alarm, within a heartbeat interval.
            let is_about_to_start = !view.record(id).is_active && view.next_wake().is_some();
            if self.explain(id).is_empty() && !is_about_to_start {
                return Err(format!("{id} waits without a reason"));
            }
        }
        Ok(())
    }
}

/// Tries an application's first request on every node, without the node trees.
fn scan_finds_room(view: View, id: ApplicationId, partition: &Partition) -> bool {
    let Some((key, _)) = view.app(id).demands[&partition.label].first_requests().next() else { return false };
    let ask = PendingAsk::new(view, id, key, &partition.label);
    let mut chosen = Slots::new();
    let mut found = 0;
    for node in view.nodes().iter() {
        let fitting = ask.calculator().slots(ask.size(), &node.available());
        let count = fitting.min(filters::allowed(&ask, node, &chosen)).min(ask.count - found);
        if count > 0 {
            chosen.insert(node.id.clone(), count);
            found += count;
        }
    }
    ask.request.locations.is_empty() && found == ask.count && limits::reached(&ask).next().is_none()
}
