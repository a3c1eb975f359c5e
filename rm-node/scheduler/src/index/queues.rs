//! Keeps the queue tree and its shares in step with the nodes, the auto-created queues and the reservations.

use std::collections::BTreeMap;

use config::Origin;
use model::records::Resources;

use super::{Alarm, Index};
use crate::queues::{Problem, QueueId, QueueTree};
use crate::reservations::ActiveReservations;
use crate::state::SchedulerState;

impl Index {
    pub(super) fn refresh_stale_shares(&mut self) {
        if self.partitions.values().any(|partition| partition.has_stale_shares) {
            self.refresh_shares();
            self.review_plans();
        }
    }

    /// Follows a tree whose shares have changed, or that has gained or lost empty queues.
    pub(super) fn refresh_shares(&mut self) {
        for partition in self.partitions.values_mut() {
            partition.refresh_shares(&self.tree);
        }
        self.review_all_waiting();
        self.work.updates.extend(self.kept_for_updates.keys());
        self.work.needs_pass = true;
    }

    pub(super) fn expire_if_idle(&mut self, path: &str) {
        if let Some(expiry) = self.tree.settings().auto_queue_expiry
            && self.view().is_idle_auto_queue(path)
        {
            self.alarm_in(expiry, Alarm::IdleQueue(path.to_owned()));
        }
    }

    /// Makes the next pass look at the reservable queues.
    pub(super) fn review_plans(&mut self) {
        if !self.state.calendar.is_empty() {
            self.alarms.set_by(Alarm::Plans, self.now.elapsed);
        }
    }

    pub(super) fn entitle_reservations(&mut self, plans: &BTreeMap<QueueId, ActiveReservations>) {
        let mut is_changed = false;
        for (plan, active) in plans {
            for (id, share) in &active.shares {
                is_changed |= self.tree.entitle_reservation(*plan, *id, share);
            }
        }
        if is_changed {
            self.refresh_shares();
        }
    }

    pub(super) fn remove_reservation_leaves(&mut self, leaves: &[QueueId]) {
        for leaf in leaves {
            self.tree.remove_reservation_leaf(*leaf);
        }
        if !leaves.is_empty() {
            self.refresh_shares();
        }
    }
}

/// Returns the logged queues, and each fault that keeps this release from using them as they are. Before the first
/// configuration is logged, there is one queue that has everything.
pub(super) fn restore_tree(state: &SchedulerState) -> (QueueTree, Vec<Problem>) {
    let mut tree = QueueTree::restore(&state.queue_source().cloned().unwrap_or_default());
    let mut faults = tree.faults().to_vec();
    for path in &state.auto_queues {
        if let Err(why) = tree.restore_auto_queue(path) {
            let message = format!("any applications of {path} run in another leaf: {why}");
            faults.push(Problem::new(Origin::default(), message));
        }
    }
    // The leaves of reservations are not logged, so those that hold applications are made again from their paths.
    for application in state.applications.values() {
        if let Some((plan, name)) = application.leaf.path.rsplit_once('.')
            && let Some(plan) = tree.get(plan).filter(|plan| plan.plan_rules().is_some())
            && let Ok(id) = name.parse()
        {
            tree.entitle_reservation(plan.id, id, &Resources::ZERO);
        }
    }
    (tree, faults)
}
