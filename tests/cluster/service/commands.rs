//! Hadoop's own command classes: what they print, and what they do.

use model::calls::{GetAttributeKeys, GetLabels};
use model::records::NodeState::{Decommissioned, Decommissioning, Running};
use model::records::{ApplicationState, ExitStatus, Resources, Submission};

use super::yarn::Yarn;
use super::{User, edit_setting, set_of, with_queues};
use crate::harness::{Cluster, Java, Master, Sandbox, wait_for, wait_until};

#[test]
fn hadoops_command_classes_work_unchanged() {
    let java = Java::take_turn();
    let files = Sandbox::default();
    let cluster = with_queues(java.cluster().steady_managers(), &["default", "other"])
        .node_size(8192, 8)
        .set("hadoop.user.group.static.mapping.overrides", "ann=ops,dev")
        .set("yarn.nodemanager.node-attributes.provider", "config")
        .set("yarn.nodemanager.node-attributes.provider.configured-node-attributes", "java,STRING,17")
        .set("yarn.resourcemanager.nodes.exclude-path", files.write("exclude", "retired"))
        .start();
    let yarn = &mut Yarn::start(&java, &cluster);
    application_cli(yarn, &cluster);
    queue_cli(yarn, &cluster);
    labels_and_attributes(yarn, &cluster);
    high_availability(yarn, &cluster);
    node_cli_and_decommissioning(yarn, &cluster, &files);
}

fn application_cli(yarn: &mut Yarn, cluster: &Cluster) {
    let user = User::owner(cluster);
    let draft = Submission {
        name: "nightly".into(),
        kind: "Batch".into(),
        tags: set_of(&["etl"]),
        ..user.draft("default")
    };
    let id = user.submit(draft);
    let attempt = id.attempt(1);
    let master = id.attempt(1).container(1);
    let row = format!("{id} nightly Batch {} root.default ACCEPTED UNDEFINED", user.name);
    yarn.prints("application -list -appTypes batch -appStates accepted -appTags ETL", &[":1 ", &row]);
    yarn.prints("application -list -appStates FINISHED", &[":0 "]);
    let status = ["Application-Name : nightly", "State : ACCEPTED", "MB-seconds", "ExpiryTime : UNLIMITED"];
    yarn.prints(&format!("application -status {id}"), &status);
    yarn.fails("application -status application_1_0001", &["doesn't exist in RM"]);

    yarn.prints(&format!("application -appId {id} -updatePriority 7"), &["Successfully updated"]);
    yarn.prints(&format!("application -appId {id} -updateLifetime 3600"), &["Successfully updated LIFETIME"]);
    yarn.prints(&format!("application -appId {id} -changeQueue other"), &["Successfully completed move"]);
    let report = user.report(id);
    assert_eq!((report.priority, &*report.queue), (7, "root.other"));
    assert!((3000..=3600).contains(&report.lifetime.unwrap().remaining_seconds));

    yarn.prints(&format!("applicationattempt -list {id}"), &["attempts :1", &attempt.to_string()]);
    yarn.prints(&format!("applicationattempt -status {attempt}"), &[&format!("AMContainer : {master}")]);
    yarn.prints(&format!("container -list {attempt}"), &["containers :1", &master.to_string()]);
    yarn.prints(&format!("container -status {master}"), &["State : RUNNING", "Execution-Type : GUARANTEED"]);
    yarn.prints(&format!("applicationattempt -fail {attempt}"), &["Failing attempt"]);
    assert_eq!(user.report(id).attempt, id.attempt(2));
    yarn.prints(&format!("application -kill {id}"), &["Killing application"]);
    assert_eq!(user.report(id).state, ApplicationState::Killed);
    yarn.prints(&format!("application -kill {id}"), &["has already finished"]);

    let mut other = Master::register(cluster, "default");
    let grant = other.obtain(1, 128).remove(0);
    other.launch_gated(cluster, &grant, "never");
    yarn.prints(
        &format!("container -signal {} FORCEFUL_SHUTDOWN", grant.container.id),
        &["Signalling container"],
    );
    assert_eq!(other.completion_of(grant.container.id).exit, ExitStatus(137));
    yarn.prints(&format!("application -kill {}", other.id), &[]);
}

fn queue_cli(yarn: &mut Yarn, cluster: &Cluster) {
    yarn.prints("queue -status other", &["Queue Path : root.other", "State : RUNNING", "Weight : 1.00"]);
    yarn.prints("queue -list all", &["root.default", "root.other"]);
    yarn.fails("queue -status absent", &["absent"]);
    edit_setting(cluster, "yarn.scheduler.capacity.root.other.state", "STOPPED");
    yarn.prints("rmadmin -refreshQueues", &[]);
    yarn.prints("queue -status other", &["State : STOPPED"]);

    for refresh in [
        "AdminAcls",
        "UserToGroupsMappings",
        "SuperUserGroupsConfiguration",
        "ClusterMaxPriority",
        "NodesResources",
    ] {
        yarn.prints(&format!("rmadmin -refresh{refresh}"), &[]);
    }
    yarn.fails("rmadmin -refreshServiceAcl", &["not enabled"]);
    yarn.prints("rmadmin -getGroups ann", &["ann : ops dev"]);
}

fn labels_and_attributes(yarn: &mut Yarn, cluster: &Cluster) {
    let user = User::owner(cluster);
    let report = || user.nodes(&[Running]).remove(0);
    let node = report().id;
    let host = report().id.host;
    yarn.prints("rmadmin -addToClusterNodeLabels gpu,spare(exclusive=false)", &[]);
    yarn.prints("cluster --list-node-labels", &["<gpu:exclusivity=true>", "<spare:exclusivity=false>"]);
    yarn.prints(&format!("rmadmin -replaceLabelsOnNode {node}=gpu"), &[]);
    assert_eq!(report().labels, set_of(&["gpu"]));
    yarn.fails("rmadmin -replaceLabelsOnNode absent:1=gpu -failOnUnknownNodes", &["absent"]);

    yarn.prints(&format!("nodeattributes -add {host}:os=linux,disk=ssd -failOnUnknownNodes"), &[]);
    yarn.prints(&format!("nodeattributes -remove {host}:disk"), &[]);
    yarn.prints("nodeattributes -list", &["rm.yarn.io/os STRING", "nm.yarn.io/java STRING"]);
    yarn.prints("nodeattributes -attributestonodes -attributes os", &[&format!("{host} linux")]);
    yarn.prints(
        &format!("nodeattributes -nodestoattributes -nodes {host}"),
        &["rm.yarn.io/os STRING linux", "nm.yarn.io/java STRING 17"],
    );
    assert!(!yarn.prints("cluster --list-node-attributes", &["os"]).contains("disk"));
    yarn.prints(&format!("node -status {node}"), &["Node-Labels : gpu", "rm.yarn.io/os(STRING)=linux"]);

    yarn.prints(&format!("nodeattributes -replace {host}:zone=a"), &[]);
    let keys: Vec<_> = cluster.call(&GetAttributeKeys {}).into_iter().map(|key| key.name).collect();
    assert_eq!(keys, ["java", "zone"]);
    yarn.prints(&format!("rmadmin -replaceLabelsOnNode {node}="), &[]);
    yarn.prints("rmadmin -removeFromClusterNodeLabels gpu,spare", &[]);
    assert_eq!((cluster.call(&GetLabels {}), report().labels), (vec![], set_of(&[])));
}

fn high_availability(yarn: &mut Yarn, cluster: &Cluster) {
    let first = cluster.leader().id;
    let states = yarn.prints("rmadmin -getAllServiceState", &[]);
    assert_eq!([states.matches("active").count(), states.matches("standby").count()], [1, 2], "{states}");
    yarn.prints(&format!("rmadmin -getServiceState {first}"), &["active"]);
    yarn.prints(&format!("rmadmin -transitionToStandby {first}"), &[]);
    yarn.prints(&format!("rmadmin -getServiceState {first}"), &["standby"]);
    yarn.prints(&format!("rmadmin -checkHealth {first}"), &[]);
    assert_ne!(cluster.leader().id, first);
    yarn.prints(&format!("rmadmin -transitionToActive --forceactive {first}"), &[]);
    assert_eq!(cluster.leader().id, first);
}

fn node_cli_and_decommissioning(yarn: &mut Yarn, cluster: &Cluster, files: &Sandbox) {
    let user = User::owner(cluster);
    let node = wait_for("the node", || user.nodes(&[Running]).pop()).id;
    yarn.prints("node -list", &["Total Nodes:1", &format!("{node} RUNNING")]);
    yarn.prints(
        "node -list -all -showDetails",
        &["Total Nodes:2", "retired:-1 DECOMMISSIONED", "memory:8192, vCores:8"],
    );
    yarn.prints(&format!("rmadmin -updateNodeResource {node} 4096 4"), &[]);
    yarn.prints(&format!("node -status {node}"), &["Memory-Capacity : 4096MB", "CPU-Capacity : 4 vcores"]);
    assert_eq!(user.await_node(&node, Running).capacity, Resources::new(4096, 4));

    let id = user.submit(user.draft("default"));
    wait_until("its master to start", || user.report(id).launched > 0);
    files.write("exclude", &*node.host);
    yarn.prints("rmadmin -refreshNodes -g 600 -server", &[]);
    assert_eq!(user.await_node(&node, Decommissioning).decommissioning_timeout_seconds, Some(600));
    yarn.prints("node -list -states decommissioning", &[&format!("{node} DECOMMISSIONING")]);
    yarn.prints("rmadmin -refreshNodes -g 1 -client", &["Graceful decommissioning completed"]);
    user.await_node(&node, Decommissioned);
}

#[test]
fn hadoops_java_client_uses_renews_and_cancels_tokens_on_a_secure_cluster() {
    let java = Java::take_turn();
    let cluster = java.cluster().secure().start();
    let mut yarn = Yarn::start(&java, &cluster);
    yarn.prints("node -list", &["Total Nodes:1"]);
    yarn.fails(
        "delegate",
        &["renewer yarn for 604800000", "renewed for days: 1", "InvalidToken", "has been revoked"],
    );
    cluster.heddle(&["token", "revoke", "--force", "0"]).succeeded();
    yarn.fails("node -list", &["InvalidToken", "has been revoked"]);
}
