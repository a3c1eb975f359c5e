//! Logs that nodes upload to a shared folder, a real HDFS and a real S3 server.

mod faults;
mod folder;
mod results;
mod stores;

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::harness::{Builder, Cluster, Outcome, files_under, wait_until};

const ROOT: &str = "yarn.nodemanager.remote-app-log-dir";

fn aggregating(root: impl std::fmt::Display) -> Builder {
    Cluster::builder().set("yarn.log-aggregation-enable", true).set(ROOT, root)
}

/// With an upload each second.
fn rolling(builder: Builder) -> Builder {
    let key = "yarn.nodemanager.log-aggregation.roll-monitoring-interval-seconds";
    builder.set(key, 1).set(&format!("{key}.min"), 1)
}

/// Starts a job with one task.
fn submit(cluster: &Cluster, script: &str) -> String {
    cluster.submit(&["--", "sh", "-c", script])
}

#[track_caller]
fn wait_for_status(cluster: &Cluster, id: &str, status: &str) -> Value {
    let mut application = Value::Null;
    wait_until(&format!("the status {status}"), || {
        application = cluster.application(id);
        application["log_aggregation_status"] == status
    });
    application
}

/// `heddle app logs` for the standard output of the first task.
fn output(cluster: &Cluster, id: &str) -> Outcome {
    cluster.heddle(&["app", "logs", id, "--task", "0", "--file", "stdout", "--raw"])
}

/// The application's files under a node's folder, or under a root folder of aggregated logs.
fn files_of(folder: impl AsRef<Path>, id: &str) -> Vec<PathBuf> {
    let mut files = files_under(folder.as_ref());
    files.retain(|file| file.iter().any(|name| name == id));
    files
}

fn has_local_logs(cluster: &Cluster, id: &str) -> bool {
    files_of(format!("{}/nodes", cluster.dir), id).iter().any(|file| file.ends_with("stdout"))
}

fn first_task(id: &str) -> String {
    format!("{}_01_000002", id.replace("application", "container"))
}

fn get_json(url: &str) -> Value {
    let web = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().new_agent();
    serde_json::from_str(&web.get(url).call().unwrap().body_mut().read_to_string().unwrap()).unwrap()
}

/// What the console shows of the first task's standard output.
fn in_console(cluster: &Cluster, id: &str, node: &str) -> Value {
    get_json(&format!("{}/console/log/{}?node={node}&file=stdout", cluster.leader().web(), first_task(id)))
}

/// Hadoop's `yarn logs`.
fn yarn_logs(cluster: &Cluster, arguments: &[&str]) -> Outcome {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers/yarn.sh");
    Outcome::of(cluster.program(script).args([&cluster.conf(), "logs"]).args(arguments))
}

/// The lines that `seq FIRST LAST` prints.
fn numbers(range: std::ops::RangeInclusive<u32>) -> String {
    range.map(|number| format!("{number}\n")).collect()
}
