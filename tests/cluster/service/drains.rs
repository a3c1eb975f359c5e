//! Draining and resizing nodes that run real containers.

use model::calls::{
    Allocate, Decommission, KillApplication, NodeSize, RefreshNodeSizes, RefreshNodes, ResizeNodes,
};
use model::records::NodeState::{Decommissioned, Decommissioning, Running};
use model::records::{Ask, ExitStatus, NodeChange, NodeId, RefusalKind, Resources};

use super::{User, assert_refused};
use crate::harness::{Builder, Cluster, Master, Sandbox, assert_contains, is_alive, kill, wait_until};

fn brisk() -> Builder {
    Cluster::builder().node_size(4096, 4).set("yarn.resourcemanager.nodemanagers.heartbeat-interval-ms", 200)
}

fn news(master: &mut Master) -> Vec<NodeChange> {
    master.heartbeat().node_changes.iter().filter_map(|node| node.change).collect()
}

#[test]
fn a_drained_node_finishes_its_applications_takes_no_more_and_can_be_resumed() {
    let cluster = brisk().nodes(2).start();
    let user = User::owner(&cluster);
    let mut master = Master::register(&cluster, "default");
    let first = master.obtain(1, 1024).remove(0);
    let node = &first.container.node;
    let name = first.container.node.to_string();
    let pid = master.launch_gated(&cluster, &first, "done");

    cluster.heddle(&["node", "drain", &name, "--no-timeout"]).succeeded();
    let report = user.await_node(node, Decommissioning);
    assert_eq!((report.decommissioning_timeout_seconds, &report.capacity), (Some(-1), &first.container.size));
    assert_eq!(news(&mut master), [NodeChange::Decommissioning]);
    assert!(master.obtain(4, 1024).iter().all(|grant| grant.container.node != *node) && is_alive(pid));

    cluster.heddle(&["node", "resume", &name]).succeeded();
    assert_eq!(user.await_node(node, Running).capacity, Resources::new(4096, 4));
    assert_eq!(news(&mut master), [NodeChange::Usable]);

    // Its files may still be needed while the application runs.
    let draining = cluster.spawn(&["node", "drain", &name, "--wait"]);
    user.await_node(node, Decommissioning);
    cluster.write("done", "");
    assert_eq!(master.completion_of(first.container.id).exit, ExitStatus::SUCCESS);
    let heard = user.await_node(node, Decommissioning).last_heard;
    wait_until("another heartbeat", || user.await_node(node, Decommissioning).last_heard > heard);
    cluster.call(&KillApplication { id: master.id, reason: None });
    assert_contains(draining.finish().succeeded(), &["after 1h", "is DECOMMISSIONED"]);

    // The agent stays, and a restart of it does not put the node back to work.
    kill(report.pid);
    cluster.up();
    assert_ne!(user.await_node(node, Decommissioned).pid, report.pid);
    assert_contains(cluster.heddle(&["node", "resume", &name]).succeeded(), &["is RUNNING"]);
    assert_eq!(Master::register(&cluster, "default").obtain(8, 1024).len(), 8);
}

#[test]
fn an_excluded_node_is_ended_at_its_own_timeout_and_returns_once_allowed() {
    let files = Sandbox::default();
    let cluster =
        brisk().set("yarn.resourcemanager.nodes.exclude-path", files.write("exclude.xml", "")).start();
    let user = User::owner(&cluster);
    let mut master = Master::register(&cluster, "default");
    let grant = master.obtain(1, 1024).remove(0);
    let node = &grant.container.node;
    let pid = master.launch_gated(&cluster, &grant, "never");
    let exclude = |host: &str| {
        files.write("exclude.xml", format!("<hosts>{host}</hosts>"));
        cluster.call(&RefreshNodes { manner: Decommission::Graceful, timeout_seconds: Some(600) });
    };

    exclude("<host><name>localhost</name></host>");
    let agent = user.await_node(node, Decommissioning).pid;
    // An ask that only this node could serve waits for it.
    master
        .allocate(Allocate {
            asks: vec![Ask::anywhere(2, Resources::new(2048, 1), 1)],
            ..Allocate::default()
        })
        .unwrap();
    assert_eq!(master.granted.len(), 1);
    exclude("");
    wait_until("the grant", || master.heartbeat().granted.len() == 1);

    exclude("<host><name>localhost</name><timeout>1</timeout></host>");
    assert_eq!(master.completion_of(grant.container.id).exit, ExitStatus::ABORTED);
    wait_until("the agent and its container to end", || !is_alive(agent) && !is_alive(pid));
    cluster.up();
    wait_until("the new agent to be turned away", || !is_alive(user.await_node(node, Decommissioned).pid));
    assert_contains(&cluster.log("node1"), &["exclude-path"]);

    exclude("");
    cluster.up();
    user.await_node(node, Running);
}

#[test]
fn a_resized_node_runs_more_or_sheds_its_newest_containers() {
    let cluster = brisk().start();
    let user = User::owner(&cluster);
    let mut master = Master::register(&cluster, "default");
    let node = user.nodes(&[]).remove(0).id;
    let resize = |node: &NodeId, memory_mb, overcommit_ms| {
        let size = NodeSize { capacity: Resources::new(memory_mb, 8), overcommit_ms };
        user.call(&ResizeNodes { nodes: [(node.clone(), size)].into() })
    };
    assert_refused(resize(&NodeId::new("other", 1), 1024, None), RefusalKind::General, &["other:1"]);
    assert_refused(resize(&node, -1, None), RefusalKind::General, &["negative"]);

    resize(&node, 6144, None).unwrap();
    let grants = master.obtain(3, 2048);
    let pids: Vec<_> = grants.iter().map(|grant| master.launch_gated(&cluster, grant, "never")).collect();
    resize(&node, 0, None).unwrap();
    let report = user.await_node(&node, Running);
    assert_eq!((report.capacity.memory_mb, report.containers), (0, 3));
    resize(&node, 4096, Some(0)).unwrap();
    assert_eq!(master.completion_of(grants[2].container.id).exit, ExitStatus::PREEMPTED);
    wait_until("the newest to end", || pids.iter().map(|pid| is_alive(*pid)).eq([true, true, false]));

    let mut file = config::Configuration::default();
    file.set("yarn.resource.dynamic.nodes", &node.to_string());
    file.set(&format!("yarn.resource.dynamic.{node}.memory"), "5120");
    file.set(&format!("yarn.resource.dynamic.{node}.vcores"), "5");
    std::fs::write(format!("{}/dynamic-resources.xml", cluster.conf()), file.to_xml()).unwrap();
    cluster.call(&RefreshNodeSizes {});
    assert_eq!(user.await_node(&node, Running).capacity, Resources::new(5120, 5));
    resize(&node, 8192, None).unwrap();
    kill(report.pid);
    cluster.up();
    assert_eq!(user.await_node(&node, Running).capacity, Resources::new(5120, 5));
}
