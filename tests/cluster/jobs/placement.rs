//! `--opportunistic`, `--gang` and `--label`.

use super::{newest, sorted_lines, task_when};
use crate::harness::{Cluster, assert_contains, wait_until};

#[test]
fn opportunistic_tasks_run_beyond_the_share_and_are_promoted_or_rerun() {
    let queues = [
        ("root.queues", "default,other"),
        ("root.default.capacity", "25"),
        ("root.default.maximum-capacity", "25"),
        ("root.other.capacity", "75"),
    ];
    let cluster = Cluster::builder().node_size(4096, 32).queues(&queues).start();
    let starts = cluster.path("starts");
    let go = cluster.path("go");
    let script =
        format!("echo began | tee -a '{starts}'; until [ -e '{go}'$HEDDLE_TASK_INDEX ]; do sleep 0.1; done");
    let job =
        cluster.spawn(&["run", "-n", "4", "--memory", "768m", "--opportunistic", "--", "sh", "-c", &script]);
    wait_until("four tasks in a queue with room for one", || job.stdout().lines().count() == 4);
    let id = &newest(&cluster);
    task_when(&cluster, id, 0, |task| task["execution_type"] == "GUARANTEED");
    task_when(&cluster, id, 1, |task| task["execution_type"] == "OPPORTUNISTIC");
    cluster.write("go0", "");
    task_when(&cluster, id, 1, |task| task["execution_type"] == "GUARANTEED");

    cluster.heddle(&["run", "--queue", "other", "--memory", "2g", "--", "true"]).succeeded();
    wait_until("an evicted task to begin again", || cluster.read("starts").lines().count() > 4);
    for task in 1..4 {
        cluster.write(&format!("go{task}"), "");
    }
    let outcome = job.finish();
    assert_eq!(outcome.succeeded().lines().count(), 4, "the second run repeats a line");
    assert_contains(&outcome.stderr, &["it will run again", "All 4 tasks succeeded"]);
}

#[test]
fn a_gang_starts_whole_and_stops_at_a_failure() {
    let cluster = Cluster::builder().node_size(2048, 8).start();
    let holder = cluster.submit(&["--memory", "512m", "--", "sh", "-c", &cluster.gate("go")]);
    task_when(&cluster, &holder, 0, |task| task["state"] == "RUNNING");
    let meet =
        format!("cd '{}'; echo >> here; until [ $(wc -l < here) = 3 ]; do sleep 0.1; done", cluster.path(""));
    let gang = cluster.spawn(&["run", "--gang", "-n", "3", "--memory", "512m", "--", "sh", "-c", &meet]);
    wait_until("the reason", || gang.stderr().contains("Waiting: "));
    assert_eq!(cluster.read("here"), "");
    cluster.write("go", "");
    gang.finish().succeeded();

    let script = "[ $HEDDLE_TASK_INDEX = 0 ] && exit 3; sleep 1000";
    let outcome = cluster.heddle(&["run", "--gang", "-n", "2", "--", "sh", "-c", script]);
    assert_contains(outcome.failed(), &["exit code 3", "gang was stopped"]);
}

#[test]
fn a_labelled_job_runs_on_the_labelled_node() {
    let queues = [
        ("root.accessible-node-labels.fast.capacity", "100"),
        ("root.default.accessible-node-labels.fast.capacity", "100"),
    ];
    let cluster = Cluster::builder().nodes(2).queues(&queues).start();
    let node = &cluster.nodes()[1].id;
    cluster.heddle(&["node", "label", node, "fast"]).succeeded();
    let outcome =
        cluster.heddle(&["run", "-n", "2", "--label", "fast", "--", "sh", "-c", "echo $NM_HOST:$NM_PORT"]);
    assert_eq!(sorted_lines(outcome.succeeded()), [format!("[0] {node}"), format!("[1] {node}")]);
}
