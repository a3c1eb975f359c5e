//! `heddle task list`.

use serde_json::{Value, json};

use super::{column, forgetful, run_job};
use crate::harness::{Cluster, assert_contains, kill, wait_for, wait_until};
use crate::jobs::master_of;

#[track_caller]
fn tasks_when(cluster: &Cluster, id: &str, states: &[&str]) -> Value {
    wait_for("the tasks' states", || {
        Some(cluster.json(&["task", "list", id])).filter(|tasks| column(tasks, "state") == json!(states))
    })
}

#[test]
fn every_task_has_its_last_run_through_the_loss_of_the_leader_the_am_and_all_managers() {
    // The node has room for the AM and two tasks.
    let cluster = forgetful().secure().managers(3).node_size(640, 8).start();
    let script = format!(
        "cd '{}'; case $HEDDLE_TASK_INDEX in 0) ;; 1) exit 7;; 2) [ -e tried ] || {{ touch tried; exit 3; }};; \
         3) {};; *) sleep 600;; esac",
        cluster.path(""),
        cluster.gate("go")
    );
    let id = cluster.submit(&["-n", "7", "--retries", "1", "--", "sh", "-c", &script]);
    let before = tasks_when(
        &cluster,
        &id,
        &["SUCCEEDED", "FAILED", "SUCCEEDED", "RUNNING", "RUNNING", "WAITING", "WAITING"],
    );
    cluster.kill_leader();
    kill(master_of(&cluster, &id, 1));
    wait_until("the next attempt", || {
        let application = cluster.application(&id);
        application["attempt"] == 2 && application["state"] == "RUNNING"
    });
    cluster.write("go", "");
    tasks_when(
        &cluster,
        &id,
        &["SUCCEEDED", "FAILED", "SUCCEEDED", "SUCCEEDED", "RUNNING", "RUNNING", "WAITING"],
    );
    cluster.heddle(&["app", "kill", &id]).succeeded();

    let tasks = tasks_when(
        &cluster,
        &id,
        &["SUCCEEDED", "FAILED", "SUCCEEDED", "SUCCEEDED", "KILLED", "KILLED", "NOT_STARTED"],
    );
    assert_eq!(tasks.as_array().unwrap()[..3], before.as_array().unwrap()[..3]);
    assert_eq!(column(&tasks, "exit_code"), json!([0, 7, 0, 0, -100, -100, null]));
    assert_eq!(column(&tasks, "runs"), json!([1, 2, 2, 1, 1, 1, 0]));
    let node = cluster.nodes().remove(0).id;
    assert_eq!(column(&tasks, "node"), json!([node, node, node, node, node, node, null]));
    assert!(
        tasks[3]["peak_memory_mb"].as_i64() > Some(0) && tasks[3]["duration_ms"].as_i64() > Some(0),
        "{tasks}"
    );
    assert_contains(tasks[1]["reason"].as_str().unwrap(), &["7"]);

    run_job(&cluster);
    for manager in cluster.managers() {
        kill(manager.pid);
    }
    cluster.up();
    assert!(cluster.leader().status["snapshot_index"].as_u64() > Some(0));
    assert_eq!(cluster.json(&["task", "list", &id]), tasks);
    assert_eq!(column(&cluster.json(&["task", "list", &id, "--failed"]), "task"), json!([1, 4, 5]));
    assert_contains(cluster.heddle(&["task", "list", &id]).succeeded(), &["EXIT", "NOT_STARTED", &node]);
}

#[test]
fn a_job_of_a_million_indexes_is_listed_page_by_page() {
    let cluster = Cluster::builder().start();
    let id = cluster.submit(&["-n", "1000000", "--indexes", "3,5000,999999", "--", "sh", "-c", "exit 1"]);
    cluster.heddle(&["app", "wait", &id]).failed();
    assert_eq!(column(&cluster.json(&["task", "list", &id, "--failed"]), "task"), json!([3, 5000, 999_999]));

    let id = cluster.submit(&["-n", "1000000", "--", "sleep", "600"]);
    cluster.heddle(&["app", "kill", &id]).succeeded();
    let tasks = cluster.json(&["task", "list", &id, "--limit", "9000"]);
    assert_eq!(column(&tasks, "task"), Value::from_iter(0..9000));
    assert_eq!(cluster.json(&["task", "list", &id, "--state", "succeeded"]), json!([]));
}
