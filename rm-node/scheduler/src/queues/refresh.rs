//! Whether a new source may replace a tree that is in use.

use std::collections::BTreeSet;
use std::sync::Arc;

use model::records::ResourceType;

use super::reader::MAX_PROBLEMS;
use super::{AutoCreation, Problem, Queue, QueueId, QueueSource, QueueTree, edit};

impl QueueTree {
    /// The tree after a refresh, with the auto-created queues that still have a place in it. Its
    /// [`source`](Self::source) is the one to keep, since it remembers which queues stay stopped.
    /// `holds_applications` is asked of this tree's leaves.
    pub fn refresh(
        &self,
        source: &QueueSource,
        holds_applications: impl Fn(&Queue) -> bool,
    ) -> Result<Self, Vec<Problem>> {
        let stays_stopped = |queue: &&Queue| {
            queue.is_stopped && !queue.is_auto_created() && source.text(&queue.key("state")).is_none()
        };
        let kept_stopped = self.iter().filter(stays_stopped).map(|queue| queue.path.clone()).collect();
        let mut source = source.clone();
        source.kept_stopped = kept_stopped;
        let mut new = Self::parse(&source)?;
        source.kept_stopped.retain(|path| new.get(path).is_some());
        new.source = Arc::new(source);
        let new = self.check_replacement(new, &holds_applications, true)?;
        // An edit that stops and removes a queue must not leave its key behind, to stop a later queue of that name.
        let removed = self.iter().filter(|old| !old.is_auto_created() && new.get(&old.path).is_none());
        let is_from_edit =
            |key: &String| new.source.text(key).is_some() && new.source.origin(key) == edit::origin();
        let keys = Vec::from_iter(removed.map(|old| old.key("state")).filter(is_from_edit));
        if keys.is_empty() {
            return Ok(new);
        }
        let mut source = QueueSource::clone(&new.source);
        for key in keys {
            source.set(key, "", edit::origin());
        }
        self.roll_back(&source, holds_applications)
    }

    /// The tree of an earlier source, exactly as it was. It is refused only if an application would lose its leaf.
    pub fn roll_back(
        &self,
        source: &QueueSource,
        holds_applications: impl Fn(&Queue) -> bool,
    ) -> Result<Self, Vec<Problem>> {
        self.check_replacement(Self::parse(source)?, holds_applications, false)
    }

    /// Like [`roll_back`](Self::roll_back), but the faults that this tree already has are no reason to refuse.
    pub fn reload(
        &self,
        source: &QueueSource,
        holds_applications: impl Fn(&Queue) -> bool,
    ) -> Result<Self, Vec<Problem>> {
        if self.faults.is_empty() {
            return self.roll_back(source, holds_applications);
        }
        let new = Self::restore(source);
        let is_new = |fault: &&Problem| self.faults.iter().all(|old| old.message != fault.message);
        let problems: Vec<_> = new.faults.iter().filter(is_new).cloned().collect();
        if problems.is_empty() {
            self.check_replacement(new, holds_applications, false)
        } else {
            Err(problems)
        }
    }

    fn check_replacement(
        &self,
        mut new: Self,
        holds_applications: impl Fn(&Queue) -> bool,
        is_strict: bool,
    ) -> Result<Self, Vec<Problem>> {
        let busy = self.iter().filter(|queue| queue.is_leaf && holds_applications(queue));
        let busy: BTreeSet<QueueId> = busy.map(|leaf| leaf.id).collect();
        let mut problems = self.changed_units(&new);
        new.inherit_reservation_leaves(self);
        for old in self.auto_queues() {
            if let Err(why) = new.restore_auto_queue(&old.path)
                && busy.contains(&old.id)
            {
                let message = format!(
                    "the auto-created queue {} holds applications and would have no place ({why}); move them or let them end first",
                    old.path
                );
                problems.push(Problem::new(new.source.origin(""), message));
            }
        }
        for old in self.iter().filter(|queue| !queue.is_auto_created()) {
            let is_busy = busy.contains(&old.id);
            if is_busy && let Some(problem) = new.check_keeps_leaf(self, old) {
                problems.push(problem);
            } else if is_strict {
                problems.extend(new.check_refresh_of(self, old, old.is_stopped && !is_busy));
            }
        }
        problems.truncate(MAX_PROBLEMS);
        if problems.is_empty() { Ok(new) } else { Err(problems) }
    }

    /// A resource's unit may not change, because the amounts that are already granted are stored without a unit.
    fn changed_units(&self, new: &Self) -> Vec<Problem> {
        let changed = self.settings().resource_types.custom.iter().filter(|old| {
            new.settings().resource_types.get(&old.name).is_some_and(|declared| declared.unit != old.unit)
        });
        let refuse = |old: &ResourceType| {
            let expected = format!("`{}`, in which the cluster counts it now", old.unit);
            new.source.invalid(&format!("yarn.resource-types.{}.units", old.name), &expected)
        };
        changed.map(refuse).collect()
    }

    /// Why the applications in `leaf`, a queue of `old_tree`, would have no leaf in this tree.
    fn check_keeps_leaf(&self, old_tree: &Self, leaf: &Queue) -> Option<Problem> {
        let advice = "stop the queue, then move its applications or let them end";
        match self.get(&leaf.path) {
            Some(new) if new.is_leaf => None,
            Some(new) => Some(self.source.invalid(
                &parenthood_key(new),
                &format!("{} to stay a leaf, since it holds applications; {advice}", leaf.path),
            )),
            None => Some(self.removed(old_tree, leaf, &format!("it holds applications; {advice}"))),
        }
    }

    /// Why a refresh may not do what this tree does to `old`. `is_drained` says that it is stopped and empty.
    fn check_refresh_of(&self, old_tree: &Self, old: &Queue, is_drained: bool) -> Option<Problem> {
        let state = old.key("state");
        let Some(new) = self.get(&old.path) else {
            if old.follows_plan() {
                return None;
            }
            let is_stopped = old.is_stopped
                || self.source.text(&state).is_some_and(|text| text.eq_ignore_ascii_case("STOPPED"));
            let why = format!("it is running; to remove or move it, set {state} to STOPPED");
            return (!is_stopped).then(|| self.removed(old_tree, old, &why));
        };
        let is_legacy = |queue: &Queue| matches!(queue.auto_creation, Some(AutoCreation::Legacy { .. }));
        let (key, expected) = match (old.is_leaf, new.is_leaf) {
            (true, false) if !old.is_stopped && !new.is_stopped && new.plan_rules().is_none() => (
                parenthood_key(new),
                format!("{} to stay a leaf while it is running; first set {state} to STOPPED", old.path),
            ),
            (false, false) if is_legacy(old) != is_legacy(new) => (
                new.key("auto-create-child-queue.enabled"),
                format!(
                    "{}, since an existing parent cannot switch it; add a new parent instead",
                    is_legacy(old)
                ),
            ),
            (true, true) if !is_drained && self.lowers_allocation(old, new) => {
                let expected = format!(
                    "{} to keep its maximum allocation of {}, which masters rely on; it can be lowered once the queue is stopped and empty",
                    old.path, old.maximum_allocation
                );
                (self.allocation_key(old, new), expected)
            }
            _ => return None,
        };
        Some(self.source.invalid(&key, &expected))
    }

    /// Reports a problem with the list of children from which `old`, or the highest of its removed ancestors, has gone.
    fn removed(&self, old_tree: &Self, old: &Queue, why: &str) -> Problem {
        let kept = old_tree.lineage(old.id).find_map(|above| self.get(&above.path)).unwrap_or(self.root());
        let was_plan = old_tree.get(&kept.path).is_some_and(|before| before.plan_rules().is_some());
        let key = kept.key(if was_plan { "reservable" } else { "queues" });
        self.source.invalid(&key, &format!("{} to stay, since {why}", old.path))
    }

    fn lowers_allocation(&self, old: &Queue, new: &Queue) -> bool {
        let old = &old.maximum_allocation;
        let new = &new.maximum_allocation;
        let mut declared = self.settings().resource_types.custom.iter();
        new.memory_mb < old.memory_mb
            || new.vcores < old.vcores
            || declared.any(|custom| new.amount_of(&custom.name) < old.amount_of(&custom.name))
    }

    /// The key that gives `new` its lower maximum allocation.
    fn allocation_key(&self, old: &Queue, new: &Queue) -> String {
        let is_memory = new.maximum_allocation.memory_mb < old.maximum_allocation.memory_mb;
        let setting = if is_memory { "maximum-allocation-mb" } else { "maximum-allocation-vcores" };
        let mut own =
            self.lineage(new.id).flat_map(|queue| [queue.key("maximum-allocation"), queue.key(setting)]);
        own.find(|key| self.source.text(key).is_some()).unwrap_or_else(|| format!("yarn.scheduler.{setting}"))
    }
}

/// The key that makes a queue a parent.
fn parenthood_key(parent: &Queue) -> String {
    parent.key(match parent.auto_creation {
        Some(AutoCreation::Legacy { .. }) => "auto-create-child-queue.enabled",
        Some(AutoCreation::Flexible { .. }) => "auto-queue-creation-v2.enabled",
        None if parent.plan_rules().is_some() => "reservable",
        None => "queues",
    })
}
