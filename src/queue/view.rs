//! A running cluster's queues, for people and as JSON.

use anyhow::{Result, bail};
use config::nearest;
use model::records::{QueueReport, QueueShare, Resources, UserReport};
use model::text::shown;
use serde_json::{Value, json};

use super::{part, partition_name, percent};
use crate::output::{self, Table};
use crate::units;

/// The queue with this path, or the only one with this last name.
pub(super) fn find<'a>(queues: &'a [QueueReport], name: &str) -> Result<&'a QueueReport> {
    if let Some(queue) = queues.iter().find(|queue| queue.info.path == name) {
        return Ok(queue);
    }
    let named: Vec<_> =
        queues.iter().filter(|queue| queue.info.path.rsplit('.').next() == Some(name)).collect();
    match named[..] {
        [queue] => Ok(queue),
        [first, second, ..] => {
            let examples = format!("{} or {}", first.info.path, second.info.path);
            bail!("several queues are called {name}; give a full path, such as {examples}")
        }
        [] => {
            let names = queues.iter().flat_map(|queue| [&queue.info.path, &queue.info.name]);
            let guess =
                nearest(name, names).map(|near| format!(" (the nearest is {near})")).unwrap_or_default();
            bail!("the cluster has no queue `{}`{guess}; `heddle queue list` shows them all", shown(name))
        }
    }
}

/// Flattens `info` into the report, and merges each partition's share with its figures for masters and users.
pub(super) fn to_json(queue: &QueueReport) -> Value {
    let object = |value: Value| value.as_object().cloned().unwrap_or_default();
    let mut fields = object(json!(queue));
    fields.extend(object(json!(queue.info)));
    for wrapped in ["info", "children", "applications"] {
        fields.remove(wrapped);
    }
    let partition = |(label, share): (&String, &QueueShare)| {
        let mut fields = object(json!(share));
        fields.extend(object(json!(queue.partitions.get(label))));
        (label.clone(), Value::Object(fields))
    };
    fields.insert("partitions".to_owned(), queue.info.partitions.iter().map(partition).collect());
    fields.into()
}

/// A row for each queue and each partition in which it has room or containers.
pub(super) fn table(queues: &[QueueReport]) -> Table<8> {
    let mut table =
        Table::new(["QUEUE", "LABEL", "STATE", "GUARANTEED", "MAXIMUM", "USED", "PENDING", "APPS"]);
    for QueueReport { info, .. } in queues {
        let applications = match info.waiting_applications {
            0 => info.active_applications.to_string(),
            waiting => format!("{} + {waiting} waiting", info.active_applications),
        };
        for (label, share) in info.partitions.iter().filter(|(label, share)| is_worth_showing(label, share)) {
            let memory = |resources: &Resources| units::size(resources.memory_mb);
            table.row([
                &info.path,
                label,
                &info.state,
                &part(share.absolute_capacity.into(), memory(&share.guaranteed)),
                &part(share.absolute_maximum_capacity.into(), memory(&share.maximum)),
                &memory(&share.used),
                &memory(&share.pending),
                &if label.is_empty() { applications.as_str() } else { "" },
            ]);
        }
    }
    table
}

fn is_worth_showing(label: &str, share: &QueueShare) -> bool {
    label.is_empty()
        || share.absolute_maximum_capacity > 0.0
        || share.containers > 0
        || !share.pending.is_zero()
}

pub(super) fn details(queue: &QueueReport) -> String {
    let partitions = queue.info.partitions.iter().filter(|(label, share)| is_worth_showing(label, share));
    let sections = partitions.map(|(label, share)| partition(queue, label, share));
    [settings(queue)].into_iter().chain(sections).collect::<Vec<_>>().join("\n\n")
}

fn settings(queue: &QueueReport) -> String {
    let info = &queue.info;
    let of_leaf = |text: String| if queue.is_leaf { text } else { String::new() };
    let most = queue
        .user_limit_factor
        .map_or("the maximum".to_owned(), |factor| format!("{factor} x the guarantee"));
    let least = percent(queue.minimum_user_limit_percent / 100.0);
    let limit =
        format!("{}, and {} for each user", queue.maximum_applications, queue.maximum_applications_per_user);
    let origin = if queue.is_auto_created { " (created on demand)" } else { "" };
    let applications = format!("{} active, {} waiting", info.active_applications, info.waiting_applications);
    output::fields(&[
        ("Queue", &format!("{}{origin}", info.path)),
        ("State", &info.state),
        ("Labels", &Vec::from_iter(info.labels.iter().cloned()).join(",")),
        ("Default label", &info.default_label.as_deref().unwrap_or("")),
        ("Ordering", &queue.ordering),
        ("Applications", &applications),
        ("Most applications", &of_leaf(limit)),
        ("Most at once", &info.max_parallel_applications.map(|most| most.to_string()).unwrap_or_default()),
        ("One user", &of_leaf(format!("up to {most}; {least} of the queue when others compete"))),
        ("Largest container", &units::resources(&queue.maximum_allocation)),
        ("Preemption", &if info.preemption_disabled { "disabled" } else { "" }),
    ])
}

fn partition(queue: &QueueReport, label: &str, share: &QueueShare) -> String {
    let leaf = queue.partitions.get(label);
    let masters = leaf.map(|leaf| used_of(&leaf.master_used, &leaf.master_limit)).unwrap_or_default();
    let containers = units::count(share.containers, "container");
    let amounts = output::fields(&[
        ("Guaranteed", &part(share.absolute_capacity.into(), units::resources(&share.guaranteed))),
        ("Maximum", &part(share.absolute_maximum_capacity.into(), units::resources(&share.maximum))),
        ("Used", &format!("{} in {containers}", units::resources(&share.used))),
        ("Pending", &units::resources(&share.pending)),
        ("Masters", &masters),
    ]);
    let users = leaf.filter(|leaf| !leaf.users.is_empty()).map(|leaf| format!("\n\n{}", users(&leaf.users)));
    format!("{}\n{amounts}{}", partition_name(label), users.unwrap_or_default())
}

fn users(users: &[UserReport]) -> Table<5> {
    let mut table = Table::new(["USER", "WEIGHT", "APPS", "USED", "MASTERS"]);
    for user in users {
        let masters = used_of(&user.master_used, &user.master_limit);
        let used = used_of(&user.used, &user.limit);
        table.row([&user.name, &user.weight, &user.applications, &used, &masters]);
    }
    table
}

fn used_of(used: &Resources, limit: &Resources) -> String {
    format!("{} of {}", units::size(used.memory_mb), units::size(limit.memory_mb))
}
