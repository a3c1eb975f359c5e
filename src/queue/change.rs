//! Turns what an admin typed into the keys to change. This file does no I/O.

use std::collections::{BTreeMap, BTreeSet};

use config::QUEUE_PREFIX;
use scheduler::queues::{Capacity, Queue, QueueEdit, QueueTree};

/// Percentages are divided in whole thousandths, so that they add up to exactly 100.
const PARTS_PER_PERCENT: f64 = 1000.0;
const DEFAULT_MAX_APPLICATIONS: &str = "10000";

/// A key and its new value. An empty value removes the key.
pub(super) type Setting = (String, String);

pub(super) enum Change {
    Add(String, Vec<Setting>),
    Set(String, Vec<Setting>),
    Remove(String),
}

/// The new value of each key, by its full name.
type Keys = BTreeMap<String, String>;

impl Change {
    /// Also returns a sentence about each thing that the edit does beyond what was typed.
    pub(super) fn to_edit(&self, tree: &QueueTree) -> Result<(QueueEdit, Vec<String>), String> {
        let mut edit = QueueEdit::default();
        let mut notes = Vec::new();
        let (path, mut keys) = match self {
            Self::Add(name, settings) => {
                let path = new_path(tree, name)?;
                let mut keys = in_full(&path, settings);
                notes.extend(add_default_capacity(tree, &path, &mut keys)?);
                edit.added.push((path.clone(), Vec::new()));
                (path, keys)
            }
            Self::Set(name, settings) => {
                let path = configured(tree, name)?.path.clone();
                let keys = in_full(&path, settings);
                (path, keys)
            }
            Self::Remove(name) => {
                let queue = configured(tree, name)?;
                edit.removed = below(tree, queue).iter().map(|queue| queue.path.clone()).collect();
                // Only a stopped queue may be removed. One that still has applications is refused all the same.
                let stop = |path: &String| (key(path, "state"), "STOPPED".to_owned());
                (queue.path.clone(), edit.removed.iter().map(stop).collect())
            }
        };
        notes.extend(rescale_siblings(tree, &path, !edit.removed.is_empty(), &mut keys));
        edit.global = keys.into_iter().collect();
        Ok((edit, notes))
    }

    /// The full names of those keys of the edit that the admin has given a value.
    pub(super) fn typed_keys<'a>(&'a self, edit: &'a QueueEdit) -> impl Iterator<Item = &'a str> {
        let typed = match self {
            Self::Add(_, settings) | Self::Set(_, settings) => &settings[..],
            Self::Remove(_) => &[],
        };
        let is_typed =
            |(full, value): &&Setting| !value.is_empty() && typed.iter().any(|(key, _)| full.ends_with(key));
        edit.global.iter().filter(is_typed).map(|(full, _)| full.as_str())
    }
}

fn key(path: &str, setting: &str) -> String {
    format!("{QUEUE_PREFIX}{path}.{setting}")
}

/// A key belongs to the queue at `path`, unless it starts with another queue's path or is written in full.
fn in_full(path: &str, settings: &[Setting]) -> Keys {
    let full = |name: &str| match name.split('.').next() {
        Some("yarn") => name.to_owned(),
        Some("root") => format!("{QUEUE_PREFIX}{name}"),
        _ => key(path, name),
    };
    settings.iter().map(|(name, value)| (full(name), value.clone())).collect()
}

fn configured<'a>(tree: &'a QueueTree, name: &str) -> Result<&'a Queue, String> {
    tree.get(&format!("root.{name}")).filter(|_| name.contains('.')).map_or_else(|| tree.find(name), Ok)
}

/// `etl` is below root, and `etl.nightly` below the queue that `etl` names.
fn new_path(tree: &QueueTree, name: &str) -> Result<String, String> {
    let (parent, last) = name.rsplit_once('.').unwrap_or(("root", name));
    let path = format!("{}.{last}", configured(tree, parent)?.path);
    match tree.get(&path) {
        Some(_) => Err(format!("{path} already exists; change it with `heddle queue set`")),
        None => Ok(path),
    }
}

/// The queue and all below it, each before its parent.
fn below<'a>(tree: &'a QueueTree, queue: &'a Queue) -> Vec<&'a Queue> {
    tree.children(queue).flat_map(|child| below(tree, child)).chain([queue]).collect()
}

fn siblings<'a>(tree: &'a QueueTree, path: &str) -> Vec<&'a Queue> {
    let parent = path.rsplit_once('.').and_then(|(parent, _)| tree.get(parent));
    parent.into_iter().flat_map(|parent| tree.children(parent)).filter(|child| child.path != path).collect()
}

fn capacity<'a>(queue: &'a Queue, partition: &str) -> Option<&'a Capacity> {
    queue.partitions.get(partition).map(|entitlement| &entitlement.capacity)
}

/// Makes a new queue usable if no capacity was typed for it.
fn add_default_capacity(tree: &QueueTree, path: &str, keys: &mut Keys) -> Result<Option<String>, String> {
    if keys.contains_key(&key(path, "capacity")) {
        return Ok(None);
    }
    let mut set =
        |setting, value: &str| _ = keys.entry(key(path, setting)).or_insert_with(|| value.to_owned());
    let parent = path.rsplit_once('.').and_then(|(parent, _)| capacity(tree.get(parent)?, ""));
    match siblings(tree, path).first().and_then(|sibling| capacity(sibling, "")) {
        None if parent != Some(&Capacity::Percent(0.0)) => set("capacity", "100"),
        Some(Capacity::Weight(_)) => set("capacity", "1w"),
        Some(Capacity::Each(_)) => {
            return Err(format!(
                "the queues beside {path} have absolute capacities, so give it one too, such as \
                 'capacity=[memory=8Gi,vcores=8]'"
            ));
        }
        None | Some(Capacity::Percent(_)) => {
            set("capacity", "0");
            // By default both limits are multiples of the capacity.
            set("user-limit-factor", "-1");
            let global = format!("{QUEUE_PREFIX}maximum-applications");
            let most = tree.source().iter().find(|(key, _)| *key == global);
            set("maximum-applications", most.map_or(DEFAULT_MAX_APPLICATIONS, |(_, value)| value));
            return Ok(Some(format!(
                "{path} is guaranteed nothing, and uses what the other queues leave free. For a guarantee, run \
                 `heddle queue set {path} capacity=PERCENT`."
            )));
        }
    }
    Ok(None)
}

/// Where percentages must add up to 100, the siblings whose capacity was not typed share the rest in their present
/// proportions.
fn rescale_siblings(tree: &QueueTree, path: &str, is_removed: bool, keys: &mut Keys) -> Vec<String> {
    let siblings = siblings(tree, path);
    let partitions = BTreeSet::from_iter(siblings.iter().flat_map(|sibling| sibling.partitions.keys()));
    let mut notes = Vec::new();
    for partition in partitions {
        let own_key = match partition.as_str() {
            "" => key(path, "capacity"),
            label => key(path, &format!("accessible-node-labels.{label}.capacity")),
        };
        let own = match keys.get(&own_key) {
            _ if is_removed => Some(0.0),
            typed => typed.and_then(|text| percentage(text)),
        };
        let Some(shares) = own.and_then(|own| shares(&siblings, partition, own, keys)) else { continue };
        for (sibling, before, after) in shares.into_iter().filter(|(_, before, after)| before != after) {
            let key = sibling.key_in(partition, "capacity");
            notes.push(format!("{} goes from {before} to {after}.", key.trim_start_matches(QUEUE_PREFIX)));
            keys.insert(key, after.to_string());
        }
    }
    notes
}

fn percentage(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|percent| (0.0..=100.0).contains(percent))
}

/// Each sibling that is free to change, with its present and its new percentage. `None` if that cannot add up to 100.
fn shares<'a>(
    siblings: &[&'a Queue],
    partition: &str,
    own: f64,
    keys: &Keys,
) -> Option<Vec<(&'a Queue, f64, f64)>> {
    let mut rest = 100.0 - own;
    let mut free = Vec::new();
    for &sibling in siblings {
        match (keys.get(&sibling.key_in(partition, "capacity")), capacity(sibling, partition)) {
            (Some(typed), _) => rest -= percentage(typed)?,
            (None, Some(Capacity::Percent(percent))) => free.push((sibling, *percent)),
            (None, Some(_)) => return None,
            (None, None) => {}
        }
    }
    let total: f64 = free.iter().map(|(_, percent)| percent).sum();
    // Nobody gets a share of a label that they had no share of.
    if rest < 0.0 || (total == 0.0 && !partition.is_empty()) {
        return None;
    }
    let weight = |percent| if total > 0.0 { percent / total } else { 1.0 / free.len() as f64 };
    // Rounding the running sum keeps the rounding errors from adding up.
    let (mut sum, mut parts_given) = (0.0, 0.0);
    let share = |&(sibling, before): &(&'a Queue, f64)| {
        sum += weight(before) * rest;
        let parts = (sum * PARTS_PER_PERCENT).round() - parts_given;
        parts_given += parts;
        (sibling, before, parts / PARTS_PER_PERCENT)
    };
    Some(free.iter().map(share).collect())
}

#[cfg(test)]
mod tests {
    use scheduler::queues::QueueSource;

    use super::*;

    fn pairs(text: &str) -> Vec<Setting> {
        let pairs = text.split_whitespace().filter_map(|pair| pair.split_once('='));
        pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
    }

    fn apply(tree: &QueueTree, change: &Change) -> QueueTree {
        let source = change.to_edit(tree).unwrap().0.apply_to(tree.source()).unwrap();
        tree.refresh(&source, |_| false).unwrap()
    }

    fn after(keys: &str, change: Change) -> String {
        let tree = apply(&QueueTree::parse(&QueueSource::from_pairs(pairs(keys))).unwrap(), &change);
        assert!(tree.warnings().is_empty(), "{:?}", tree.warnings());
        let keys = tree.source().iter().map(|(key, value)| format!("{}={value}", &key[QUEUE_PREFIX.len()..]));
        Vec::from_iter(keys).join(" ").replace("root.", "")
    }

    const THREE: &str = "root.queues=a,b,c root.a.capacity=50 root.b.capacity=30 root.c.capacity=20";

    #[test]
    fn siblings_keep_their_proportions_unless_their_capacity_is_typed() {
        let set = |settings| after(THREE, Change::Set("a".into(), pairs(settings)));
        assert_eq!(set("capacity=75"), "a.capacity=75 b.capacity=15 c.capacity=10 queues=a,b,c");
        assert_eq!(
            set("capacity=60 root.b.capacity=30"),
            "a.capacity=60 b.capacity=30 c.capacity=10 queues=a,b,c"
        );
        assert_eq!(after(THREE, Change::Remove("a".into())), "b.capacity=60 c.capacity=40 queues=b,c");
    }

    #[test]
    fn a_new_queue_takes_the_form_of_its_siblings() {
        let weights = "root.queues=a root.a.capacity=3w";
        assert_eq!(
            after(weights, Change::Add("b".into(), Vec::new())),
            "a.capacity=3w b.capacity=1w queues=a,b"
        );
        let added = after(THREE, Change::Add("root.d".into(), Vec::new()));
        assert!(added.starts_with("a.capacity=50 b.capacity=30 c.capacity=20 d.capacity=0 "), "{added}");
    }

    #[test]
    fn a_removed_parent_takes_its_children_and_frees_its_share_of_a_label() {
        let keys = "root.queues=a,b root.a.capacity=50 root.b.capacity=50 root.a.queues=x root.a.x.capacity=100 \
                    root.accessible-node-labels.g.capacity=100 root.a.accessible-node-labels.g.capacity=60 \
                    root.a.x.accessible-node-labels.g.capacity=100 root.b.accessible-node-labels.g.capacity=40";
        let expected = "accessible-node-labels.g.capacity=100 b.accessible-node-labels.g.capacity=100 b.capacity=100 queues=b";
        assert_eq!(after(keys, Change::Remove("a".into())), expected);
    }

    #[test]
    fn any_series_of_changes_leaves_valid_queues() {
        let mut random = fastrand::Rng::with_seed(7);
        let mut tree = QueueTree::parse(&QueueSource::from_pairs(pairs(THREE))).unwrap();
        for _ in 0..300 {
            let name = format!("q{}", random.u8(..8));
            let capacity = pairs(&format!("capacity={}", f64::from(random.u16(..=10_000)) / 100.0));
            let change = match tree.find(&name) {
                Err(_) => Change::Add(name, capacity),
                Ok(_) if random.bool() => Change::Set(name, capacity),
                Ok(_) => Change::Remove(name),
            };
            tree = apply(&tree, &change);
            let percent = |queue| match super::capacity(queue, "") {
                Some(Capacity::Percent(percent)) => *percent,
                other => panic!("{other:?}"),
            };
            let sum: f64 = tree.children(tree.root()).map(percent).sum();
            assert!((sum - 100.0).abs() < 1e-9, "{sum}");
        }
    }
}
