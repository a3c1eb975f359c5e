//! What clients are told of nodes, labels, attributes and resource types.

use std::collections::{BTreeMap, BTreeSet};

use hadoop::rpc::Method;
use model::calls::*;
use model::link::{Health, Order};
use model::records::NodeState::{
    Decommissioned, Decommissioning, Lost, Rebooted, Running, Shutdown, Unhealthy,
};
use model::records::{
    AttributeKey, AttributeOperation, Attributes, NodeId, NodeLabel, RefusalKind, ResourceTypes, Resources,
    Unit,
};

use super::agent::Agent;
use super::{User, assert_refused, edit_setting, set_of, without_nodes};
use crate::harness::{Cluster, Sandbox, assert_contains, wait_until};

const EXPIRY: &str = "yarn.nm.liveness-monitor.expiry-interval-ms";
const EXCLUDE_PATH: &str = "yarn.resourcemanager.nodes.exclude-path";

fn add_labels(cluster: &Cluster, labels: &[(&str, bool)]) -> Vec<NodeLabel> {
    let labels: Vec<_> =
        labels.iter().map(|&(name, exclusive)| NodeLabel { name: name.into(), exclusive }).collect();
    cluster.call(&AddLabels { labels: labels.clone() });
    labels
}

fn label(cluster: &Cluster, node: &str, labels: &[&str]) {
    let nodes = [(node.parse().unwrap(), set_of(labels))].into();
    cluster.call(&ReplaceLabels { nodes, fail_on_unknown_nodes: false });
}

/// Loses the nodes under a short expiry, and restarts the manager with a long one.
fn with_lost_nodes(ids: &[&str], exclusions: &str) -> Cluster {
    let cluster = without_nodes().set(EXPIRY, 100).set(EXCLUDE_PATH, exclusions).start();
    let agents: Vec<_> = ids.iter().map(|id| Agent::join(&cluster, id)).collect();
    for agent in agents.iter() {
        User::owner(&cluster).await_node(&agent.id, Lost);
    }
    cluster.down();
    edit_setting(&cluster, EXPIRY, "600000");
    cluster
}

fn refresh(cluster: &Cluster, manner: Decommission, timeout_seconds: Option<i32>) {
    cluster.call(&RefreshNodes { manner, timeout_seconds });
}

#[test]
fn cs_23_cs_24_nodes_are_listed_by_state_with_their_labels_and_drains() {
    let files = Sandbox::default();
    let cluster = with_lost_nodes(&["host2:1235"], &files.write("exclude", ""));
    let user = User::owner(&cluster);
    add_labels(&cluster, &[("x", true), ("y", true)]);
    let mut host1 = Agent::join(&cluster, "host1:1234");
    let labels_of = |states| user.nodes(states).into_iter().map(|node| node.labels).collect::<Vec<_>>();
    label(&cluster, "host1:1234", &["x"]);
    assert_eq!(labels_of(&[Running]), [set_of(&["x"])]);

    host1.heartbeat(Health::Bad("sick".into()));
    assert_eq!(user.await_node(&host1.id, Unhealthy).health_report, "sick");
    label(&cluster, "host1:1234", &["y"]);
    assert_eq!((labels_of(&[Running]), labels_of(&[Unhealthy])), (vec![], vec![set_of(&["y"])]));
    label(&cluster, "host1:1234", &[]);
    let _host3 = Agent::join(&cluster, "host3:1236");
    assert_eq!(labels_of(&[]), vec![set_of(&[]); 3]);
    assert!(
        user.nodes(&[])
            .iter()
            .all(|node| node.decommissioning_timeout_seconds.is_none() && node.change.is_none())
    );

    host1.heartbeat(Health::Good);
    user.await_node(&host1.id, Running);
    files.write("exclude", "host1");
    refresh(&cluster, Decommission::Graceful, Some(600));
    let [draining] = &user.nodes(&[Decommissioning])[..] else { panic!("one node should drain") };
    assert_eq!((draining.decommissioning_timeout_seconds, draining.change), (Some(600), None));
    assert_eq!(cluster.call(&GetDrainingNodes {}), std::slice::from_ref(&host1.id));

    host1.heartbeat(Health::Good);
    assert_eq!(user.await_node(&host1.id, Decommissioned).decommissioning_timeout_seconds, None);
    assert!(matches!(host1.next_order(), Order::Shutdown { .. }));
}

#[test]
fn cs_25_host_lists_apply_from_the_start_and_a_bad_one_changes_nothing() {
    let files = Sandbox::default();
    let cluster = without_nodes()
        .set(EXCLUDE_PATH, files.write("exclude", "# retired\nhost1\n"))
        .set("yarn.resourcemanager.nodes.include-path", files.write("include", "host1 HOST2"))
        .start();
    let user = User::owner(&cluster);
    let is_welcome = |id| matches!(Agent::join(&cluster, id).first_order, Order::Welcome { .. });
    assert_eq!([is_welcome("host1:1"), is_welcome("host3:1")], [false, false]);
    let [absent] = &user.nodes(&[])[..] else { panic!("the excluded host should be listed alone") };
    assert_eq!(
        (&*absent.id.host, absent.state, &absent.capacity),
        ("host1", Decommissioned, &Resources::ZERO)
    );
    let minus_one = [0x10, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x01];
    let wire = GetNodes::encode_reply(&vec![absent.clone()]);
    assert!(wire.windows(minus_one.len()).any(|field| field == minus_one), "its port should be -1");

    files.write("exclude", "host2\n<hosts>");
    let normal = RefreshNodes { manner: Decommission::Normal, timeout_seconds: None };
    assert_refused(user.call(&normal), RefusalKind::General, &["exclude:2", "<hosts>"]);
    assert_eq!([is_welcome("host1:1"), is_welcome("host2:1")], [false, true]);
    files.write("exclude", "host2");
    cluster.call(&normal);
    user.await_node(&NodeId::new("host2", 1), Decommissioned);
    assert_eq!([is_welcome("host1:1"), is_welcome("host2:1")], [true, false]);
    assert_contains(cluster.heddle(&["node", "resume", "host2"]).failed(), &["heddle admin refresh nodes"]);
}

#[test]
fn cs_26_metrics_count_the_nodes_in_each_state() {
    let files = Sandbox::default();
    let cluster = with_lost_nodes(&["lost:1", "lost:2", "lost:3", "lost:4"], &files.write("exclude", ""));
    let join = |host, count| {
        (1..=count).map(|port| Agent::join(&cluster, &format!("{host}:{port}"))).collect::<Vec<_>>()
    };
    let [_draining, _gone, _active, mut sick, mut stopped] =
        [("draining", 1), ("gone", 2), ("active", 3), ("sick", 5), ("stopped", 7)]
            .map(|(host, count)| join(host, count));
    for agent in sick.iter_mut() {
        agent.heartbeat(Health::Bad("sick".into()));
    }
    for agent in stopped.iter_mut() {
        agent.say_goodbye();
    }
    files.write("exclude", "gone");
    refresh(&cluster, Decommission::Graceful, None);
    refresh(&cluster, Decommission::Forceful, None);
    files.write("exclude", "gone draining");
    refresh(&cluster, Decommission::Graceful, None);

    let mut counts = BTreeMap::from([
        (Decommissioning, 1),
        (Decommissioned, 2),
        (Running, 3),
        (Lost, 4),
        (Unhealthy, 5),
        (Shutdown, 7),
    ]);
    wait_until("each count", || cluster.call(&GetClusterMetrics {}) == counts);
    // No node is ever REBOOTED here, since heartbeats have no ids to fall out of step.
    counts.insert(Rebooted, 6);
    let fields = [(1, 9), (2, 2), (3, 3), (4, 4), (5, 5), (6, 6), (7, 1), (8, 7)]
        .map(|(tag, count)| [tag << 3, count]);
    assert_eq!(GetClusterMetrics::encode_reply(&counts)[2..], fields.concat());
}

#[test]
fn cs_27_unregistered_nodes_can_be_labelled() {
    let cluster = without_nodes().start();
    let labels = add_labels(&cluster, &[("x", false), ("y", true)]);
    label(&cluster, "host1:1234", &["x"]);
    label(&cluster, "host2:1234", &["y"]);
    assert_eq!(cluster.call(&GetLabels {}), labels);
    let expected =
        [(NodeId::new("host1", 1234), set_of(&["x"])), (NodeId::new("host2", 1234), set_of(&["y"]))];
    assert_eq!(cluster.call(&GetNodeToLabels {}), expected.into());
}

#[test]
fn cs_28_labels_give_their_nodes() {
    let cluster = without_nodes().start();
    let labels = add_labels(&cluster, &[("x", false), ("y", false), ("z", false)]);
    for (node, name) in [
        ("host1:1234", "x"),
        ("host1:5678", "z"),
        ("host2:1234", "y"),
        ("host3:1234", "y"),
        ("host3:5678", "z"),
    ] {
        label(&cluster, node, &[name]);
    }
    assert_eq!(cluster.call(&GetLabels {}), labels);
    let nodes = |labels| format!("{:?}", cluster.call(&GetLabelsToNodes { labels: set_of(labels) }));
    let [x, y, z] =
        [r#""x": {host1:1234}"#, r#""y": {host2:1234, host3:1234}"#, r#""z": {host1:5678, host3:5678}"#];
    assert_eq!((nodes(&[]), nodes(&["x", "z"])), (format!("{{{x}, {y}, {z}}}"), format!("{{{x}, {z}}}")));
}

fn attributes(pairs: &[(&str, &str)]) -> Attributes {
    pairs.iter().map(|(key, value)| (key.to_string().into(), value.to_string())).collect()
}

#[test]
fn cs_29_cs_30_cs_31_attributes_are_queried_three_ways() {
    let cluster = without_nodes().start();
    let user = User::owner(&cluster);
    let [gpu, os, docker, version] = [
        ("GPU", "nvidia"),
        ("OS", "windows64"),
        ("nm.yarn.io/DOCKER", "docker0"),
        ("nm.yarn.io/VERSION", "3_0_2"),
    ];
    let map = |host: &str, pairs: &[(&str, &str)], fail_on_unknown_nodes| {
        let hosts = [(host.to_owned(), attributes(pairs))].into();
        user.call(&MapAttributes { operation: AttributeOperation::Add, hosts, fail_on_unknown_nodes })
    };
    let join =
        |id, pairs: &[(&str, &str)]| Agent::join_as(&cluster, id, Resources::new(1024, 1), attributes(pairs));
    let keys = |pairs: &[(&str, &str)]| attributes(pairs).into_keys().collect::<BTreeSet<AttributeKey>>();
    assert_refused(map("host1", &[gpu], true), RefusalKind::General, &["does not exist", "host1"]);
    assert_refused(
        map("host1", &[gpu, docker], false),
        RefusalKind::General,
        &["Prefix should be rm.yarn.io"],
    );
    assert_refused(map("host1", &[("a b", "")], false), RefusalKind::General, &["a name of"]);
    assert_eq!(cluster.call(&GetAttributeKeys {}), keys(&[]));
    map("host1", &[gpu, os], false).unwrap();
    let _first = join("host2:1", &[docker]);
    assert_eq!(cluster.call(&GetAttributeKeys {}), keys(&[gpu, os, docker]));

    let agents = [join("host1:1", &[version]), join("host2:1", &[docker, version])];
    let hosts_by_key = |filter| {
        let found = cluster.call(&GetAttributesToHosts { keys: keys(filter) });
        found
            .iter()
            .map(|(key, hosts)| format!("{} {hosts:?}", key.name).replace('"', ""))
            .collect::<Vec<_>>()
    };
    let all = [
        "DOCKER {host2: docker0}",
        "VERSION {host1: 3_0_2, host2: 3_0_2}",
        "GPU {host1: nvidia}",
        "OS {host1: windows64}",
    ];
    assert_eq!(hosts_by_key(&[]), all);
    let one = [docker];
    let two = [docker, os];
    assert_eq!(hosts_by_key(&one), [all[0]]);
    assert_eq!(hosts_by_key(&two), [all[0], all[3]]);

    let of_hosts = |hosts| Vec::from_iter(cluster.call(&GetHostsToAttributes { hosts: set_of(hosts) }));
    let both = [
        ("host1".to_owned(), attributes(&[gpu, os, version])),
        ("host2".to_owned(), attributes(&[docker, version])),
    ];
    assert_eq!(
        (of_hosts(&[]), of_hosts(&["host1"]), of_hosts(&["invalid"])),
        (both.to_vec(), both[..1].to_vec(), vec![])
    );
    assert_eq!(user.await_node(&agents[0].id, Running).attributes, both[0].1);
}

#[test]
fn cs_32_memory_and_vcores_always_exist_and_profiles_may_not() {
    let cluster = without_nodes().start();
    assert_eq!(cluster.call(&GetResourceTypes {}), ResourceTypes::default());
    let wire = GetResourceTypes::encode_reply(&ResourceTypes::default());
    assert_eq!(wire, b"\n\x11\n\tmemory-mb\x12\x02Mi\x18\0\n\x0c\n\x06vcores\x12\0\x18\0");
    assert_refused(User::owner(&cluster).call(&GetProfiles {}), RefusalKind::General, &["not enabled"]);
}

#[test]
fn cs_33_a_nodes_amounts_are_converted_to_the_declared_units() {
    let cluster = without_nodes()
        .set("yarn.resource-types", "resource1,resource2")
        .set("yarn.resource-types.resource1.units", "G")
        .set("yarn.resource-types.resource2.units", "m")
        .start();
    let base = Resources::new(976_562, 1);
    let stated = base.clone().with("resource1", 1, Unit::Tera).with("resource2", 1, Unit::Mega).with(
        "other",
        1,
        Unit::One,
    );
    let agent = Agent::join_as(&cluster, "host1:1234", stated, Attributes::new());
    let converted = base.with("resource1", 1000, Unit::Giga).with("resource2", 1_000_000_000, Unit::Milli);
    assert_eq!(User::owner(&cluster).await_node(&agent.id, Running).capacity, converted);
}
