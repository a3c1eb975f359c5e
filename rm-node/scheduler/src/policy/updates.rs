//! Decides whether a running container may grow, shrink, be promoted or be demoted.

use model::records::{Container, ExecutionType, Resources, UpdateFault, UpdateKind, UpdateRequest};
use model::wait::Limit;

use super::admission::container_size;
use super::limits::LeafLimits;
use crate::index::View;
use crate::queues::QueueId;
use crate::resources::remaining;
use crate::state::{ContainerAllocation, PendingUpdate};

/// Checks a request, and returns the size that it asks the container to have.
pub(crate) fn check(
    view: View,
    allocation: &ContainerAllocation,
    request: &UpdateRequest,
) -> Result<Resources, UpdateFault> {
    let Container { id, size, execution, .. } = &allocation.container;
    let settings = view.settings();
    let rounded = || {
        let asked = settings.resource_types.admit(request.size.as_ref()?).ok()?;
        container_size(view, &asked, Some(view.leaf_of(id.application()))).ok()
    };
    let target = match request.kind {
        UpdateKind::Increase => rounded(),
        UpdateKind::Decrease => rounded().filter(|target| target.fits_in(size)),
        UpdateKind::Promote | UpdateKind::Demote => {
            (settings.opportunistic_enabled && !allocation.is_master).then(|| size.clone())
        }
    };
    let target = target.ok_or(UpdateFault::OutsideAllowedRange)?;

    let record = view.record(id.application());
    let is_outstanding = match (record.undelivered_updates.get(id), record.pending_updates.get(id)) {
        (Some(UpdateKind::Increase), _) => {
            !matches!(request.kind, UpdateKind::Increase | UpdateKind::Decrease)
        }
        (Some(_), _) => true,
        (None, Some(_)) => request.kind == UpdateKind::Promote && *execution == ExecutionType::Opportunistic,
        (None, None) => false,
    };
    if is_outstanding { Err(UpdateFault::UpdateOutstanding) } else { Ok(target) }
}

/// Each limit that keeps an update from being granted now, with the queue that has the limit. There is no queue if the
/// container's node is too small or too full.
pub(crate) fn limits_reached(
    view: View,
    allocation: &ContainerAllocation,
    update: &PendingUpdate,
) -> Vec<(Limit, Option<QueueId>)> {
    let Container { id, size, node, .. } = &allocation.container;
    let app = view.app(id.application());
    let node = view.node(node);
    let limits = LeafLimits::of(view, app.leaf, &node.partition);
    let calculator = &limits.partition.calculator;
    let target = if let PendingUpdate::Increase(target) = update { target } else { size };
    let master = view.record(app.id).master().map(|master| &master.container);
    let master = master.filter(|master| master.node == node.id && master.id != *id);
    let with_master = master.map_or_else(|| target.clone(), |master| target.plus(&master.size));
    if !calculator.fits(&with_master, &node.spec.capacity) {
        return vec![(Limit::ExceedsNodes, None)];
    }
    let mut reached = Vec::new();
    let extra = update.extra_over(size);
    if extra.is_zero() {
        return reached;
    }
    if allocation.charge().is_none() && *update != PendingUpdate::Promotion {
        // No limit applies to an opportunistic container, but its node evicts it unless it fits beside guaranteed ones.
        if !calculator.fits(target, &node.free()) {
            reached.push((Limit::NoRoom, None));
        }
        return reached;
    }
    if limits.is_over_user_limit(&app.user) {
        reached.push((Limit::UserLimit, Some(app.leaf)));
    }
    if let Some(queue) = limits.maximum_in_the_way(&extra, |_, usage| usage.used.clone()) {
        let can_fit = calculator.fits(target, &limits.partition.queues[&queue].share.maximum);
        reached.push((if can_fit { Limit::QueueMaximum } else { Limit::ExceedsQueue }, Some(queue)));
    }
    if !calculator.fits(&extra, &remaining(&node.free(), node.preempted().unwrap_or(&Resources::ZERO))) {
        reached.push((Limit::NoRoom, None));
    }
    reached
}

/// The room to keep for an update that has `reached` some limits. Room is kept only for an increase of a guaranteed
/// container that waits for nothing but room.
pub(crate) fn room_to_keep(
    allocation: &ContainerAllocation,
    update: &PendingUpdate,
    reached: &[(Limit, Option<QueueId>)],
) -> Resources {
    let waits_for_room =
        reached.iter().all(|(limit, _)| matches!(limit, Limit::NoRoom | Limit::QueueMaximum));
    match allocation.charge() {
        Some(size) if waits_for_room => update.extra_over(size),
        _ => Resources::ZERO,
    }
}
