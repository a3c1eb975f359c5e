//! Running containers grow, shrink, and are promoted and demoted.
//!
//! An update is charged when it is granted, and raises the container's version when it is delivered.

use std::collections::BTreeSet;

use model::link::ReportedContainer;
use model::records::{
    ApplicationId, Container, ContainerId, ExecutionType, ExitStatus, Resources, UpdateError, UpdateFault,
    UpdateKind, UpdateRequest,
};

use super::{Notice, Scheduler};
use crate::index::IndexChange;
use crate::policy::updates;
use crate::resources::max_each;
use crate::state::{AppChange, ContainerAllocation, PendingUpdate};

impl Scheduler {
    pub(super) fn request_updates(
        &mut self,
        id: ApplicationId,
        requests: &[UpdateRequest],
    ) -> Vec<UpdateError> {
        let mut accepted = BTreeSet::new();
        let mut errors = Vec::new();
        for request in requests {
            let record = self.view().record(id);
            let is_acquired = !record.undelivered.contains_key(&request.id);
            let allocation = record.containers.get(&request.id).filter(|_| is_acquired).cloned();
            let outcome = match &allocation {
                None => Err(UpdateFault::InvalidContainerId),
                Some(allocation) if allocation.container.version != request.version => {
                    Err(UpdateFault::IncorrectVersion)
                }
                Some(_) if accepted.contains(&request.id) => Err(UpdateFault::UpdateOutstanding),
                Some(allocation) => self.request_update(allocation, request),
            };
            if let Err(fault) = outcome {
                let current_version = allocation.map_or(-1, |allocation| allocation.container.version);
                errors.push(UpdateError { fault, request: request.clone(), current_version });
            } else {
                accepted.insert(request.id);
            }
        }
        errors
    }

    fn request_update(
        &mut self,
        allocation: &ContainerAllocation,
        request: &UpdateRequest,
    ) -> Result<(), UpdateFault> {
        let Container { id, size, execution, .. } = &allocation.container;
        let target = updates::check(self.view(), allocation, request)?;
        let pending = self.view().record(id.application()).pending_updates.get(id);
        let is_being_promoted = pending == Some(&PendingUpdate::Promotion);
        match (request.kind, execution) {
            // A container has only one pending update. The promotion stays pending, so the increase cannot wait.
            (UpdateKind::Increase, _) if is_being_promoted => {
                let target = max_each(&target, size);
                let increase = PendingUpdate::Increase(target.clone());
                if !updates::limits_reached(self.view(), allocation, &increase).is_empty() {
                    return Err(UpdateFault::UpdateOutstanding);
                }
                self.increase(&allocation.container, target);
            }
            (UpdateKind::Increase, _) => {
                self.set_pending_update(*id, Some(PendingUpdate::Increase(max_each(&target, size))));
            }
            (UpdateKind::Decrease, _) => {
                self.set_pending_update(*id, is_being_promoted.then_some(PendingUpdate::Promotion));
                self.decrease(&allocation.container, target);
            }
            (UpdateKind::Promote, ExecutionType::Opportunistic) => {
                self.set_pending_update(*id, Some(PendingUpdate::Promotion));
            }
            (UpdateKind::Promote, ExecutionType::Guaranteed) => {}
            (UpdateKind::Demote, ExecutionType::Opportunistic) => self.set_pending_update(*id, None),
            (UpdateKind::Demote, ExecutionType::Guaranteed) => {
                self.set_pending_update(*id, None);
                self.update(*id, UpdateKind::Demote, target, ExecutionType::Opportunistic);
            }
        }
        Ok(())
    }

    /// Tries the pending increases and promotions for which something has changed.
    pub(super) fn serve_updates(&mut self) {
        for id in self.index.take_due_updates() {
            let record = self.view().record(id.application());
            let Some(update) = record.pending_updates.get(&id).cloned() else { continue };
            // One delivery reports one kind of update for a container, so only an increase may follow an undelivered
            // one.
            let may_follow =
                |kind: &UpdateKind| *kind == UpdateKind::Increase && update != PendingUpdate::Promotion;
            if !record.is_active || !record.undelivered_updates.get(&id).is_none_or(may_follow) {
                continue;
            }
            let allocation = record.containers[&id].clone();
            let container = &allocation.container;
            let reached = updates::limits_reached(self.view(), &allocation, &update);
            if reached.is_empty() {
                self.grant_update(container, update);
            } else {
                let kept = updates::room_to_keep(&allocation, &update, &reached);
                let is_at_limit = reached.iter().any(|(_, queue)| queue.is_some());
                self.index.note(IndexChange::UpdateWaiting { container, kept, is_at_limit });
            }
        }
    }

    fn grant_update(&mut self, container: &Container, update: PendingUpdate) {
        let Container { id, size, .. } = container;
        self.set_pending_update(*id, None);
        match update {
            PendingUpdate::Increase(target) => self.increase(container, target),
            PendingUpdate::Promotion => {
                self.update(*id, UpdateKind::Promote, size.clone(), ExecutionType::Guaranteed);
            }
        }
    }

    fn increase(&mut self, container: &Container, target: Resources) {
        let Container { id, size, execution, .. } = container;
        if !self.view().settings().updates_reach_nodes && self.rollback_size(*id).is_none() {
            self.set_rollback_size(*id, Some(size.clone()));
        }
        self.update(*id, UpdateKind::Increase, target, *execution);
    }

    /// A decrease is always pushed to the node, so the node has no increase left to confirm.
    fn decrease(&mut self, container: &Container, size: Resources) {
        self.set_rollback_size(container.id, None);
        self.update(container.id, UpdateKind::Decrease, size, container.execution);
    }

    fn update(&mut self, id: ContainerId, kind: UpdateKind, size: Resources, execution: ExecutionType) {
        let at = self.view().now().wall;
        self.commit_to(id.application(), AppChange::Updated { id, kind, size, execution, at });
    }

    pub(super) fn set_pending_update(&mut self, id: ContainerId, update: Option<PendingUpdate>) {
        if self.view().record(id.application()).pending_updates.get(&id) != update.as_ref() {
            self.commit_to(id.application(), AppChange::UpdateRequested(id, update));
        }
    }

    fn rollback_size(&self, id: ContainerId) -> Option<&Resources> {
        self.state().applications.get(&id.application())?.rollback_sizes.get(&id)
    }

    fn set_rollback_size(&mut self, id: ContainerId, size: Option<Resources>) {
        if self.rollback_size(id) != size.as_ref() {
            self.commit_to(id.application(), AppChange::RollbackSizeSet(id, size));
        }
    }

    /// Returns the container with its new version.
    pub(super) fn deliver_update(&mut self, id: ContainerId, kind: UpdateKind) -> Option<Container> {
        self.commit_to(id.application(), AppChange::UpdateDelivered(id));
        let container = self.state().allocation(id)?.container.clone();
        if kind == UpdateKind::Decrease || self.view().settings().updates_reach_nodes {
            self.notices.push(Notice::PushUpdate(container.clone()));
        }
        Some(container)
    }

    pub(super) fn roll_back_increase(&mut self, id: ContainerId) {
        if let Some(allocation) = self.state().allocation(id).cloned()
            && let Some(size) = self.rollback_size(id).cloned()
        {
            self.decrease(&allocation.container, size);
        }
    }

    /// Compares the size and version that a node enforces with the scheduler's. `may_have_missed` says that the node
    /// may have missed an update that was pushed to it.
    pub(super) fn reconcile_update(
        &mut self,
        container: &Container,
        report: &ReportedContainer,
        may_have_missed: bool,
    ) {
        let Container { id, ref size, version, .. } = *container;
        let record = self.view().record(id.application());
        let is_too_large = !report.size.fits_in(size);
        let is_behind = report.version < version && !record.undelivered_updates.contains_key(&id);
        match record.rollback_sizes.get(&id) {
            Some(_) if size.fits_in(&report.size) => self.set_rollback_size(id, None),
            Some(_) if is_too_large && report.version > 0 => {
                let why =
                    format!("Container killed: its node gives it {}, and it was granted {size}", report.size);
                return self.kill(id, ExitStatus::KILLED_BY_MANAGER, &why);
            }
            Some(confirmed) if !is_too_large => {
                self.set_rollback_size(id, Some(max_each(confirmed, &report.size)))
            }
            _ => {}
        }
        if is_behind && may_have_missed && (is_too_large || self.view().settings().updates_reach_nodes) {
            self.notices.push(Notice::PushUpdate(container.clone()));
        }
    }
}
