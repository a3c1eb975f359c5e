//! Who is served first: among the children of a parent, and among the applications of a leaf.

use std::cmp::Reverse;
use std::time::Duration;

use model::records::ApplicationId;

use super::limits::LeafLimits;
use crate::index::{AppRank, QueueRank, QueueUsage, View};
use crate::queues::{ApplicationOrder, QueueId};
use crate::resources::ResourceCalculator;
use crate::state::SchedulerApplication;

/// After waiting this many heartbeat intervals a gang has aged: it goes to the front of its leaf, and may hold room.
const GANG_AGEING_HEARTBEATS: u32 = 3;

pub(crate) enum Next {
    Application(ApplicationId),
    /// This queue is at its maximum, or all of its users are at their limits.
    QueueAtLimit(QueueId),
}

/// Chooses what a pass looks at next in a partition. Returns `None` if nothing there can be served.
pub(crate) fn next(view: View, label: &str) -> Option<Next> {
    let partition = view.partition(label);
    if let Some(id) = partition.awake_with_hold.first() {
        return Some(Next::Application(*id));
    }
    // While the nodes are full the applications stay awake, so that the next release finds the first one at once.
    let root = partition.root();
    if !partition.has_room() || root.blocked.is_some() || root.awake_children.is_empty() {
        return None;
    }
    // Follow the least served child down to a leaf, and there take the first user who is within the limit.
    let calculator = &partition.calculator;
    let mut queue = QueueId::ROOT;
    loop {
        let usage = &partition.queues[&queue];
        if usage.is_capped && !calculator.fits(&usage.taken().plus(&calculator.minimum), &usage.share.maximum)
        {
            return Some(Next::QueueAtLimit(queue));
        }
        let Some(child) = usage.awake_children.first() else {
            let limits = LeafLimits::new(&view.tree()[queue], partition);
            let mut firsts = usage.awake_applications.first_of_each_user();
            let first = firsts.find(|(_, user)| !limits.is_over_user_limit(user));
            return Some(first.map_or(Next::QueueAtLimit(queue), |(id, _)| Next::Application(id)));
        };
        queue = child.id;
    }
}

pub(super) fn rank_queue(id: QueueId, usage: &QueueUsage, calculator: &ResourceCalculator) -> QueueRank {
    let utilization = calculator.utilization(&usage.taken(), &usage.share.guaranteed);
    QueueRank {
        has_no_guarantee: usage.share.absolute_capacity <= 0.0,
        is_satisfied: utilization >= 1.0,
        priority: Reverse(usage.priority),
        utilization: utilization.into(),
        guarantee: Reverse(usage.share.absolute_capacity.into()),
        id,
    }
}

pub(super) fn rank_application(view: View, id: ApplicationId) -> AppRank {
    let app = view.app(id);
    let record = view.record(id);
    let used = record.meter.used.memory_mb as f64;
    let order = view.tree()[app.leaf].application_order;
    let priority = if order == ApplicationOrder::Fifo { record.priority } else { 0 };
    let usage = match order {
        ApplicationOrder::Fifo => 0.0,
        ApplicationOrder::Fair { size_based_weight: false } => used,
        ApplicationOrder::Fair { size_based_weight: true } => {
            let pending = record.requests.values().map(|request| request.pending().memory_mb as f64);
            used / (1.0 + used + pending.sum::<f64>()).log2()
        }
    };
    let is_aged_gang = record.admission.is_gang
        && app.unmet_since().any(|since| gang_ages_at(view, record, since).is_none());
    AppRank { priority: Reverse(priority), is_aged_gang: Reverse(is_aged_gang), usage: usage.into(), id }
}

/// When a gang that became unmet at `since` will have aged. Returns `None` if it has, or if it is no gang.
pub(super) fn gang_ages_at(view: View, record: &SchedulerApplication, since: Duration) -> Option<Duration> {
    if !record.admission.is_gang {
        return None;
    }
    let at = since.saturating_add(view.timers().heartbeat.saturating_mul(GANG_AGEING_HEARTBEATS));
    (view.now().elapsed < at).then_some(at)
}
