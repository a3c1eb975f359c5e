//! `heddle up`, `down`, `status`, `app` and `node` against a running cluster.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::net::TcpListener;

use model::calls::Allocate;
use model::records::{Ask, Resources};
use serde_json::json;

use crate::harness::{
    Cluster, Daemon, Master, Sandbox, assert_contains, is_alive, kill, wait_for, wait_until,
};

fn daemons(cluster: &Cluster) -> Vec<Daemon> {
    [cluster.managers(), cluster.nodes()].concat()
}

#[test]
fn up_starts_only_what_is_missing_on_the_same_ports() {
    let cluster = Cluster::builder().managers(3).nodes(2).start();
    let before = daemons(&cluster);
    assert_eq!(before.iter().map(|daemon| daemon.pid).collect::<BTreeSet<_>>().len(), 5);
    assert_contains(cluster.heddle(&["up"]).succeeded(), &["all were running"]);

    let killed = [cluster.kill_leader().pid, before[4].pid];
    kill(killed[1]);
    assert_contains(cluster.heddle(&["up", "--nodes", "3"]).succeeded(), &["3 nodes", "started 3"]);
    let after = daemons(&cluster);
    assert_eq!(after.len(), 6);
    for (old, new) in before.iter().zip(&after) {
        assert_eq!((old.address(), old.web()), (new.address(), new.web()));
        assert_eq!(old.pid != new.pid, killed.contains(&old.pid));
    }
}

#[test]
fn down_stops_containers_and_keeps_the_data() {
    let cluster = Cluster::builder().nodes(2).node_size(1024, 4).start();
    let mut master = Master::register(&cluster, "default");
    let grants = master.obtain(2, 1024);
    let mut pids: Vec<_> = grants.iter().map(|grant| master.launch_gated(&cluster, grant, "never")).collect();
    pids.extend(daemons(&cluster).iter().map(|daemon| daemon.pid));
    // This leaves one container with no agent to stop it.
    kill(cluster.nodes()[0].pid);

    cluster.down();
    assert!(!pids.into_iter().any(is_alive));
    assert_contains(cluster.heddle(&["status"]).failed(), &["is not running"]);
    cluster.up();
    for grant in grants.iter() {
        assert_ne!(master.completion_of(grant.container.id).exit.0, 0);
    }
    assert_eq!(cluster.application(master.id)["state"], "RUNNING");
}

#[test]
fn the_default_cluster_needs_no_option_or_variable() {
    let folder = Cluster::empty();
    let user = Sandbox::default();
    std::fs::create_dir_all(user.path("state/heddle")).unwrap();
    std::os::unix::fs::symlink(&folder.dir, user.path("state/heddle/cluster")).unwrap();

    assert_contains(user.heddle(&["up"]).succeeded(), &["3 resource managers and 2 nodes"]);
    assert_eq!(user.heddle(&["run", "--", "echo", "hello"]).succeeded(), "hello\n");
    assert_eq!(user.json(&["app", "list"])[0]["final_status"], "SUCCEEDED");
    assert_eq!(user.json(&["env"])["HADOOP_CONF_DIR"], folder.conf());
    assert_contains(user.heddle(&["down"]).succeeded(), &["Stopped"]);
}

#[test]
fn an_application_is_listed_moved_reprioritized_and_killed() {
    let cluster = Cluster::builder()
        .queues(&[
            ("root.queues", "default,etl"),
            ("root.default.capacity", "50"),
            ("root.etl.capacity", "50"),
        ])
        .start();
    let mut master = Master::register(&cluster, "default");
    let grant = master.obtain(1, 256).remove(0);
    let pid = master.launch_gated(&cluster, &grant, "never");
    let id = &master.id.to_string();
    assert_contains(cluster.heddle(&["app", "list"]).succeeded(), &[id, "RUNNING"]);
    assert_contains(cluster.heddle(&["app", "show", id]).succeeded(), &[&grant.container.id.to_string()]);
    assert_eq!(cluster.application(id)["label"], json!(null));

    assert_contains(cluster.heddle(&["app", "move", id, "nowhere"]).failed(), &["nowhere"]);
    cluster.heddle(&["app", "move", id, "etl"]).succeeded();
    assert_eq!(
        [cluster.queue_use("default"), cluster.queue_use("etl")],
        [Resources::ZERO, Resources::new(256, 1)]
    );
    cluster.heddle(&["app", "priority", id, "7"]).succeeded();
    assert_eq!(cluster.json(&["app", "list", "--queue", "etl"])[0]["priority"], 7);
    assert_contains(cluster.heddle(&["app", "wait", id, "--timeout", "1s"]).failed(), &["still RUNNING"]);

    cluster.heddle(&["app", "kill", id, "--reason", "wrong input"]).succeeded();
    assert_contains(cluster.heddle(&["app", "wait", id]).failed(), &["wrong input"]);
    wait_until("the container to end", || !is_alive(pid));
    assert_eq!(cluster.json(&["app", "list", "--state", "running"]), json!([]));
    let count_in = |queue| cluster.json(&["app", "list", "--queue", queue]).as_array().unwrap().len();
    assert_eq!(["root", "root.etl", "default"].map(count_in), [1, 1, 0]);
    assert_contains(cluster.heddle(&["app", "list", "--queue", "nosuch"]).failed(), &["no queue `nosuch`"]);
    for verb in ["show", "why", "kill", "wait"] {
        assert_contains(
            cluster.heddle(&["app", verb, "application_1_0001"]).failed(),
            &["application_1_0001"],
        );
    }
}

#[test]
fn a_request_is_not_sent_to_a_manager_whose_web_port_accepts_connections_and_never_answers() {
    let cluster = Cluster::builder().managers(3).start();
    let first = cluster.managers().remove(0);
    kill(first.pid);
    cluster.leader();
    let frozen = TcpListener::bind(first.web().strip_prefix("http://").unwrap()).unwrap();
    cluster.heddle(&["queue", "list"]).succeeded();

    frozen.set_nonblocking(true).unwrap();
    while let Ok((connection, _)) = frozen.accept() {
        let mut request = String::new();
        BufReader::new(connection).read_line(&mut request).unwrap();
        assert!(!request.contains("/api/v1/queues"), "{request}");
    }
}

#[test]
fn why_names_the_limit_its_key_and_who_holds_the_room() {
    let cluster = Cluster::builder()
        .managers(3)
        .node_size(4096, 8)
        .queues(&[
            ("root.queues", "default,small"),
            ("root.default.capacity", "75"),
            ("root.small.capacity", "25"),
            ("root.small.maximum-capacity", "25"),
            ("root.small.user-limit-factor", "-1"),
        ])
        .start();
    let mut holder = Master::register(&cluster, "small");
    let mut waiter = Master::register(&cluster, "small");
    holder.obtain(1, 1024);
    let asks = vec![Ask::anywhere(1, Resources::new(512, 1), 1)];
    assert_eq!(waiter.allocate(Allocate { asks, ..Allocate::default() }).unwrap().granted, []);

    let holder = &holder.id.to_string();
    let id = &waiter.id.to_string();
    let reason = wait_for("a reason", || {
        cluster.json(&["app", "why", id])["waits"][0]["text"].as_str().map(str::to_owned)
    });
    assert_contains(&reason, &["root.small.maximum-capacity", holder]);
    assert_contains(cluster.heddle(&["app", "why", id]).succeeded(), &[&reason]);
    assert_contains(cluster.heddle(&["app", "why", holder]).succeeded(), &["has everything"]);
}

#[test]
fn a_label_outlasts_the_leader_until_it_is_removed() {
    let cluster = Cluster::builder().managers(3).nodes(2).start();
    let node = &cluster.nodes()[1].id;
    let labels = || cluster.nodes().iter().map(|node| node.status["labels"].clone()).collect::<Vec<_>>();
    cluster.heddle(&["node", "label", node, "gpu"]).succeeded();
    cluster.kill_leader();
    cluster.leader();
    assert_eq!(labels(), [json!([]), json!(["gpu"])]);
    assert_contains(cluster.heddle(&["node", "show", node]).succeeded(), &["gpu", "RUNNING"]);

    cluster.heddle(&["node", "label", node, "--remove"]).succeeded();
    assert_eq!(labels(), [json!([]), json!([])]);
    assert_contains(cluster.heddle(&["node", "show", "nowhere:1"]).failed(), &["no node `nowhere:1`"]);
}
