//! Queues that are created on demand from their parent's template.

use std::borrow::Cow;

use model::text::shown;

use super::reader::{Reader, Scope};
use super::resolve::Resolver;
use super::source::full_key;
use super::tree::{MAX_DEPTH, MAX_QUEUES, is_queue_name};
use super::validate::{TOLERANCE, excess, percent_in};
use super::{AutoCreation, Capacity, Queue, QueueId, QueueTree, describe};

const FLEXIBLE: &str = "auto-queue-creation-v2";

/// The deepest queue that exists on a path, and the names that are missing below it.
pub(super) struct Missing<'t, 'p> {
    pub parent: &'t Queue,
    names: Vec<&'p str>,
}

impl QueueTree {
    /// The auto-created leaves, in the order of their creation.
    pub fn auto_queues(&self) -> impl Iterator<Item = &Queue> {
        self.iter().filter(|queue| queue.is_leaf && queue.is_auto_created())
    }

    /// The leaf at a full path: as it is, or as [`Self::add_auto_queue`] would make it.
    pub fn preview(&self, path: &str) -> Result<Cow<'_, Queue>, String> {
        match self.planned(path)?.pop() {
            Some(leaf) => Ok(Cow::Owned(leaf)),
            None => self.leaf(path).map(Cow::Borrowed),
        }
    }

    /// Creates the leaf at a full path, and the parents on the way, unless it exists.
    pub fn add_auto_queue(&mut self, path: &str) -> Result<QueueId, String> {
        let queues = self.planned(path)?;
        self.insert_all(queues, path)
    }

    /// Restores a leaf that an earlier tree created. Its parent must still create queues, but may be full.
    pub fn restore_auto_queue(&mut self, path: &str) -> Result<QueueId, String> {
        let queues = if self.get(path).is_some() { Vec::new() } else { self.build(&self.creatable(path)?)? };
        self.insert_all(queues, path)
    }

    /// Removes an auto-created leaf, and the auto-created parents that it leaves empty.
    pub fn remove_auto_queue(&mut self, path: &str) -> bool {
        let is_removable = |queue: &&Queue| queue.is_auto_created() && queue.children.is_empty();
        let mut next = self.get(path).filter(is_removable).map(|queue| (queue.id, queue.parent));
        let is_removed = next.is_some();
        while let Some((id, parent)) = next {
            self.remove(id);
            next =
                parent.map(|parent| &self[parent]).filter(is_removable).map(|queue| (queue.id, queue.parent));
        }
        is_removed
    }

    fn insert_all(&mut self, queues: Vec<Queue>, path: &str) -> Result<QueueId, String> {
        for queue in queues {
            self.insert(queue);
        }
        self.leaf(path).map(|leaf| leaf.id)
    }

    /// The queues that creating `path` adds, outermost first.
    fn planned(&self, path: &str) -> Result<Vec<Queue>, String> {
        if self.get(path).is_some() {
            return Ok(Vec::new());
        }
        let missing = self.creatable(path)?;
        let queues = self.build(&missing)?;
        self.check_room(missing.parent, &queues)
            .map_err(|why| format!("cannot create queue {path}: {why}"))?;
        Ok(queues)
    }

    fn missing<'p>(&self, path: &'p str) -> Result<Missing<'_, 'p>, String> {
        let refuse = |why: &str| Err(format!("cannot create queue {}: {why}", shown(path)));
        let Some((parent, rest)) = self.deepest_on(path) else {
            return refuse("a full path starts with root");
        };
        let names: Vec<&str> = rest.split('.').take(MAX_DEPTH + 1).collect();
        if parent.is_leaf {
            return refuse(&format!("{} is a leaf", parent.path));
        }
        if !names.iter().all(|name| is_queue_name(name)) {
            return refuse("each name must have 1 to 255 bytes, and no commas, stars or control characters");
        }
        if self.lineage(parent.id).count() - 1 + names.len() > MAX_DEPTH {
            return refuse(&format!("a tree has at most {MAX_DEPTH} levels"));
        }
        Ok(Missing { parent, names })
    }

    /// Whether the configuration lets a leaf be created at `path`, however many queues exist just now.
    pub(super) fn creatable<'p>(&self, path: &'p str) -> Result<Missing<'_, 'p>, String> {
        let missing = self.missing(path)?;
        let created_above =
            self.lineage(missing.parent.id).take_while(|queue| queue.is_auto_created()).count();
        let configured = self.lineage(missing.parent.id).nth(created_above).unwrap_or(self.root());
        let depth = created_above + missing.names.len();
        let why = match configured.auto_creation {
            None => format!("{} does not create queues", configured.path),
            Some(AutoCreation::Legacy { .. }) if depth > 1 => {
                format!("{} creates only leaves", configured.path)
            }
            Some(AutoCreation::Flexible { max_depth, .. }) if depth > max_depth => {
                format!("{} is {max_depth}", configured.key(&format!("{FLEXIBLE}.maximum-queue-depth")))
            }
            Some(_) => return Ok(missing),
        };
        Err(format!("cannot create queue {}: {why}", shown(path)))
    }

    fn check_room(&self, parent: &Queue, new: &[Queue]) -> Result<(), String> {
        let is_full = |kind: &str, max_queues: usize| {
            if parent.children.len() < max_queues {
                return Ok(());
            }
            Err(format!(
                "{} has {} children, and {} is {max_queues}",
                parent.path,
                parent.children.len(),
                parent.key(&format!("{kind}.max-queues"))
            ))
        };
        if self.len() + new.len() > MAX_QUEUES {
            return Err(format!("a tree has at most {MAX_QUEUES} queues"));
        }
        match (parent.auto_creation, new.first()) {
            (Some(AutoCreation::Legacy { refuse_when_full: true, .. }), Some(leaf))
                if self.overfills(parent, leaf) =>
            {
                let key = parent.key("auto-create-child-queue.fail-on-exceeding-parent-capacity");
                Err(format!("{} has no capacity left for it, and {key} is true", parent.path))
            }
            (Some(AutoCreation::Legacy { max_queues, .. }), _) => {
                is_full("auto-create-child-queue", max_queues)
            }
            (Some(AutoCreation::Flexible { .. }), _)
                if self.settings().legacy_mode && !self.has_weights(parent) =>
            {
                Err(format!("the capacities of the children of {} must be weights", parent.path))
            }
            (Some(AutoCreation::Flexible { max_queues, .. }), _) => is_full(FLEXIBLE, max_queues),
            (None, _) => Ok(()),
        }
    }

    fn has_weights(&self, parent: &Queue) -> bool {
        let mut capacities =
            self.children(parent).flat_map(|child| child.partitions.values()).map(|own| &own.capacity);
        parent.children.is_empty() || capacities.any(|capacity| matches!(capacity, Capacity::Weight(_)))
    }

    fn overfills(&self, parent: &Queue, leaf: &Queue) -> bool {
        let all = || self.children(parent).chain([leaf]);
        let sum = |resource: &str| {
            all()
                .filter_map(|child| child.partitions[""].capacity.amount_of(resource))
                .fold(0, i64::saturating_add)
        };
        let sums = leaf.partitions[""].capacity.amounts().map(|(resource, _)| (resource, sum(resource)));
        all().map(|child| percent_in(child, "")).sum::<f64>() > 100.0 + TOLERANCE
            || excess(self, sums, &parent.partitions[""].capacity).is_some()
    }

    fn build(&self, missing: &Missing) -> Result<Vec<Queue>, String> {
        let mut keys = Reader::new(&self.source);
        let queues = self.instantiate(&mut keys, missing.parent, &missing.names);
        // A template that was accepted earlier stays in force.
        keys.errors.retain(|error| !self.faults.contains(error));
        if keys.errors.is_empty() { Ok(queues) } else { Err(describe(&keys.errors)) }
    }

    /// One queue for each name, each the parent of the next.
    fn instantiate(&self, keys: &mut Reader, top: &Queue, names: &[&str]) -> Vec<Queue> {
        let mut queues: Vec<Queue> = Vec::new();
        for (index, name) in names.iter().enumerate() {
            let parent = queues.last().unwrap_or(top);
            let is_leaf = index + 1 == names.len();
            let Some(kind) = parent.auto_creation else { break };
            let path = format!("{}.{name}", parent.path);
            let templates = templates(&parent.path, kind, is_leaf);
            let prefixes = [&path].into_iter().chain(&templates).map(|start| full_key(&format!("{start}.")));
            let scope = Scope(prefixes.collect());
            let settings = self.settings();
            let resolver = Resolver { keys, settings, scope, parent: Some(parent), created_by: Some(kind) };
            let queue = resolver.queue(QueueId(self.next_id.0 + index as u64), path, !is_leaf);
            queues.push(Queue { template: templates.into_iter().next(), ..queue });
        }
        queues
    }

    /// Makes trial queues from every template, so that a bad template is refused with the file instead of failing a
    /// job.
    pub(super) fn try_templates(&self, keys: &mut Reader) {
        const DEEPEST_TRIED: usize = 4;
        for parent in self.iter() {
            let depth = match parent.auto_creation {
                None => 0,
                Some(AutoCreation::Legacy { .. }) => 1,
                Some(AutoCreation::Flexible { max_depth, .. }) => max_depth.min(DEEPEST_TRIED),
            };
            for levels in 1..=depth {
                self.instantiate(keys, parent, &["*"; DEEPEST_TRIED][..levels]);
            }
        }
    }
}

/// The templates for a child of `parent`. An earlier one overrides a later one.
fn templates(parent: &str, kind: AutoCreation, is_leaf: bool) -> Vec<String> {
    if matches!(kind, AutoCreation::Legacy { .. }) {
        return vec![format!("{parent}.leaf-queue-template")];
    }
    let parts: Vec<&str> = parent.split('.').collect();
    let patterns =
        (1..=parts.len()).rev().map(|kept| parts[..kept].join(".") + &".*".repeat(parts.len() - kept));
    let names = [if is_leaf { "leaf-template" } else { "parent-template" }, "template"];
    let with_patterns = |name| patterns.clone().map(move |pattern| format!("{pattern}.{FLEXIBLE}.{name}"));
    names.into_iter().flat_map(with_patterns).collect()
}
