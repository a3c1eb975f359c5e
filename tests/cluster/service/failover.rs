//! Handing over the leadership, and what outlives a leader.

use hadoop::rpc::{CallError, Client, ClientOptions, Identity, Method};
use model::calls::*;
use model::records::NodeState::{Decommissioned, Decommissioning};
use model::records::{
    ApplicationState, AttributeOperation, ExitStatus, Refusal, RefusalKind, Resources, Submission, wall_clock,
};

use super::{User, assert_refused, edit_setting, without_nodes};
use crate::harness::{
    Cluster, Daemon, Master, PATIENCE, Sandbox, assert_contains, block_on, is_alive, kill, wait_until,
};

fn ask<M: Method>(cluster: &Cluster, manager: &Daemon, request: M) -> Result<M::Reply, Refusal> {
    let options = ClientOptions { patience: PATIENCE, ..ClientOptions::default() };
    let client = Client::new(vec![manager.address().to_owned()], Identity::User(cluster.user()), options);
    block_on(client.call(&request)).map_err(|error| match error {
        CallError::Refused(refusal) => refusal,
        other => panic!("{other}"),
    })
}

#[test]
fn ff_8_a_leader_told_to_stand_by_hands_over_to_exactly_one_other() {
    let cluster = Cluster::builder().steady_managers().start();
    let user = User::owner(&cluster);
    let mut master = Master::register(&cluster, "default");
    let grant = master.obtain(1, 128).remove(0);
    let pid = master.launch_gated(&cluster, &grant, "done");
    let managers = cluster.managers();
    let first = cluster.leader();
    let active = || {
        let is_active = |manager: &&Daemon| ask(&cluster, manager, GetServiceStatus {}).unwrap().is_active;
        managers.iter().filter(is_active).map(|manager| &manager.id).collect::<Vec<_>>()
    };
    assert_eq!(active(), [&first.id]);

    ask(&cluster, &first, BecomeStandby {}).unwrap();
    let second = active();
    assert!(second.len() == 1 && *second[0] != first.id, "{second:?}");
    ask(&cluster, &first, BecomeStandby {}).unwrap();
    assert_eq!(active(), second);
    user.await_state(user.submit(user.draft("default")), ApplicationState::Accepted);

    ask(&cluster, &first, BecomeActive {}).unwrap();
    assert_eq!(active(), [&first.id]);
    for manager in managers.iter() {
        ask(&cluster, manager, MonitorHealth {}).unwrap();
    }
    assert!(is_alive(pid) && master.heartbeat().completed.is_empty());
    cluster.write("done", "");
    assert_eq!(master.completion_of(grant.container.id).exit, ExitStatus::SUCCESS);

    for manager in managers.iter().filter(|manager| manager.id != first.id) {
        kill(manager.pid);
    }
    wait_until("the last to step down", || {
        ask(&cluster, &first, GetServiceStatus {}).unwrap().not_ready.is_some()
    });
    assert_refused(ask(&cluster, &first, MonitorHealth {}), RefusalKind::HealthCheckFailed, &["no leader"]);
}

#[test]
fn a_lone_manager_refuses_to_stand_by() {
    let cluster = without_nodes().start();
    assert_refused(
        User::owner(&cluster).call(&BecomeStandby {}),
        RefusalKind::ServiceFailed,
        &["none can take over"],
    );
    assert!(cluster.call(&GetServiceStatus {}).is_active);
}

#[test]
fn what_users_and_admins_set_survives_a_failover_and_a_restart_of_every_manager() {
    let files = Sandbox::default();
    let cluster = Cluster::builder()
        .managers(3)
        .nodes(3)
        .node_size(1024, 1)
        .set("yarn.admin.acl", "old")
        .set("yarn.resourcemanager.nodes.exclude-path", files.write("exclude", ""))
        .start();
    let user = User::owner(&cluster);
    let mut master = Master::register(&cluster, "default");
    let id = master.id;
    let grants = master.obtain(2, 1024);
    let pids: Vec<_> = grants.iter().map(|grant| master.launch_gated(&cluster, grant, "done")).collect();
    let [excluded, drained] = [0, 1].map(|index| grants[index].container.node.clone());
    let idle = user.nodes(&[]).into_iter().find(|node| node.containers == 0).unwrap().id;

    edit_setting(&cluster, "yarn.admin.acl", "new");
    edit_setting(&cluster, "yarn.cluster.max-application-priority", "200");
    cluster.call(&RefreshAdmins {});
    cluster.call(&RefreshMaximumPriority {});
    cluster.call(&UpdatePriority { id, priority: 150 });
    let expires = cluster.call(&UpdateLifetime { id, expires: wall_clock() + 3_600_000 });
    cluster.heddle(&["node", "label", &idle.to_string(), "gpu"]).succeeded();
    let hosts = [(idle.host.to_string(), [("os".to_owned().into(), "linux".to_owned())].into())].into();
    cluster.call(&MapAttributes {
        operation: AttributeOperation::Replace,
        hosts,
        fail_on_unknown_nodes: true,
    });
    let size = NodeSize { capacity: Resources::new(2048, 2), overcommit_ms: None };
    cluster.call(&ResizeNodes { nodes: [(idle.clone(), size)].into() });
    files.write("exclude", excluded.to_string());
    cluster.call(&RefreshNodes { manner: Decommission::Graceful, timeout_seconds: Some(3000) });
    cluster.heddle(&["node", "drain", &drained.to_string(), "--timeout", "2000"]).succeeded();

    let assert_all_kept = |since| {
        wait_until("the nodes to connect", || user.nodes(&[]).iter().all(|node| node.last_heard > since));
        let report = user.report(id);
        assert_eq!((report.priority, report.lifetime.unwrap().expires), (150, expires));
        let other = user.submit(Submission { priority: Some(999), ..user.draft("default") });
        assert_eq!(user.report(other).priority, 200);
        let is_admin = |name| User::named(&cluster, name).call(&RefreshProxyUsers {}).is_ok();
        assert_eq!([is_admin("old"), is_admin("new")], [false, true]);
        for (node, seconds) in [(&excluded, 3000), (&drained, 2000)] {
            assert_eq!(user.await_node(node, Decommissioning).decommissioning_timeout_seconds, Some(seconds));
        }
        let shown = cluster.json(&["node", "show", &idle.to_string()]);
        assert_eq!(
            (&shown["labels"][0], &shown["attributes"]["rm.yarn.io/os"]),
            (&"gpu".into(), &"linux".into())
        );
        assert_eq!(shown["capacity"]["memory_mb"], 2048);
        let history = cluster.heddle(&["app", "history", &id.to_string()]);
        assert_contains(history.succeeded(), &["PRIORITY_CHANGED", "LIFETIME_CHANGED"]);
        assert!(pids.iter().all(|pid| is_alive(*pid)));
    };
    cluster.kill_leader();
    assert_all_kept(wall_clock());
    for manager in &cluster.managers() {
        kill(manager.pid);
    }
    cluster.up();
    assert_all_kept(wall_clock());

    cluster.call(&KillApplication { id, reason: None });
    for node in &[excluded, drained] {
        user.await_node(node, Decommissioned);
    }
}
