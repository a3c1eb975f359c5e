//! The shares and limits that a tree of queues gives on a cluster of some size.

use std::collections::BTreeMap;

use model::records::Resources;
use scheduler::queues::{Calculator, Queue, QueueId, QueueTree, Share};
use serde_json::{Map, Value, json};

use super::{part, partition_name, percent};
use crate::output::Table;
use crate::units;

pub(super) struct ShareTable<'a> {
    tree: &'a QueueTree,
    partitions: BTreeMap<&'a str, Partition>,
}

struct Partition {
    /// Zero if the partition's size is unknown.
    size: Resources,
    shares: BTreeMap<QueueId, Share>,
}

impl<'a> ShareTable<'a> {
    pub(super) fn new(tree: &'a QueueTree, sizes: &BTreeMap<String, Resources>) -> Self {
        let partition = |label: &'a String| {
            let size = sizes.get(label).cloned().unwrap_or_default();
            let mut shares = tree.shares(label, &size);
            shares.retain(|&id, _| tree[id].partitions.contains_key(label));
            (label.as_str(), Partition { shares, size })
        };
        Self { tree, partitions: tree.root().partitions.keys().map(partition).collect() }
    }

    /// An entry for each queue's path. Its first six fields describe the default partition, as in Hadoop's reports.
    pub(super) fn to_json(&self) -> Value {
        let entry = |queue: &Queue| {
            let mut fields = self.share_json(queue, "");
            fields["state"] = json!(queue.state(false));
            fields["labels"] = json!(queue.labels.names());
            let labels = queue.partitions.keys().filter(|label| !label.is_empty());
            let partitions: Map<_, _> =
                labels.map(|label| (label.clone(), self.share_json(queue, label))).collect();
            if !partitions.is_empty() {
                fields["partitions"] = partitions.into();
            }
            if queue.is_leaf {
                fields["maximum_applications"] = json!(self.application_ceiling(queue));
            }
            (queue.path.clone(), fields)
        };
        self.tree.iter().map(entry).collect()
    }

    fn share_json(&self, queue: &Queue, label: &str) -> Value {
        // Products of percentages end in noise such as 0.30000000000000004.
        let rounded = |fraction: f64| (fraction * 1e12).round() / 1e12;
        let share = &self.partitions[label].shares[&queue.id];
        let mut fields = json!({
            "capacity": rounded(share.reported_capacity()),
            "absolute_capacity": rounded(share.absolute_capacity),
            "maximum_capacity": rounded(share.maximum_capacity),
            "absolute_maximum_capacity": rounded(share.absolute_maximum_capacity),
            "guaranteed": share.guaranteed,
            "maximum": share.maximum,
        });
        if let Some(weight) = share.weight {
            fields["weight"] = json!(weight);
        }
        if queue.is_leaf {
            fields["user_limit"] = json!(self.tree.user_ceiling(queue, share));
            fields["master_fraction"] = json!(queue.am_fraction_in(label));
        }
        fields
    }

    fn application_ceiling(&self, leaf: &Queue) -> u64 {
        let shares = leaf.partitions.keys().map(|label| &self.partitions[label.as_str()].shares[&leaf.id]);
        self.tree.application_ceiling(leaf, shares.map(|share| share.absolute_capacity).fold(0.0, f64::max))
    }

    /// A table for each partition.
    pub(super) fn to_text(&self) -> String {
        let section = |(label, partition): (&&str, &Partition)| {
            let size = if partition.size.is_zero() {
                "no nodes".to_owned()
            } else {
                units::resources(&partition.size)
            };
            format!("{} ({size})\n{}", partition_name(label), self.table(label, partition))
        };
        self.partitions.iter().map(section).collect::<Vec<_>>().join("\n\n")
    }

    fn table(&self, label: &str, partition: &Partition) -> Table<8> {
        let mut table = Table::new([
            "QUEUE",
            "STATE",
            "CAPACITY",
            "GUARANTEED",
            "MAXIMUM",
            "ONE USER",
            "MASTERS",
            "APPS",
        ]);
        let counts_all = self.tree.settings().calculator == Calculator::Dominant;
        let has_size = !partition.size.is_zero();
        let amount = |resources: &Resources| {
            if counts_all { units::resources(resources) } else { units::size(resources.memory_mb) }
        };
        let part = |fraction, resources| {
            if has_size { part(fraction, amount(resources)) } else { percent(fraction) }
        };
        for (queue, own) in self.tree.iter().filter_map(|queue| Some((queue, queue.partitions.get(label)?))) {
            let share = &partition.shares[&queue.id];
            let of_leaf = |text: &dyn Fn() -> String| if queue.is_leaf { text() } else { String::new() };
            table.row([
                &queue.path,
                &queue.state(false),
                &own.capacity,
                &part(share.absolute_capacity, &share.guaranteed),
                &part(share.absolute_maximum_capacity, &share.maximum),
                &of_leaf(&|| match queue.user_limit_factor {
                    _ if has_size => amount(&self.tree.user_ceiling(queue, share)),
                    Some(factor) => format!("{factor} x guarantee"),
                    None => "the maximum".to_owned(),
                }),
                &of_leaf(&|| percent(queue.am_fraction_in(label))),
                &of_leaf(&|| self.application_ceiling(queue).to_string()),
            ]);
        }
        table
    }
}
