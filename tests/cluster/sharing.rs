//! Jobs in two queues that compete for one cluster.

use model::calls::Allocate;

use crate::harness::{Builder, Cluster, Master, Running, wait_until};

const PREEMPTION: &str = "yarn.resourcemanager.monitor.capacity.preemption";

/// Each queue is guaranteed half of the cluster, and may borrow the rest.
fn two_queues() -> Builder {
    Cluster::builder().managers(3).queues(&[
        ("root.queues", "default,other"),
        ("root.default.capacity", "50"),
        ("root.other.capacity", "50"),
        ("root.other.user-limit-factor", "-1"),
    ])
}

/// A job that can end only if all of its tasks run at the same time.
fn start_rendezvous(cluster: &Cluster, queue: &str, tasks: u32, options: &[&str]) -> Running {
    let room = cluster.path(&format!("room-{queue}"));
    let task = format!(
        "mkdir -p '{room}/'$HEDDLE_TASK_INDEX; until [ $(ls '{room}' | wc -l) = {tasks} ]; do sleep 0.1; done"
    );
    let job = ["run", "--queue", queue, "--name", queue, "-n", &tasks.to_string()];
    cluster.spawn(&[&job, options, &["--", "sh", "-c", &task]].concat())
}

#[test]
fn a_queue_gets_its_guarantee_by_preemption_and_the_lost_tasks_run_again() {
    let cluster = two_queues()
        .node_size(4096, 64)
        .set(&format!("{PREEMPTION}.monitoring_interval"), 100)
        .set(&format!("{PREEMPTION}.max_wait_before_kill"), 300)
        .start();
    let task = format!(
        "echo $HEDDLE_TASK_INDEX >> starts; {}; echo $HEDDLE_TASK_INDEX >> ends",
        cluster.gate("gate")
    );
    let task = format!("cd '{}'; {task}", cluster.path(""));
    let filler =
        cluster.spawn(&["run", "-n", "7", "--memory", "512", "--retries", "0", "--", "sh", "-c", &task]);
    let lines = |file| cluster.read(file).lines().map(|line| line.parse().unwrap()).collect::<Vec<u32>>();
    wait_until("the cluster to fill", || lines("starts").len() == 7);

    start_rendezvous(&cluster, "other", 3, &["--memory", "512"]).finish().succeeded();
    // Three tasks make room for three, and one more may have to go for their master.
    wait_until("the lost tasks to start again", || lines("starts").len() >= 7 + 3);
    cluster.write("gate", "");
    filler.finish().succeeded();
    assert!(lines("starts").len() <= 7 + 4, "{:?}", lines("starts"));
    let mut ends = lines("ends");
    ends.sort();
    assert_eq!(ends, [0, 1, 2, 3, 4, 5, 6]);
}

#[test]
fn two_gangs_that_each_need_two_thirds_of_the_cluster_both_finish() {
    // Six tasks fit, beside the two masters.
    let cluster = two_queues().nodes(2).node_size(3 * 1024 + 768, 64).start();
    let mut blocker = Master::register(&cluster, "default");
    let held = blocker.obtain(6, 1024);
    let gangs =
        ["default", "other"].map(|queue| start_rendezvous(&cluster, queue, 4, &["--gang", "--memory", "1g"]));
    wait_until("both gangs to wait", || {
        let running = cluster.json(&["app", "list", "--state", "running"]);
        let waits = |id: &str| cluster.json(&["app", "why", id])["waits"][0].is_object();
        running.as_array().unwrap().iter().filter(|job| waits(job["id"].as_str().unwrap())).count() == 2
    });

    // Given out as it appears, this room would leave each queue with three tasks for ever.
    for grant in held {
        blocker.allocate(Allocate { releases: vec![grant.container.id], ..Allocate::default() }).unwrap();
    }
    for gang in gangs {
        gang.finish().succeeded();
    }
}
