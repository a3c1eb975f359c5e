//! Builds the tree, and finds queues in it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Index;
use std::sync::Arc;

use config::{nearest, split_list};
use model::text::shown;

use super::mapping::Mappings;
use super::reader::{Reader, Scope};
use super::resolve::Resolver;
use super::source::full_key;
use super::{Problem, Queue, QueueId, QueueSource, Settings, unread, validate, warnings};

/// The most levels below root.
pub(super) const MAX_DEPTH: usize = 100;
pub(super) const MAX_QUEUES: usize = 20_000;
const MAX_LABELS: usize = 1000;
const MAX_NAME_BYTES: usize = 255;

#[derive(Clone, Debug)]
pub struct QueueTree {
    pub(super) source: Arc<QueueSource>,
    settings: Settings,
    queues: BTreeMap<QueueId, Queue>,
    by_path: BTreeMap<String, QueueId>,
    by_name: BTreeMap<String, BTreeSet<QueueId>>,
    pub(super) next_id: QueueId,
    pub(super) mappings: Arc<Mappings>,
    warnings: Vec<Problem>,
    /// The warning about each key that has no effect.
    unread: BTreeMap<String, Problem>,
    /// Why [`parse`](Self::parse) would refuse the source. Only a restored tree has any.
    pub(super) faults: Vec<Problem>,
}

impl QueueTree {
    /// Returns the tree, or every reason to refuse the source.
    pub fn parse(source: &QueueSource) -> Result<Self, Vec<Problem>> {
        let mut misspelt = Vec::new();
        Self::parse_with_misspellings(source, &mut misspelt).map_err(|errors| [errors, misspelt].concat())
    }

    /// As [`parse`](Self::parse). If the source is refused, its misspelt keys, which are often the cause, go in
    /// `misspelt`.
    pub fn parse_with_misspellings(
        source: &QueueSource,
        misspelt: &mut Vec<Problem>,
    ) -> Result<Self, Vec<Problem>> {
        let completed = source.or_default_queue();
        let mut labels = BTreeSet::new();
        for (label, key) in completed.named_labels() {
            labels.insert(label);
            if labels.len() > MAX_LABELS {
                let expected = format!("keys for at most {MAX_LABELS} labels");
                return Err(vec![source.invalid(&full_key(key), &expected)]);
            }
        }
        let mut keys = Reader::new(&completed);
        let mut tree = Self::without_queues(source, &mut keys);
        tree.add_configured(&mut keys, None, "root".to_owned(), 0).map_err(|problem| vec![problem])?;
        tree.check_and_read_mappings(&mut keys);
        let mut unread = unread::keys(&tree, &keys);
        for key in unread.extract_if(.., |key| key.drops_acl) {
            keys.error(key.warning);
        }
        if !keys.errors.is_empty() {
            misspelt.extend(unread.into_iter().filter(|key| key.is_misspelt).map(|key| key.warning));
            return Err(keys.errors);
        }
        tree.warnings =
            keys.warnings.into_iter().chain(unread.iter().map(|key| key.warning.clone())).collect();
        tree.unread = unread.into_iter().map(|unread| (unread.key, unread.warning)).collect();
        tree.warnings.sort_by(|a, b| a.origin.cmp(&b.origin));
        tree.add_unreserved_leaves();
        Ok(tree)
    }

    /// The tree of a source that was accepted, perhaps by a release with fewer checks. All that can be read stays
    /// in force, and [`faults`](Self::faults) has the reasons for which this release would refuse it.
    pub fn restore(source: &QueueSource) -> Self {
        let completed = source.or_default_queue();
        let mut keys = Reader::new(&completed);
        let mut tree = Self::without_queues(source, &mut keys);
        if let Err(problem) = tree.add_configured(&mut keys, None, "root".to_owned(), 0) {
            keys.error(problem);
        }
        tree.check_and_read_mappings(&mut keys);
        tree.faults = keys.errors;
        tree.add_unreserved_leaves();
        tree
    }

    fn without_queues(source: &QueueSource, keys: &mut Reader) -> Self {
        Self {
            source: Arc::new(source.clone()),
            settings: Settings::read(keys),
            queues: BTreeMap::new(),
            by_path: BTreeMap::new(),
            by_name: BTreeMap::new(),
            next_id: QueueId::ROOT,
            mappings: Arc::default(),
            warnings: Vec::new(),
            unread: BTreeMap::new(),
            faults: Vec::new(),
        }
    }

    fn check_and_read_mappings(&mut self, keys: &mut Reader) {
        // A value that did not parse counts as 0, which would cause errors about sums as well.
        if keys.errors.is_empty() {
            validate::capacities(self, keys);
        }
        validate::user_weights(self, keys);
        warnings::add(self, keys);
        self.try_templates(keys);
        self.mappings = Arc::new(Mappings::read(self, keys));
    }

    /// Adds a queue and all below it. An error means that the tree is too large, and ends the parsing.
    fn add_configured(
        &mut self,
        keys: &mut Reader,
        parent: Option<QueueId>,
        path: String,
        depth: usize,
    ) -> Result<(), Problem> {
        let list_key = full_key(&format!("{path}.queues"));
        let names = child_names(keys, &list_key);
        let resolver = Resolver {
            keys,
            settings: &self.settings,
            scope: Scope(vec![full_key(&format!("{path}."))]),
            parent: parent.map(|id| &self[id]),
            created_by: None,
        };
        let id = self.insert(resolver.queue(self.next_id, path.clone(), !names.is_empty()));
        if parent.is_none()
            && keys.text(&list_key).is_none_or(|list| split_list(list).next().is_none())
            && self[id].auto_creation.is_none()
        {
            keys.refuse(&list_key, "the names of root's children, such as `default`");
        }
        for name in names {
            if depth == MAX_DEPTH {
                return Err(keys.source.invalid(&list_key, &format!("a tree of at most {MAX_DEPTH} levels")));
            }
            if self.len() == MAX_QUEUES {
                return Err(keys
                    .source
                    .invalid(&list_key, &format!("a tree of at most {MAX_QUEUES} queues")));
            }
            self.add_configured(keys, Some(id), format!("{path}.{name}"), depth + 1)?;
        }
        Ok(())
    }

    pub(super) fn insert(&mut self, queue: Queue) -> QueueId {
        let id = queue.id;
        self.next_id = QueueId(id.0 + 1);
        if let Some(parent) = queue.parent.and_then(|parent| self.queues.get_mut(&parent)) {
            parent.children.push(id);
        }
        self.by_path.insert(queue.path.clone(), id);
        self.by_name.entry(queue.name().to_owned()).or_default().insert(id);
        self.queues.insert(id, queue);
        id
    }

    pub(super) fn get_mut(&mut self, id: QueueId) -> Option<&mut Queue> {
        self.queues.get_mut(&id)
    }

    /// Removes a queue that has no children.
    pub(super) fn remove(&mut self, id: QueueId) {
        let Some(queue) = self.queues.remove(&id) else { return };
        if let Some(parent) = queue.parent.and_then(|parent| self.queues.get_mut(&parent)) {
            parent.children.retain(|&child| child != id);
        }
        self.by_path.remove(&queue.path);
        if let Some(ids) = self.by_name.get_mut(queue.name()) {
            ids.remove(&id);
            if ids.is_empty() {
                self.by_name.remove(queue.name());
            }
        }
    }

    /// The source of this tree. It does not include the auto-created queues.
    pub fn source(&self) -> &QueueSource {
        &self.source
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Values that load but are probably mistakes, and `yarn.scheduler.capacity.*` keys with no effect.
    pub fn warnings(&self) -> &[Problem] {
        &self.warnings
    }

    pub fn why_unread(&self, key: &str) -> Option<&Problem> {
        self.unread.get(key)
    }

    pub fn faults(&self) -> &[Problem] {
        &self.faults
    }

    pub fn root(&self) -> &Queue {
        &self[QueueId::ROOT]
    }

    /// Every queue, each parent before its children.
    pub fn iter(&self) -> impl Iterator<Item = &Queue> {
        self.queues.values()
    }

    pub(super) fn len(&self) -> usize {
        self.queues.len()
    }

    pub fn children<'a>(&'a self, queue: &'a Queue) -> impl Iterator<Item = &'a Queue> + Clone {
        queue.children.iter().map(|&id| &self[id])
    }

    /// The queue itself, and then its ancestors up to root.
    pub fn lineage(&self, id: QueueId) -> impl Iterator<Item = &Queue> {
        std::iter::successors(self.queues.get(&id), |queue| self.queues.get(&queue.parent?))
    }

    /// Finds a queue by its full path.
    pub fn get(&self, path: &str) -> Option<&Queue> {
        self.by_path.get(path).map(|&id| &self[id])
    }

    /// Finds a queue by its full path, or by its last name if only one queue has that name.
    pub fn find(&self, name: &str) -> Result<&Queue, String> {
        const MAX_NAMED: usize = 5;
        if let Some(queue) = self.get(name) {
            return Ok(queue);
        }
        match self.named(name).take(MAX_NAMED).collect::<Vec<_>>()[..] {
            [queue] => Ok(queue),
            [] => {
                let whole = self.get(&format!("root.{name}")).map(|queue| &queue.path);
                let near = whole.or_else(|| nearest(name, self.by_name.keys().chain(self.by_path.keys())));
                let advice = near.map_or("; `heddle queue list` shows the queues".to_owned(), |near| {
                    format!("; did you mean {near}?")
                });
                Err(format!("unknown queue: {}{advice}", shown(name)))
            }
            ref several => {
                let paths: Vec<&str> = several.iter().map(|queue| queue.path.as_str()).collect();
                Err(format!("ambiguous queue: {name}; give a full path, such as {}", paths.join(" or ")))
            }
        }
    }

    /// The queues with this last name.
    pub(super) fn named(&self, name: &str) -> impl Iterator<Item = &Queue> {
        self.by_name.get(name).into_iter().flatten().map(|&id| &self[id])
    }

    /// The deepest queue that `path` starts with, and what follows it.
    pub(super) fn deepest_on<'p>(&self, path: &'p str) -> Option<(&Queue, &'p str)> {
        let ends = path.match_indices('.').map(|(end, _)| end).chain([path.len()]);
        let (queue, end) = ends.map_while(|end| Some((self.get(&path[..end])?, end))).last()?;
        Some((queue, path.get(end + 1..).unwrap_or("")))
    }
}

impl Index<QueueId> for QueueTree {
    type Output = Queue;

    fn index(&self, id: QueueId) -> &Queue {
        &self.queues[&id]
    }
}

/// Whether a queue can have this name. A dot would split its path, and `*` is the templates' wildcard.
pub(super) fn is_queue_name(name: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len())
        && name.trim() == name
        && !name.contains(['.', ',', '*'])
        && !name.contains(char::is_control)
}

fn child_names<'a>(keys: &mut Reader<'a>, key: &str) -> Vec<&'a str> {
    let mut seen = BTreeSet::new();
    let listed: Vec<&str> = split_list(keys.text(key).unwrap_or("")).take(2 * MAX_QUEUES).collect();
    let mut names = Vec::new();
    for name in &listed {
        let is_first = seen.insert(*name);
        if is_first && is_queue_name(name) {
            names.push(*name);
        }
    }
    if !listed.iter().all(|name| is_queue_name(name)) {
        keys.refuse(
            key,
            &format!("a comma list of names with no dots or stars, each at most {MAX_NAME_BYTES} bytes long"),
        );
    } else if names.len() < listed.len() {
        keys.warn(key, "a name that is repeated counts once");
    }
    names
}
