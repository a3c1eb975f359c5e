//! `heddle queue`, with the files in `fixtures/`.

mod changes;
mod offline;
mod rmadmin;

use config::{Configuration, QUEUE_PREFIX};
use serde_json::Value;

use crate::harness::{Builder, Cluster};

/// A queue file. Keys leave out `yarn.scheduler.capacity.`, and the first is on line 3.
fn xml(keys: &[(&str, &str)]) -> String {
    let mut conf = Configuration::default();
    for (key, value) in keys.iter() {
        conf.set(&format!("{QUEUE_PREFIX}{key}"), value);
    }
    conf.to_xml()
}

/// A file with the queues `a` and `b`.
fn split(a: &str, b: &str, more: &[(&str, &str)]) -> String {
    xml(&[&[("root.queues", "a,b"), ("root.a.capacity", a), ("root.b.capacity", b)], more].concat())
}

/// One node of 10 GiB, shared evenly by `a` and `b`.
fn halves(builder: Builder) -> Builder {
    let keys = [("root.queues", "a,b"), ("root.a.capacity", "50"), ("root.b.capacity", "50")];
    builder.node_size(10_240, 10).queues(&keys)
}

fn queue(cluster: &Cluster, name: &str) -> Value {
    cluster.json(&["queue", "show", name])
}

/// The MiB that `a` and `b` are guaranteed.
fn guarantees(cluster: &Cluster) -> [i64; 2] {
    ["a", "b"].map(|name| queue(cluster, name)["partitions"][""]["guaranteed"]["memory_mb"].as_i64().unwrap())
}
