//! Running containers grow, shrink, and are promoted and demoted.
//!
//! An update is charged when it is granted, and raises the container's version when it is delivered.

use std::collections::BTreeSet;
use std::mem;

use model::link::ReportedContainer;
use model::records::{
    ApplicationId, Container, ContainerId, ExecutionType, ExitStatus, Resources, UpdateError, UpdateFault,
    UpdateKind, UpdateRequest,
};
use model::wait::Limit;

use super::Scheduler;
use super::turn::Obstacle;
use crate::Notice;
use crate::index::Alarm;
use crate::resources::{Sign, left, most};
use crate::state::{Change, Growth, Lease};

impl Scheduler {
    pub(super) fn take_updates(&mut self, id: ApplicationId, requests: &[UpdateRequest]) -> Vec<UpdateError> {
        let mut accepted = BTreeSet::new();
        let mut errors = Vec::new();
        for request in requests {
            let is_theirs =
                request.id.application() == id && !self.record_of(id).undelivered.contains_key(&request.id);
            let lease = self.ledger.lease(request.id).filter(|_| is_theirs).cloned();
            let outcome = match &lease {
                None => Err(UpdateFault::InvalidContainerId),
                Some(lease) if lease.container.version != request.version => {
                    Err(UpdateFault::IncorrectVersion)
                }
                Some(_) if accepted.contains(&request.id) => Err(UpdateFault::UpdateOutstanding),
                Some(lease) => self.take_update(lease, request),
            };
            match outcome {
                Ok(()) => accepted.extend([request.id]),
                Err(fault) => {
                    let current_version = lease.map_or(-1, |lease| lease.container.version);
                    errors.push(UpdateError { fault, request: request.clone(), current_version });
                }
            }
        }
        errors
    }

    fn take_update(&mut self, lease: &Lease, request: &UpdateRequest) -> Result<(), UpdateFault> {
        let Container { id, size, execution, .. } = &lease.container;
        let target = self.target_size(lease, request)?;
        let record = self.record_of(id.application());
        let is_resize = matches!(request.kind, UpdateKind::Increase | UpdateKind::Decrease);
        let is_outstanding = match (record.untold.get(id), record.growths.get(id)) {
            (Some(UpdateKind::Increase), _) => !is_resize,
            (Some(_), _) => true,
            (None, Some(_)) => {
                request.kind == UpdateKind::Promote && *execution == ExecutionType::Opportunistic
            }
            (None, None) => false,
        };
        if is_outstanding {
            return Err(UpdateFault::UpdateOutstanding);
        }
        let is_being_promoted = record.growths.get(id) == Some(&Growth::Promotion);
        match (request.kind, execution) {
            // A container has one place in line. The promotion keeps it, so the increase cannot wait.
            (UpdateKind::Increase, _) if is_being_promoted => {
                let target = most(&target, size);
                if !self.growth_limits(lease, &Growth::To(target.clone())).1.is_empty() {
                    return Err(UpdateFault::UpdateOutstanding);
                }
                self.increase(&lease.container, target);
            }
            (UpdateKind::Increase, _) => self.set_growth(*id, Some(Growth::To(most(&target, size)))),
            (UpdateKind::Decrease, _) => {
                self.set_growth(*id, is_being_promoted.then_some(Growth::Promotion));
                self.decrease(&lease.container, target);
            }
            (UpdateKind::Promote, ExecutionType::Opportunistic) => {
                self.set_growth(*id, Some(Growth::Promotion))
            }
            (UpdateKind::Promote, ExecutionType::Guaranteed) => {}
            (UpdateKind::Demote, ExecutionType::Opportunistic) => self.set_growth(*id, None),
            (UpdateKind::Demote, ExecutionType::Guaranteed) => {
                self.set_growth(*id, None);
                self.reprieve(*id);
                self.update(*id, UpdateKind::Demote, target, ExecutionType::Opportunistic);
            }
        }
        Ok(())
    }

    /// The container's size after the update, if that is one that it may have.
    fn target_size(&self, lease: &Lease, request: &UpdateRequest) -> Result<Resources, UpdateFault> {
        let (settings, size) = (self.tree.settings(), &lease.container.size);
        let queue = &self.tree[self.apps[&request.id.application()].leaf];
        let rounded = || {
            let asked = settings.resource_types.admit(request.size.as_ref()?).ok()?;
            self.container_size(&asked, Some(queue)).ok()
        };
        let target = match request.kind {
            UpdateKind::Increase => rounded(),
            UpdateKind::Decrease => rounded().filter(|target| target.fits_in(size)),
            UpdateKind::Promote | UpdateKind::Demote => {
                (settings.opportunistic_enabled && !lease.is_master).then(|| size.clone())
            }
        };
        target.ok_or(UpdateFault::OutsideAllowedRange)
    }

    fn update(&mut self, id: ContainerId, kind: UpdateKind, size: Resources, execution: ExecutionType) {
        let application = id.application();
        self.change_record(application, Change::Updated { id, kind, size, execution, at: self.now.wall });
        self.news.insert(self.record_of(application).attempt);
        self.wake(application);
    }

    /// The node always gets a decrease, so there is nothing left for it to confirm.
    fn decrease(&mut self, container: &Container, size: Resources) {
        self.set_fallback(container.id, None);
        self.update(container.id, UpdateKind::Decrease, size, container.execution);
    }

    fn set_fallback(&mut self, id: ContainerId, size: Option<Resources>) {
        if size.is_none() {
            self.alarms.cancel(Alarm::UnusedIncrease(id));
        }
        if self.record_of(id.application()).fallbacks.get(&id) != size.as_ref() {
            self.change_record(id.application(), Change::Fallback(id, size));
        }
    }

    pub(super) fn set_growth(&mut self, id: ContainerId, growth: Option<Growth>) {
        if self.record_of(id.application()).growths.get(&id) == growth.as_ref() {
            return;
        }
        self.forget_growth(id);
        let is_wanted = growth.is_some();
        self.change_record(id.application(), Change::Wanted(id, growth));
        if is_wanted {
            self.await_growth(id);
        }
    }

    pub(super) fn await_growth(&mut self, id: ContainerId) {
        let Some(lease) = self.ledger.lease(id).cloned() else { return };
        self.promises.insert(id, Resources::ZERO);
        self.agenda.growths.insert(id);
        self.edit_node(&lease.container.node, |node| node.growing.extend([id]));
    }

    pub(super) fn forget_growth(&mut self, id: ContainerId) {
        let Some(lease) = self.ledger.lease(id).filter(|_| self.promises.contains_key(&id)).cloned() else {
            return;
        };
        self.promise(&lease.container, Resources::ZERO);
        self.edit_node(&lease.container.node, |node| Sign::Minus.list(&mut node.growing, id));
        self.promises.remove(&id);
        self.agenda.growths.remove(&id);
        self.agenda.growths_at_limit.remove(&id);
    }

    /// Keeps room on its node and in its queues for an increase, so that new asks cannot take it.
    fn promise(&mut self, container: &Container, amount: Resources) {
        let Some(kept) = self.promises.get_mut(&container.id).filter(|kept| **kept != amount) else { return };
        let before = mem::replace(kept, amount.clone());
        let label = self
            .edit_node(&container.node, |node| node.promised = node.promised.minus(&before).plus(&amount));
        if let Some(label) = label {
            self.book_held(container.id.application(), &label, &before, Sign::Minus);
            self.book_held(container.id.application(), &label, &amount, Sign::Plus);
        }
    }

    /// Serves the increases and promotions for which something has changed.
    pub(super) fn grow(&mut self) {
        let mut due = mem::take(&mut self.agenda.growths);
        due.append(&mut self.agenda.growths_at_limit);
        for id in due {
            let record = self.record_of(id.application());
            // One delivery tells of one kind of update.
            let is_due = |growth: &&Growth| {
                let is_same =
                    |kind: &UpdateKind| *kind == UpdateKind::Increase && **growth != Growth::Promotion;
                record.is_active && record.untold.get(&id).is_none_or(is_same)
            };
            let Some(growth) = record.growths.get(&id).filter(is_due).cloned() else { continue };
            let lease = record.containers[&id].clone();
            let (extra, limits) = self.growth_limits(&lease, &growth);
            if limits.is_empty() {
                self.grant_growth(&lease.container, growth);
                continue;
            }
            let waits_for_room =
                |(limit, _): &(Limit, _)| matches!(limit, Limit::NoRoom | Limit::QueueMaximum);
            let is_kept = lease.charge().is_some() && limits.iter().all(waits_for_room);
            self.promise(&lease.container, if is_kept { extra } else { Resources::ZERO });
            if limits.iter().any(|(_, obstacle)| obstacle.is_some()) {
                self.agenda.growths_at_limit.insert(id);
            }
        }
    }

    /// How much more a growth takes, and what stands in its way.
    pub(super) fn growth_limits(
        &self,
        lease: &Lease,
        growth: &Growth,
    ) -> (Resources, Vec<(Limit, Option<Obstacle>)>) {
        let Container { id, size, node, .. } = &lease.container;
        let (app, node) = (&self.apps[&id.application()], &self.nodes[node]);
        let allowance = self.allowance(app.leaf, &node.partition);
        let measure = &allowance.partition.measure;
        let (target, extra) =
            (if let Growth::To(target) = growth { target } else { size }, growth.beyond(size));
        let master = self.record_of(app.id).master().map(|master| &master.container);
        let master = master.filter(|master| master.node == node.id && master.id != *id);
        let beside_master = master.map_or_else(|| target.clone(), |master| target.plus(&master.size));
        if !measure.fits(&beside_master, &node.spec.capacity) {
            return (extra, vec![(Limit::ExceedsNodes, None)]);
        }
        let mut limits = Vec::new();
        if extra.is_zero() {
            return (extra, limits);
        }
        if lease.charge().is_none() && *growth != Growth::Promotion {
            // It is charged to nobody, but its node would evict it if it did not fit beside the guaranteed work.
            limits.extend((!measure.fits(target, &node.free())).then_some((Limit::NoRoom, None)));
            return (extra, limits);
        }
        if allowance.is_over_limit(&app.user) {
            limits.push((Limit::UserLimit, Some(Obstacle::UserLimit)));
        }
        if let Some((queue, account)) =
            allowance.maximums_passed(&extra, |_, account| account.used.clone()).next()
        {
            let can_fit = measure.fits(target, &account.share.maximum);
            limits.push((
                if can_fit { Limit::QueueMaximum } else { Limit::ExceedsQueue },
                Some(Obstacle::Maximum(queue)),
            ));
        }
        if !measure.fits(&extra, &left(&node.free(), node.preempted().unwrap_or(&Resources::ZERO))) {
            limits.push((Limit::NoRoom, None));
        }
        (extra, limits)
    }

    fn grant_growth(&mut self, container: &Container, growth: Growth) {
        let Container { id, size, .. } = container;
        self.set_growth(*id, None);
        match growth {
            Growth::To(target) => self.increase(container, target),
            Growth::Promotion => {
                self.update(*id, UpdateKind::Promote, size.clone(), ExecutionType::Guaranteed)
            }
        }
    }

    fn increase(&mut self, container: &Container, target: Resources) {
        let Container { id, size, execution, .. } = container;
        if !self.tree.settings().updates_reach_nodes
            && !self.record_of(id.application()).fallbacks.contains_key(id)
        {
            self.set_fallback(*id, Some(size.clone()));
        }
        self.update(*id, UpdateKind::Increase, target, *execution);
    }

    /// Delivers an update, and returns the container's new version.
    pub(super) fn tell(&mut self, id: ContainerId, kind: UpdateKind) -> Option<Container> {
        self.change_record(id.application(), Change::Told(id));
        let container = self.ledger.lease(id)?.container.clone();
        if kind == UpdateKind::Decrease || self.tree.settings().updates_reach_nodes {
            self.notify(Notice::PushUpdate(container.clone()));
        } else if kind == UpdateKind::Increase && self.record_of(id.application()).fallbacks.contains_key(&id)
        {
            self.alarm_in(self.timers.allocation_expiry, Alarm::UnusedIncrease(id));
        }
        if self.record_of(id.application()).growths.contains_key(&id) {
            self.agenda.growths.insert(id);
            self.agenda.is_stirred = true;
        }
        Some(container)
    }

    pub(super) fn roll_back_increase(&mut self, id: ContainerId) {
        let Some(lease) = self.ledger.lease(id).cloned() else { return };
        if let Some(size) = self.record_of(id.application()).fallbacks.get(&id).cloned() {
            self.decrease(&lease.container, size);
        }
    }

    /// Compares the version that a node enforces with the scheduler's.
    pub(super) fn reconcile_update(
        &mut self,
        container: &Container,
        report: &ReportedContainer,
        may_have_missed: bool,
    ) {
        let (id, size) = (container.id, &container.size);
        let record = self.record_of(id.application());
        let is_too_large = !report.size.fits_in(size);
        let is_behind = report.version < container.version && !record.untold.contains_key(&id);
        match record.fallbacks.get(&id) {
            Some(_) if size.fits_in(&report.size) => self.set_fallback(id, None),
            Some(_) if is_too_large && report.version > 0 => {
                let why =
                    format!("Container killed: its node gives it {}, and it was granted {size}", report.size);
                return self.kill(id, ExitStatus::KILLED_BY_MANAGER, &why);
            }
            Some(confirmed) if !is_too_large => self.set_fallback(id, Some(most(confirmed, &report.size))),
            _ => {}
        }
        if is_behind && may_have_missed && (is_too_large || self.tree.settings().updates_reach_nodes) {
            self.notify(Notice::PushUpdate(container.clone()));
        }
    }
}
