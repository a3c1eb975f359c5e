//! Dependencies, start times, schedules, reruns, and the route that submits a job.

mod dependencies;
mod reruns;
mod route;
mod schedules;

use crate::harness::{Cluster, HEDDLE, Outcome};

fn diagnostics(cluster: &Cluster, id: &str) -> String {
    cluster.application(id)["diagnostics"].as_str().unwrap().to_owned()
}

/// A cluster on which users see only their own applications, and `boss` is an admin.
fn with_acls() -> crate::harness::Builder {
    Cluster::builder()
        .set("yarn.acl.enable", true)
        .set("yarn.admin.acl", "boss")
        .queues(&[("root.acl_administer_queue", "boss")])
}

#[track_caller]
fn as_user(cluster: &Cluster, user: &str, arguments: &[&str]) -> Outcome {
    Outcome::of(cluster.program(HEDDLE).args(arguments).env("HADOOP_USER_NAME", user))
}

fn sorted_lines(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}
