//! Warnings about values that Hadoop takes, but that an operator is unlikely to mean.

use std::collections::BTreeMap;

use super::reader::Reader;
use super::source::full_key;
use super::validate::percent_in;
use super::{Capacity, Queue, QueueTree};

pub(super) fn add(tree: &QueueTree, keys: &mut Reader) {
    let settings = tree.settings();
    let plan = tree.iter().find(|queue| settings.reservations.enabled && queue.plan_rules().is_some());
    for queue in tree.iter() {
        if queue.is_leaf {
            user_limits(queue, keys);
        }
        let key = queue.key("disable_preemption");
        if let Some(plan) = plan.filter(|_| queue.preemption_disabled && keys.source.text(&key).is_some()) {
            let why = format!("a reservation in {} has to wait for room that this queue borrows", plan.path);
            keys.warn(&key, &why);
        }
    }
    maximums(tree, keys);
}

fn user_limits(leaf: &Queue, keys: &mut Reader) {
    let source = keys.source;
    let deciding = |setting| {
        Some(leaf.key(setting)).filter(|own| source.text(own).is_some()).unwrap_or_else(|| full_key(setting))
    };
    if leaf.user_limit_factor == Some(0.0) {
        keys.warn(&deciding("user-limit-factor"), "that leaves a user next to nothing; -1 means no limit");
    }
    let percent = leaf.minimum_user_limit_percent;
    if percent != 0.0 && !(1.0..=100.0).contains(&percent) {
        keys.warn(&deciding("minimum-user-limit-percent"), "this is a percentage, so 25 means a quarter");
    }
}

/// A maximum is a part of the parent's maximum, so only the shares of the whole cluster can be compared.
fn maximums(tree: &QueueTree, keys: &mut Reader) {
    let mut shares = BTreeMap::new();
    for queue in tree.iter() {
        let Some(Capacity::Percent(percent)) = queue.partitions.get("").map(|own| &own.maximum) else {
            continue;
        };
        let above = queue.parent.map_or(Some((100.0, 100.0)), |parent| shares.get(&parent).copied());
        let Some((guarantee, maximum)) = above else { continue };
        let capacity = if queue.parent.is_some() { percent_in(queue, "") } else { 100.0 };
        let guarantee = guarantee * capacity / 100.0;
        let maximum = maximum * percent / 100.0;
        shares.insert(queue.id, (guarantee, maximum));
        if *percent < 100.0 && maximum < guarantee - 1e-6 {
            let [maximum, guarantee] = [maximum, guarantee].map(|share: f64| (share * 1e4).round() / 1e4);
            let why = format!(
                "the queue stops at {maximum}% of the cluster, short of its guarantee of {guarantee}%"
            );
            keys.warn(&queue.key("maximum-capacity"), &why);
        }
    }
}
