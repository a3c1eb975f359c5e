//! The tree of queues changes: by a new source, or as queues are created on demand and expire.

use std::mem;
use std::sync::Arc;

use config::Origin;
use model::records::{ApplicationEffect, ApplicationId, Preview};

use super::Scheduler;
use super::limits::Allowance;
use crate::index::Alarm;
use crate::queues::{Queue, QueueId, QueueTree};
use crate::state::Entry;
use crate::{Limits, Problem, QueueSource};

impl Scheduler {
    /// Applies all of a source or none of it, and returns its warnings. A repeat decides nothing.
    pub fn configure(&mut self, source: Arc<QueueSource>) -> Result<Vec<Problem>, Vec<Problem>> {
        let tree = self.refreshed(&source)?;
        Ok(self.install_if_new(tree))
    }

    /// The same for a manager that starts to lead. As after a restart of Hadoop's, its settings may do what
    /// a refresh may not, such as lower the largest container.
    pub fn restate(&mut self, source: &QueueSource) -> Result<Vec<Problem>, Vec<Problem>> {
        let tree = self.tree.restate(source, |queue| self.holds_applications(queue))?;
        let tree = self.keeping_plans(tree)?;
        Ok(self.install_if_new(tree))
    }

    fn install_if_new(&mut self, tree: QueueTree) -> Vec<Problem> {
        let warnings = tree.warnings().to_vec();
        if self.ledger.queue_source().is_none_or(|current| !current.means_the_same(tree.source())) {
            self.install(tree);
        }
        warnings
    }

    /// Returns to the source before the present one. Doing so twice changes nothing.
    pub fn roll_back(&mut self) -> Result<(), Vec<Problem>> {
        let Some(previous) = &self.ledger.previous_source else {
            return Err(vec![Problem::new(Origin::default(), "there is no earlier queue configuration")]);
        };
        let previous = previous.with_site_of(self.tree.source());
        let tree = self.tree.roll_back(&previous, |queue| self.holds_applications(queue))?;
        self.install(self.keeping_plans(tree)?);
        Ok(())
    }

    /// What [`configure`](Self::configure) would do.
    pub fn preview(&self, source: &QueueSource) -> Result<Preview, Vec<Problem>> {
        let tree = self.refreshed(source)?;
        let warnings = tree.warnings().iter().map(Problem::to_string).collect();
        let mut after = Self::with_tree(self.ledger.clone(), tree, self.timers, self.now);
        after.activate_waiting();
        let effect = |id: &ApplicationId| {
            let (queue, changes) = (self.record_of(*id).leaf.path.clone(), self.changes_for(*id, &after));
            (!changes.is_empty()).then_some(ApplicationEffect { id: *id, queue, changes })
        };
        Ok(Preview { warnings, applications: self.ledger.applications.keys().filter_map(effect).collect() })
    }

    fn refreshed(&self, source: &QueueSource) -> Result<QueueTree, Vec<Problem>> {
        match self.ledger.queue_source() {
            Some(_) => self.keeping_plans(self.tree.refresh(source, |queue| self.holds_applications(queue))?),
            None => QueueTree::parse(source),
        }
    }

    pub(super) fn holds_applications(&self, queue: &Queue) -> bool {
        self.roster(queue.id).len() > 0
    }

    /// A new tree numbers its queues anew, so the books are drawn up again. Holds and preemption notices
    /// are dropped, since the limits that called for them may be gone.
    fn install(&mut self, tree: QueueTree) {
        self.decide(Entry::Configured {
            source: Arc::new(tree.source().clone()),
            limits: Arc::new(Limits::of(tree.settings())),
            auto_queues: tree.auto_queues().map(|queue| queue.path.clone()).collect(),
        });
        self.doomed.clone().into_keys().for_each(|container| self.reprieve(container));
        let fresh = Self::with_tree(self.ledger.clone(), tree, self.timers, self.now);
        let old = mem::replace(self, fresh);
        self.plan = old.plan;
        self.news = old.news;
        self.short_of_room = old.short_of_room;
        self.alarms.absorb(old.alarms);
        for node in old.nodes.iter() {
            self.set_accepting(&node.id, node.is_accepting);
            self.set_queue_length(&node.id, node.queue_length);
        }
    }

    fn changes_for(&self, id: ApplicationId, after: &Self) -> Vec<String> {
        let (app, new_leaf) = (&self.apps[&id], after.apps[&id].leaf);
        let (old, new) = (&self.tree[app.leaf], &after.tree[new_leaf]);
        let mut changes = Vec::new();
        if old.is_stopped != new.is_stopped {
            changes.push(if new.is_stopped { "its queue drains" } else { "its queue runs again" }.to_owned());
        }
        if !self.record_of(id).is_active && after.record_of(id).is_active {
            changes.push("it no longer waits to start".to_owned());
        }
        for (label, partition) in &after.partitions {
            let is_involved = app.used.contains_key(label) || self.record_of(id).labels.contains(label);
            if is_involved || (label.is_empty() && app.used.is_empty()) {
                let found =
                    differences(self.allowance(app.leaf, label), Allowance::new(new, partition), &app.user);
                let place = if label.is_empty() { String::new() } else { format!(" in partition {label}") };
                changes.extend(found.into_iter().map(|change| change + &place));
            }
        }
        changes
    }

    /// The leaf at a full path, which is created if its parent allows that.
    pub(super) fn open_leaf(&mut self, path: &str) -> Result<QueueId, String> {
        let is_new = self.tree.get(path).is_none();
        let leaf = self.tree.add_auto_queue(path)?;
        if is_new {
            self.decide(Entry::QueueCreated(path.to_owned()));
            self.reread_tree();
            self.expire_if_idle(path);
        }
        Ok(leaf)
    }

    fn is_idle_auto_queue(&self, path: &str) -> bool {
        self.tree.get(path).is_some_and(|queue| queue.is_auto_created() && !self.holds_applications(queue))
    }

    pub(super) fn expire_if_idle(&mut self, path: &str) {
        if let Some(expiry) = self.tree.settings().auto_queue_expiry.filter(|_| self.is_idle_auto_queue(path))
        {
            self.alarm_in(expiry, Alarm::IdleQueue(path.to_owned()));
        }
    }

    pub(super) fn remove_if_idle(&mut self, path: String) {
        if self.is_idle_auto_queue(&path) && self.tree.remove_auto_queue(&path) {
            self.decide(Entry::QueueRemoved(path));
            self.reread_tree();
        }
    }
}

fn differences(old: Allowance, new: Allowance, user: &str) -> Vec<String> {
    let figures = |allowance: Allowance| {
        let share = &allowance.account.share;
        [share.guaranteed.clone(), share.maximum.clone(), allowance.user_limit(user)]
    };
    let names = ["its queue's guarantee", "its queue's maximum", "its user's limit"];
    let pairs = names.iter().zip(figures(old)).zip(figures(new)).filter(|((_, old), new)| old != new);
    let mut changes: Vec<_> =
        pairs.map(|((name, old), new)| format!("{name} goes from {old} to {new}")).collect();

    let is_over_maximum = |allowance: Allowance| {
        allowance.maximums_passed(&Default::default(), |_, account| account.used.clone()).next().is_some()
    };
    let is_over_guarantee = |Allowance { partition, account, .. }: Allowance| {
        partition.measure.exceeds(&account.used, &account.share.guaranteed)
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
