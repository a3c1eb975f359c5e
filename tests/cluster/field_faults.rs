//! Faults that users of other resource managers have met, each with the right outcome.

use std::time::Duration;

use model::records::{ExitStatus, Resources};
use rustix::process::Signal;

use crate::harness::{Cluster, Daemon, Master, is_alive, kill, signal, wait_until};

const NODE_EXPIRY: &str = "yarn.nm.liveness-monitor.expiry-interval-ms";

fn signal_all<'a>(daemons: impl IntoIterator<Item = &'a Daemon>, what: Signal) {
    for daemon in daemons {
        signal(daemon.pid, what);
    }
}

fn state_of(cluster: &Cluster, node: &Daemon) -> String {
    cluster.json(&["node", "show", &node.id])["state"].as_str().unwrap().to_owned()
}

#[test]
fn ff_2_a_new_leader_counts_the_nodes_before_it_hears_from_them() {
    let cluster = Cluster::builder().managers(3).nodes(3).set(NODE_EXPIRY, 600_000).start();
    let mut master = Master::register(&cluster, "default");
    let grants = master.obtain(3, 256);
    for grant in grants.iter() {
        master.launch_gated(&cluster, grant, "gate");
    }

    let nodes = cluster.nodes();
    signal_all(&nodes, Signal::STOP);
    cluster.kill_leader();
    let reply = master.heartbeat();
    assert_eq!((reply.cluster_nodes, reply.completed, reply.node_changes), (3, vec![], vec![]));

    signal_all(&nodes, Signal::CONT);
    cluster.write("gate", "");
    for grant in &grants {
        assert_eq!(master.completion_of(grant.container.id).exit, ExitStatus::SUCCESS);
    }
    assert_eq!(master.completed.len(), 3);
}

#[test]
fn ff_3_a_container_on_a_node_that_comes_back_completes_once() {
    let cluster = Cluster::builder().managers(3).nodes(2).node_size(1024, 4).set(NODE_EXPIRY, 6000).start();
    let mut master = Master::register(&cluster, "default");
    let [lost, bystander] = master.obtain(2, 1024).try_into().unwrap();
    let lost_pid = master.launch_gated(&cluster, &lost, "never");
    master.launch_gated(&cluster, &bystander, "gate");
    let node = cluster.nodes().into_iter().find(|node| node.id == lost.container.node.to_string()).unwrap();

    signal(node.pid, Signal::STOP);
    assert_eq!(master.completion_of(lost.container.id).exit, ExitStatus::ABORTED);
    master.heartbeat();
    assert_eq!(state_of(&cluster, &node), "LOST");
    assert!(is_alive(lost_pid));

    signal(node.pid, Signal::CONT);
    wait_until("the node to return", || state_of(&cluster, &node) == "RUNNING");
    cluster.kill_leader();
    wait_until("the node to kill the container", || !is_alive(lost_pid));
    assert_eq!(cluster.queue_use("default"), Resources::new(1024, 1));

    // A node reports in order, so once this one has ended, the end of the lost one has been heard too.
    let next = master.obtain(1, 1024).remove(0);
    assert_eq!(next.container.node, lost.container.node);
    master.launch(&next, "true");
    master.completion_of(next.container.id);
    let completed: Vec<_> = master.completed.iter().map(|completion| completion.id).collect();
    assert_eq!(completed, [lost.container.id, next.container.id]);
    assert_eq!(cluster.queue_use("default"), Resources::new(1024, 1));
}

#[test]
fn ff_5_no_exit_code_of_a_job_harms_its_node() {
    let cluster = Cluster::builder().start();
    let mut master = Master::register(&cluster, "default");
    for code in [22, 24, 0, 126, 127, 137, 143, 154, 255, 0] {
        let grant = master.obtain(1, 256).remove(0);
        master.launch(&grant, &format!("exit {code}"));
        assert_eq!(master.completion_of(grant.container.id).exit, ExitStatus(code));
        assert_eq!(cluster.status()["nodes"][0]["state"], "RUNNING");
    }
}

#[test]
fn ff_6_an_auto_created_queue_has_its_guarantee_again_after_nodes_and_managers_restart() {
    let cluster = Cluster::builder()
        .managers(3)
        .node_size(8192, 8)
        .set(NODE_EXPIRY, 6000)
        .queues(&[
            ("queue-mappings", "u:%user:pool.%user"),
            ("root.queues", "pool"),
            ("root.pool.capacity", "[memory=8192,vcores=8]"),
            ("root.pool.auto-create-child-queue.enabled", "true"),
            ("root.pool.leaf-queue-template.capacity", "[memory=4096,vcores=4]"),
        ])
        .start();
    let mut master = Master::register(&cluster, "default");
    master.obtain(1, 1024);
    let leaf = format!("root.pool.{}", cluster.user());
    let guarantee_mb =
        || cluster.json(&["queue", "show", &leaf])["partitions"][""]["guaranteed"]["memory_mb"].clone();
    assert_eq!(guarantee_mb(), 4096);

    let node = cluster.nodes().remove(0);
    kill(node.pid);
    wait_until("the node to be lost", || state_of(&cluster, &node) == "LOST");
    assert_eq!(guarantee_mb(), 0);
    for manager in cluster.managers() {
        kill(manager.pid);
    }
    // The managers rebuild the queue from a state that has no live node, and only then does the node register.
    cluster.up();

    assert_eq!(guarantee_mb(), 4096);
    let grant = master.obtain(1, 1024).remove(0);
    master.launch(&grant, "true");
    assert_eq!(master.completion_of(grant.container.id).exit, ExitStatus::SUCCESS);
}

#[test]
fn ff_10_time_without_a_leader_does_not_expire_nodes() {
    let cluster = Cluster::builder().managers(3).nodes(5).node_size(1024, 4).set(NODE_EXPIRY, 10_000).start();
    let mut master = Master::register(&cluster, "default");
    let grants = master.obtain(5, 1024);
    let pids: Vec<_> = grants.iter().map(|grant| master.launch_gated(&cluster, grant, "gate")).collect();

    let leader = cluster.leader();
    let follower = cluster.managers().into_iter().find(|manager| manager.id != leader.id).unwrap();
    signal_all([&leader, &follower], Signal::STOP);
    // The outage is the input here: three times the nodes' expiry.
    std::thread::sleep(Duration::from_secs(30));
    signal_all([&leader, &follower], Signal::CONT);

    assert_eq!(master.heartbeat().cluster_nodes, 5);
    assert!(pids.into_iter().all(is_alive));
    cluster.write("gate", "");
    for grant in &grants {
        assert_eq!(master.completion_of(grant.container.id).exit, ExitStatus::SUCCESS);
    }
    assert_eq!(cluster.json(&["node", "list", "--state", "running"]).as_array().unwrap().len(), 5);
}
