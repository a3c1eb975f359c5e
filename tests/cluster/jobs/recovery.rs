//! A job outlives its AM, the RMs and the node agent.

use std::fs;

use rustix::process::Signal;

use super::{newest, sorted_lines, task_when};
use crate::harness::{Cluster, Running, assert_contains, kill, signal, wait_for, wait_until};

/// Four tasks that note each start. Task 0 ends at once, and each of the others at its own gate.
fn start_job(cluster: &Cluster) -> Running {
    let script = format!(
        "cd '{}'; i=$HEDDLE_TASK_INDEX; echo $i >> starts; echo began; \
         until [ $i = 0 ] || [ -e go$i ]; do sleep 0.1; done; echo ended",
        cluster.path("")
    );
    let job = cluster.spawn(&["run", "-n", "4", "--", "sh", "-c", &script]);
    wait_until("the tasks to begin", || job.stdout().lines().count() == 5);
    job
}

fn finish_job(cluster: &Cluster, job: Running) -> String {
    for task in 1..4 {
        cluster.write(&format!("go{task}"), "");
    }
    let outcome = job.finish();
    let expected: Vec<_> =
        (0..4).flat_map(|task| [format!("[{task}] began"), format!("[{task}] ended")]).collect();
    assert_eq!(sorted_lines(outcome.succeeded()), expected);
    assert_eq!(sorted_lines(&cluster.read("starts")), ["0", "1", "2", "3"]);
    outcome.stderr
}

pub(crate) fn master_of(cluster: &Cluster, id: &str, attempt: u32) -> u32 {
    let container = format!("CONTAINER_ID={}_{attempt:02}_000001\0", id.replace("application", "container"));
    wait_for("the AM's process", || {
        fs::read_dir("/proc").unwrap().flatten().find_map(|entry| {
            let read = |name| {
                String::from_utf8_lossy(&fs::read(entry.path().join(name)).unwrap_or_default()).into_owned()
            };
            let environment = read("environ");
            let is_master = environment.contains(&container) && environment.contains(&cluster.dir);
            (is_master && read("cmdline").ends_with("\0am\0"))
                .then(|| entry.file_name().to_str()?.parse().ok())?
        })
    })
}

#[test]
fn the_next_attempt_adopts_running_tasks_and_repeats_none() {
    let cluster = Cluster::builder().nodes(2).start();
    let job = start_job(&cluster);
    let id = newest(&cluster);
    task_when(&cluster, &id, 0, |task| task["state"] == "SUCCEEDED");
    cluster.write("go1", "");
    for attempt in 1..=2 {
        kill(master_of(&cluster, &id, attempt));
        wait_until("the next attempt", || {
            job.stderr().matches("AM was restarted").count() == attempt as usize
        });
    }
    cluster.heddle(&["task", "resize", &id, "2", "--memory", "512m"]).succeeded();
    assert_contains(&finish_job(&cluster, job), &["All 4 tasks succeeded"]);
}

#[test]
fn run_survives_a_failover_and_a_restart_of_every_daemon() {
    let cluster = Cluster::builder().managers(3).start();
    let job = start_job(&cluster);
    cluster.kill_leader();
    cluster.write("go1", "");
    wait_until("a task to end", || job.stdout().contains("[1] ended"));
    cluster.leader();
    for daemon in &[cluster.nodes(), cluster.managers()].concat() {
        kill(daemon.pid);
    }
    cluster.write("go2", "");
    wait_until("the warning", || job.stderr().contains("Still following"));
    cluster.up();
    assert!(!finish_job(&cluster, job).contains("AM was restarted"));
}

#[test]
fn a_master_leaves_a_frozen_leader_before_its_successor_gives_it_up() {
    // The expiry is shorter than the timeout of an AM's call, so an AM that waited for that would be replaced.
    let builder = Cluster::builder().managers(3).node_size(512, 2);
    let cluster = builder.set("yarn.am.liveness-monitor.expiry-interval-ms", 9000).start();
    let script = format!("echo $CONTAINER_ID >> '{}'; {}", cluster.path("starts"), cluster.gate("go"));
    let id = cluster.submit(&["-n", "10", "--", "sh", "-c", &script]);
    wait_until("the first task", || !cluster.read("starts").is_empty());
    let leader = cluster.leader();
    signal(leader.pid, Signal::STOP);
    cluster.write("go", "");
    wait_until("the other tasks", || cluster.read("starts").lines().count() == 10);
    signal(leader.pid, Signal::CONT);
    let starts = cluster.read("starts");
    assert!(starts.lines().all(|container| container.contains("_01_")), "{starts}");
    cluster.heddle(&["app", "wait", &id]).succeeded();
}
