//! The cluster's figures, its nodes and their labels.

use model::calls::Allocate;
use model::records::{Ask, Resources};
use serde_json::json;

use super::{Web, assert_has};
use crate::harness::{Cluster, Master, kill};

#[test]
fn every_manager_is_active_while_there_is_a_leader() {
    let cluster = Cluster::builder().managers(3).start();
    let managers = cluster.managers();
    let webs: Vec<_> =
        managers.iter().map(|manager| Web::at(format!("{}/ws/v1/cluster", manager.web()))).collect();
    let id = webs[0].new_id().split('_').nth(1).unwrap().parse::<i64>().unwrap();
    for web in &webs {
        assert_has(
            &web.get("/info"),
            json!({ "clusterInfo": { "id": id, "state": "STARTED", "haState": "ACTIVE" } }),
        );
        assert_eq!(web.in_xml().fetch("/").xml("clusterInfo/id"), [id.to_string()]);
    }

    for manager in &managers[1..] {
        kill(manager.pid);
    }
    webs[0].wait_for("", "/clusterInfo/haState", "STANDBY");
    webs[0].fetch("/apps").refused(503, "no leader");
}

#[test]
fn metrics_count_applications_that_are_no_longer_remembered() {
    let cluster = Cluster::builder()
        .node_size(4096, 8)
        .set("yarn.resourcemanager.max-completed-applications", 1)
        .start();
    let web = Web::of(&cluster);
    let failed = [(); 2].map(|()| {
        let id = web.submit("exit 1", json!({}));
        web.wait_for(&format!("/apps/{id}"), "/app/state", "FAILED");
        id
    });
    web.wait_for("/apps", "/apps/app/0/id", &*failed[1]);
    let mut master = Master::register(&cluster, "default");
    master.obtain(2, 1536);
    let asks = vec![Ask::anywhere(2, Resources::new(2048, 1), 3)];
    master.allocate(Allocate { asks, ..Allocate::default() }).unwrap();

    assert_has(
        &web.get("/metrics")["clusterMetrics"],
        json!({
            "appsSubmitted": 3, "appsFailed": 2, "appsRunning": 1, "appsPending": 0, "appsCompleted": 0, "appsKilled": 0,
            "totalMB": 4096, "allocatedMB": 3072, "pendingMB": 6144, "containersAllocated": 2, "containersPending": 3,
            "totalVirtualCores": 8, "allocatedVirtualCores": 2, "totalNodes": 1, "activeNodes": 1, "lostNodes": 0,
        }),
    );
    assert_eq!(
        web.in_xml().fetch("/metrics").xml("clusterMetrics/totalClusterResourcesAcrossPartition/memory"),
        ["4096"]
    );
}

#[test]
fn nodes_are_listed_resized_and_labelled() {
    let cluster = Cluster::builder().managers(3).node_size(4096, 8).start();
    let web = Web::of(&cluster);
    let id = cluster.nodes().remove(0).id;
    let node = format!("/nodes/{id}");
    let xml = web.in_xml();
    assert_eq!(xml.fetch("/nodes?states=running,lost").xml("nodes/node/id"), [id.as_str()]);
    assert_eq!(web.get("/nodes?states=LOST"), json!({ "nodes": {} }));
    assert_has(
        &web.get(&node)["node"],
        json!({ "id": id, "state": "RUNNING", "availMemoryMB": 4096, "nodeLabels": null }),
    );

    let size = json!({ "memory": 2048, "vCores": 3 });
    let resized =
        web.send("POST", &format!("{node}/resource"), json!({ "resource": size, "overCommitTimeout": -1 }));
    assert_has(&resized.json(200)["resourceInfo"], size.clone());
    assert_has(&web.get(&node)["node"]["totalResource"], size);

    let fast = json!({ "name": "fast", "exclusivity": "true" });
    let shared = json!({ "name": "shared", "exclusivity": "false" });
    web.send("POST", "/add-node-labels", json!({ "nodeLabelInfo": [{ "name": "fast" }] })).expect(200);
    let body = "<nodeLabelsInfo><nodeLabelInfo><name>shared</name><exclusivity>false</exclusivity></nodeLabelInfo></nodeLabelsInfo>";
    web.send("POST", "/add-node-labels", body).expect(200);
    assert_eq!(web.get("/get-node-labels"), json!({ "nodeLabelInfo": [fast, shared] }));

    web.send(
        "POST",
        "/replace-node-to-labels",
        json!({ "nodeToLabels": [{ "nodeId": id, "labels": ["fast"] }] }),
    )
    .expect(200);
    assert_eq!(web.get(&node)["node"]["nodeLabels"], json!(["fast"]));
    let by_node = json!([{ "key": id, "value": { "nodeLabelInfo": [fast] } }]);
    assert_eq!(web.get("/get-node-to-labels")["nodeToLabels"]["entry"], by_node);
    let by_label = json!([{ "key": fast, "value": { "nodes": [id] } }]);
    assert_eq!(web.get("/label-mappings?labels=fast,shared")["labelsToNodes"]["entry"], by_label);

    web.send("POST", &format!("{node}/replace-labels?labels=none"), "").refused(400, "none");
    web.send("POST", &format!("{node}/replace-labels?labels=shared"), "").expect(200);
    assert_eq!(xml.fetch(&format!("{node}/get-labels")).xml("nodeLabelsInfo/nodeLabelInfo/name"), ["shared"]);
    web.send("POST", &format!("{node}/replace-labels"), "").expect(200);
    web.send("POST", "/remove-node-labels?labels=fast&labels=shared", "").expect(200);
    assert_eq!(
        (web.get(&format!("{node}/get-labels")), web.get("/get-rm-node-labels")),
        (json!({}), json!({}))
    );
}
