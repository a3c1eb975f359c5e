//! The tree of queues changes, by a new configuration or as auto-created queues come and go.

use std::sync::Arc;

use config::Origin;
use model::records::{ApplicationEffect, ApplicationId, QueuePreview, Reservation, Resources};

use super::Scheduler;
use crate::index::View;
use crate::policy::limits::LeafLimits;
use crate::queues::{Problem, Queue, QueueSource, QueueTree};
use crate::state::SchedulerChange;

impl Scheduler {
    /// Applies all of a source or none of it, and returns its warnings. Applying the same source again decides nothing.
    pub fn configure(&mut self, source: Arc<QueueSource>) -> Result<Vec<Problem>, Vec<Problem>> {
        let tree = self.refreshed_tree(&source)?;
        Ok(self.install_if_new(tree))
    }

    /// As [`configure`](Self::configure), for a manager that starts to lead. Like a restarted Hadoop manager, it may
    /// make changes that a refresh may not, such as lowering the maximum allocation.
    pub fn configure_as_new_leader(&mut self, source: &QueueSource) -> Result<Vec<Problem>, Vec<Problem>> {
        let view = self.view();
        let tree = view.tree().reload(source, |queue| view.holds_applications(queue))?;
        check_keeps_plans(view, &tree)?;
        Ok(self.install_if_new(tree))
    }

    /// Returns to the source before the present one. Doing so twice restores the present one.
    pub fn roll_back(&mut self) -> Result<(), Vec<Problem>> {
        let view = self.view();
        let Some(previous) = &view.state().previous_source else {
            return Err(vec![Problem::new(Origin::default(), "there is no earlier queue configuration")]);
        };
        let previous = previous.with_site_of(view.tree().source());
        let tree = view.tree().roll_back(&previous, |queue| view.holds_applications(queue))?;
        check_keeps_plans(view, &tree)?;
        self.install(tree);
        Ok(())
    }

    /// Describes what [`configure`](Self::configure) would do.
    pub fn preview(&self, source: &QueueSource) -> Result<QueuePreview, Vec<Problem>> {
        let tree = self.refreshed_tree(source)?;
        let warnings = tree.warnings().iter().map(Problem::to_string).collect();
        let mut after = Self::with_index(self.index.with_tree(tree));
        after.activate_waiting();
        let mut applications = Vec::new();
        for (id, record) in &self.state().applications {
            let changes = changes_for(*id, self.view(), after.view());
            if !changes.is_empty() {
                applications.push(ApplicationEffect { id: *id, queue: record.leaf.path.clone(), changes });
            }
        }
        Ok(QueuePreview { warnings, applications })
    }

    fn refreshed_tree(&self, source: &QueueSource) -> Result<QueueTree, Vec<Problem>> {
        let view = self.view();
        if view.state().queue_source().is_none() {
            return QueueTree::parse(source);
        }
        let tree = view.tree().refresh(source, |queue| view.holds_applications(queue))?;
        check_keeps_plans(view, &tree)?;
        Ok(tree)
    }

    fn install_if_new(&mut self, tree: QueueTree) -> Vec<Problem> {
        let warnings = tree.warnings().to_vec();
        if self.state().queue_source().is_none_or(|current| !current.means_the_same(tree.source())) {
            self.install(tree);
        }
        warnings
    }

    fn install(&mut self, tree: QueueTree) {
        self.index.commit_queues(tree);
        self.last_offered = None;
        self.is_preemption_due = false;
    }

    /// `path` is a full path. An error says why its parent does not allow the leaf to be created.
    pub(super) fn create_leaf_if_missing(&mut self, path: &str) -> Result<(), String> {
        let tree = self.view().tree();
        if tree.get(path).is_none() {
            tree.preview(path)?;
            self.index.commit(SchedulerChange::QueueCreated(path.to_owned()));
        }
        Ok(())
    }

    pub(super) fn remove_if_idle(&mut self, path: String) {
        if self.view().is_idle_auto_queue(&path) {
            self.index.commit(SchedulerChange::QueueRemoved(path));
        }
    }
}

/// Refuses a tree in which the queue of a reservation that has not ended is no longer reservable.
fn check_keeps_plans(view: View, tree: &QueueTree) -> Result<(), Vec<Problem>> {
    let loses_queue = |reservation: &&Arc<Reservation>| {
        reservation.occurrence(view.now().wall).is_some()
            && tree.get(&reservation.queue).and_then(Queue::plan_rules).is_none()
    };
    if tree.settings().reservations.enabled
        && let Some(reservation) = view.state().calendar.iter().find(loses_queue)
    {
        let message = format!(
            "{} must stay a reservable queue, since it holds {}; delete its reservations or let them end",
            reservation.queue, reservation.id
        );
        return Err(vec![Problem::new(Origin::default(), message)]);
    }
    Ok(())
}

/// One phrase for each thing that a new configuration changes for an application.
fn changes_for(id: ApplicationId, before: View, after: View) -> Vec<String> {
    let app = before.app(id);
    let leaf = after.leaf_of(id);
    let mut changes = Vec::new();
    if before.leaf_of(id).is_stopped != leaf.is_stopped {
        changes.push(if leaf.is_stopped { "its queue drains" } else { "its queue runs again" }.to_owned());
    }
    if !before.record(id).is_active && after.record(id).is_active {
        changes.push("it no longer waits to start".to_owned());
    }
    for (label, partition) in after.partitions() {
        let is_involved = app.used.contains_key(label) || before.record(id).labels.contains(label);
        if is_involved || (label.is_empty() && app.used.is_empty()) {
            let old = LeafLimits::of(before, app.leaf, label);
            let found = changed_limits(old, LeafLimits::new(leaf, partition), &app.user);
            let suffix = if label.is_empty() { String::new() } else { format!(" in partition {label}") };
            changes.extend(found.into_iter().map(|change| change + &suffix));
        }
    }
    changes
}

fn changed_limits(old: LeafLimits, new: LeafLimits, user: &str) -> Vec<String> {
    let mut changes = Vec::new();
    for (name, old, new) in [
        ("its queue's guarantee", &old.usage.share.guaranteed, &new.usage.share.guaranteed),
        ("its queue's maximum", &old.usage.share.maximum, &new.usage.share.maximum),
        ("its user's limit", &old.user_limit(user), &new.user_limit(user)),
    ] {
        if old != new {
            changes.push(format!("{name} goes from {old} to {new}"));
        }
    }
    let is_over_maximum = |limits: LeafLimits| {
        limits.maximum_in_the_way(&Resources::ZERO, |_, usage| usage.used.clone()).is_some()
    };
    let is_over_guarantee = |LeafLimits { partition, usage, .. }: LeafLimits| {
        partition.calculator.exceeds(&usage.used, &usage.share.guaranteed)
    };
    if is_over_maximum(new) && !is_over_maximum(old) {
        changes
            .push("it keeps its containers, but gets no more while its queue is over its maximum".to_owned());
    }
    if is_over_guarantee(new) && !is_over_guarantee(old) {
        changes
            .push("its queue comes to be over its guarantee, which exposes it to any preemption".to_owned());
    }
    changes
}
