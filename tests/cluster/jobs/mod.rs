//! `heddle run`, `heddle task` and `heddle app logs`.

mod changes;
mod delivery;
mod environments;
mod exec;
mod files;
mod gangs;
mod hosts;
mod input;
mod kernel;
mod log_disks;
mod output;
mod placement;
mod recovery;
mod results;
mod stopping;
mod sweeps;
mod temporary;
mod users;

pub(crate) use recovery::master_of;
use serde_json::Value;

use crate::harness::{Cluster, HEDDLE, Running, wait_for};

fn sorted_lines(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}

/// Runs a line of bash in which `heddle` is the command, as is `$0`, and a pipeline fails if any of its parts does.
fn shell(cluster: &Cluster, line: &str) -> Running {
    let script = format!("heddle() {{ \"$0\" \"$@\"; }}; set -o pipefail; {line}");
    Running::start(cluster.program("bash").args(["-c", &script, HEDDLE]))
}

fn write_random(cluster: &Cluster, name: &str, length: usize) {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    cluster.write(name, bytes);
}

/// The id of the application that was submitted last.
#[track_caller]
fn newest(cluster: &Cluster) -> String {
    wait_for("an application", || {
        Some(cluster.json(&["app", "list"]).as_array()?.last()?["id"].as_str()?.to_owned())
    })
}

/// Waits until `heddle task list` shows a task of which `holds` is true.
#[track_caller]
fn task_when(cluster: &Cluster, id: &str, task: usize, holds: impl Fn(&Value) -> bool) -> Value {
    wait_for("a task's state", || {
        let outcome = cluster.heddle(&["task", "list", id, "--json"]);
        (outcome.code == 0).then(|| outcome.json()[task].clone()).filter(&holds)
    })
}

/// Waits for a file of the sandbox into which a task writes its process id.
#[track_caller]
fn pid_in(cluster: &Cluster, file: &str) -> u32 {
    wait_for("a process id", || cluster.read(file).strip_suffix('\n')?.parse().ok())
}
