//! The checks that compare a queue with its parent and its siblings.

use std::collections::BTreeMap;

use model::text::shown;

use super::capacity::MEMORY;
use super::reader::Reader;
use super::source::full_key;
use super::{AutoCreation, Calculator, Capacity, Problem, Queue, QueueTree};

/// How far from 100, or from 0, a sum of percentages may be.
pub(super) const TOLERANCE: f64 = 0.05 + 1e-9;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Form {
    Percent,
    Weight,
    Absolute,
}

impl Form {
    /// A capacity of 0 is also what an absent key means, so it goes with any form.
    fn of(capacity: &Capacity) -> Option<Self> {
        match capacity {
            Capacity::Percent(percent) => (*percent > 0.0).then_some(Self::Percent),
            Capacity::Weight(_) => Some(Self::Weight),
            Capacity::Each(_) => Some(Self::Absolute),
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Percent => "a percentage",
            Self::Weight => "a weight",
            Self::Absolute => "amounts in brackets",
        }
    }
}

pub(super) fn capacities(tree: &QueueTree, keys: &mut Reader) {
    for queue in tree.iter() {
        check_maximums(tree, queue, keys);
        let may_sum_to_zero =
            !queue.is_leaf && keys.flag(&queue.key("allow-zero-capacity-sum")) == Some(true);
        if queue.children.is_empty() || !tree.settings().legacy_mode {
            continue;
        }
        let Some(form) = children_form(tree, queue, keys) else { continue };
        check_auto_creation(queue, form, keys);
        if queue.parent.is_some() && queue.is_absolute() != (form == Form::Absolute) {
            let expected =
                if queue.is_absolute() { "a percentage or a weight" } else { Form::Absolute.name() };
            let expected = format!(
                "{expected}, like its children; below root, a parent and its children are absolute together or not at all"
            );
            keys.refuse(&queue.key("capacity"), &expected);
            continue;
        }
        for partition in queue.partitions.keys() {
            match form {
                Form::Percent => check_percent_sum(tree, queue, partition, may_sum_to_zero, keys),
                Form::Absolute => check_absolute_sum(tree, queue, partition, keys),
                Form::Weight => {}
            }
        }
    }
}

/// The one form that the children use. `None` if they mix forms, which is refused.
fn children_form(tree: &QueueTree, parent: &Queue, keys: &mut Reader) -> Option<Form> {
    let mut first: Option<(Form, String)> = None;
    for child in tree.children(parent) {
        for (partition, entitlement) in &child.partitions {
            // A label that the parent has no keys for gives its children nothing, whatever they ask.
            let counts = parent.partitions.contains_key(partition) || child.is_absolute();
            let Some(form) = Form::of(&entitlement.capacity).filter(|_| counts) else { continue };
            let key = child.key_in(partition, "capacity");
            match &first {
                None => first = Some((form, key)),
                Some((usual, _)) if *usual == form => {}
                Some((usual, other)) => {
                    let expected = format!(
                        "{}, like {other}; the children of {} must use one form in all partitions, unless {} is false",
                        usual.name(),
                        parent.path,
                        full_key("legacy-queue-mode.enabled")
                    );
                    keys.refuse(&key, &expected);
                    return None;
                }
            }
        }
    }
    Some(first.map_or(Form::Percent, |(form, _)| form))
}

fn check_auto_creation(parent: &Queue, children: Form, keys: &mut Reader) {
    match parent.auto_creation {
        Some(AutoCreation::Flexible { .. }) if children != Form::Weight => {
            let why = "no queue can be created until the children have weights";
            keys.warn(&parent.key("auto-queue-creation-v2.enabled"), why);
        }
        Some(AutoCreation::Legacy { .. }) => {
            let why = "created queues get only the capacity that the configured children leave";
            keys.warn(&parent.key("auto-create-child-queue.enabled"), why);
        }
        _ => {}
    }
}

pub(super) fn percent_in(queue: &Queue, partition: &str) -> f64 {
    match queue.partitions.get(partition).map(|entitlement| &entitlement.capacity) {
        Some(Capacity::Percent(percent)) => *percent,
        _ => 0.0,
    }
}

fn check_percent_sum(
    tree: &QueueTree,
    parent: &Queue,
    partition: &str,
    may_sum_to_zero: bool,
    keys: &mut Reader,
) {
    let sum: f64 = tree.children(parent).map(|child| percent_in(child, partition)).sum();
    let is_whole = (sum - 100.0).abs() <= TOLERANCE;
    let is_zero = sum <= TOLERANCE;
    let may_be_zero = may_sum_to_zero
        || parent.partitions.values().any(|own| Form::of(&own.capacity) == Some(Form::Weight));
    let own = percent_in(parent, partition);
    let other_remedy = format!("or set {} to true", parent.key("allow-zero-capacity-sum"));
    let own_key = parent.key_in(partition, "capacity");
    let label = if partition.is_empty() { String::new() } else { format!(" for label {}", shown(partition)) };
    let sums = format!(
        "the capacities of the children of {} sum to {}{label}",
        parent.path,
        (sum * 1e4).round() / 1e4 + 0.0
    );
    if is_whole && own == 0.0 && !may_be_zero {
        keys.refuse(&own_key, &format!("more than 0, since {sums}; or give them 0 too, {other_remedy}"));
    } else if is_zero && own > TOLERANCE && !may_be_zero && !partition.is_empty() {
        let named_by = keys.source.named_labels().find(|(label, _)| *label == partition);
        let key = named_by
            .filter(|_| keys.source.untrimmed(&own_key).is_none())
            .map_or(own_key, |(_, key)| full_key(key));
        let example = tree[parent.children[0]].key_in(partition, "capacity");
        let expected = format!(
            "children that share this label, but {sums}. Remove the label's keys, or make keys such as {example} sum to 100, {other_remedy}"
        );
        keys.refuse(&key, &expected);
    } else if !is_whole && (!is_zero || (own > TOLERANCE && !may_be_zero)) {
        keys.error(wrong_sum(tree, parent, partition, &format!("{sums}; expected 100"), keys));
    }
}

/// A wrong sum is not the fault of one key, so the message lists the children's, each with its line.
fn wrong_sum(tree: &QueueTree, parent: &Queue, partition: &str, summary: &str, keys: &Reader) -> Problem {
    const MAX_LISTED: usize = 20;
    let source = keys.source;
    let child_keys: Vec<String> =
        tree.children(parent).take(MAX_LISTED).map(|child| child.key_in(partition, "capacity")).collect();
    let describe = |key: &String| match (source.text(key), source.origin(key).line) {
        (None, _) => format!("{key} is not set"),
        (Some(text), 0) => format!("{key} is `{}`", shown(text)),
        (Some(text), line) => format!("{key} is `{}` (line {line})", shown(text)),
    };
    let mut listed: Vec<String> = child_keys.iter().map(describe).collect();
    if parent.children.len() > MAX_LISTED {
        listed.push(format!("and {} more", parent.children.len() - MAX_LISTED));
    }
    if tree.children(parent).any(|child| child.name().contains([' ', '\t', '\n', ';'])) {
        listed.push(format!("and only commas separate the names in {}", parent.key("queues")));
    }
    let first =
        child_keys.into_iter().find(|key| source.text(key).is_some()).unwrap_or_else(|| parent.key("queues"));
    Problem::new(source.origin(&first), format!("{summary}: {}", listed.join(", ")))
}

fn check_absolute_sum(tree: &QueueTree, parent: &Queue, partition: &str, keys: &mut Reader) {
    let mut sums: BTreeMap<&str, i64> = BTreeMap::new();
    let entitlements = tree.children(parent).filter_map(|child| child.partitions.get(partition));
    for (resource, amount) in entitlements.flat_map(|entitlement| entitlement.capacity.amounts()) {
        let sum = sums.entry(resource).or_default();
        *sum = sum.saturating_add(amount);
    }
    if let Some((resource, sum, most)) = excess(tree, sums, &parent.partitions[partition].capacity) {
        let own_key = parent.key_in(partition, "capacity");
        let summary = format!(
            "the capacities of the children of {} sum to {sum} {resource}; expected at most the {most} of {own_key}",
            parent.path
        );
        keys.error(wrong_sum(tree, parent, partition, &summary, keys));
    }
}

fn check_maximums(tree: &QueueTree, queue: &Queue, keys: &mut Reader) {
    for (partition, own) in &queue.partitions {
        if let Some((resource, _, most)) = excess(tree, own.capacity.amounts(), &own.maximum) {
            let expected =
                format!("at most the {most} {resource} of {}", queue.key_in(partition, "maximum-capacity"));
            keys.refuse(&queue.key_in(partition, "capacity"), &expected);
        }
        if !own.maximum.is_absolute() {
            continue;
        }
        let above = tree.lineage(queue.id).skip(1).find_map(|above| {
            Some((above, excess(tree, own.maximum.amounts(), &above.partitions.get(partition)?.maximum)?))
        });
        if let Some((above, (resource, _, most))) = above {
            let expected =
                format!("at most the {most} {resource} of {}", above.key_in(partition, "maximum-capacity"));
            keys.refuse(&queue.key_in(partition, "maximum-capacity"), &expected);
        }
    }
}

/// The first resource that the calculator counts and `limit` has less of: its name and both amounts.
pub(super) fn excess<'a>(
    tree: &QueueTree,
    amounts: impl IntoIterator<Item = (&'a str, i64)>,
    limit: &Capacity,
) -> Option<(&'a str, i64, i64)> {
    let is_dominant = tree.settings().calculator == Calculator::Dominant;
    let mut counted = amounts.into_iter().filter(|(resource, _)| is_dominant || *resource == MEMORY);
    counted.find_map(|(resource, amount)| {
        limit.amount_of(resource).filter(|&most| amount > most).map(|most| (resource, amount, most))
    })
}

/// No user's weight may promise them more than the whole leaf.
pub(super) fn user_weights(tree: &QueueTree, keys: &mut Reader) {
    // Each parent's heaviest user is found once, since thousands of leaves may inherit a long list.
    let mut heaviest = BTreeMap::new();
    for queue in tree.iter() {
        let inherited = queue.parent.filter(|&parent| tree[parent].user_weights.ptr_eq(&queue.user_weights));
        let found = match inherited {
            Some(parent) => heaviest[&parent],
            None => queue.user_weights.iter().max_by(|a, b| a.1.total_cmp(b.1)),
        };
        heaviest.insert(queue.id, found);
        let percent = queue.minimum_user_limit_percent.min(100.0);
        let Some((user, _)) = found.filter(|(_, weight)| queue.is_leaf && *weight * percent > 100.0 + 1e-6)
        else {
            continue;
        };
        let mut written =
            tree.lineage(queue.id).map(|queue| queue.key(&format!("user-settings.{user}.weight")));
        let key = written.find(|key| keys.source.text(key).is_some()).unwrap_or_default();
        let expected = format!(
            "at most {}, which is 100 divided by the minimum-user-limit-percent of {}",
            100.0 / percent,
            queue.path
        );
        keys.refuse(&key, &expected);
    }
}
