//! Decides which applications may start, by the limits on masters and on parallel applications.

use model::records::{ApplicationId, Resources};
use model::wait::Limit;

use super::limits::LeafLimits;
use crate::index::View;
use crate::queues::QueueId;

/// Sorts applications into the order in which they are activated, and removes repeats.
pub(crate) fn sort(view: View, candidates: &mut Vec<ApplicationId>) {
    candidates.sort_by_cached_key(|id| (-i64::from(view.record(*id).priority), *id));
    candidates.dedup();
}

/// Each limit that keeps an application from being activated, with the queue that has the limit.
pub(crate) fn limits_reached(view: View, id: ApplicationId) -> Vec<(Limit, QueueId)> {
    let app = view.app(id);
    let is_reached = |limit: Option<u64>, count: usize| limit.is_some_and(|limit| count as u64 >= limit);
    let mut reached = Vec::new();
    for queue in view.tree().lineage(app.leaf) {
        if is_reached(queue.max_parallel_apps, view.applications_in(queue.id).active.len()) {
            reached.push((Limit::QueueParallelApplications, queue.id));
        }
    }
    let user_limit = view.settings().max_parallel_apps_of(&app.user);
    if is_reached(user_limit, view.active_applications_of(&app.user).len()) {
        reached.push((Limit::UserParallelApplications, app.leaf));
    }
    if let Some(limit) = master_limit_reached(view, id) {
        reached.push((limit, app.leaf));
    }
    reached
}

fn master_limit_reached(view: View, id: ApplicationId) -> Option<Limit> {
    let master = view.record(id).admission.master_asks.first()?;
    if view.nodes().is_empty() {
        return Some(Limit::NoNodes);
    }
    let app = view.app(id);
    let limits = LeafLimits::of(view, app.leaf, &view.master_partition(id));
    // The first master always starts, or a small queue could never run anything.
    if limits.usage.masters.is_zero() {
        return None;
    }
    let exceeds =
        |used: &Resources, limit| limits.partition.calculator.exceeds(&used.plus(&master.size), &limit);
    if exceeds(&limits.usage.masters, limits.master_limit()) {
        return Some(Limit::QueueMasterLimit);
    }
    let user_limit = limits.user_master_limit(&app.user, view.applications_in(app.leaf).users.len());
    exceeds(&limits.usage.user(&app.user).masters, user_limit).then_some(Limit::UserMasterLimit)
}
