//! The tree of queues, and changes to it through `scheduler-conf`.

use model::calls::{GetApplicationReport, GetQueueInfo};
use model::records::QueueCounts;
use serde_json::{Value, json};

use super::{Web, assert_has, two_queues};
use crate::harness::{Cluster, Master, assert_contains};

fn capacities(web: &Web) -> Vec<(String, f64)> {
    let tree = web.get("/scheduler");
    let read = |queue: &Value| {
        (queue["queueName"].as_str().unwrap().to_owned(), queue["capacity"].as_f64().unwrap())
    };
    tree["scheduler"]["schedulerInfo"]["queues"]["queue"].as_array().unwrap().iter().map(read).collect()
}

#[test]
fn the_scheduler_shows_shares_use_and_users() {
    let cluster = two_queues().start();
    let web = Web::of(&cluster);
    Master::register(&cluster, "etl").obtain(1, 1536);
    let user = json!({
        "username": cluster.user(), "resourcesUsed": { "memory": 1536, "vCores": 1 },
        "numActiveApplications": 1, "numPendingApplications": 0,
    });
    let etl = json!({
        "type": "capacitySchedulerLeafQueueInfo", "queuePath": "root.etl", "state": "RUNNING", "queues": null,
        "capacity": 75.0, "usedCapacity": 50.0, "absoluteUsedCapacity": 37.5, "numApplications": 1, "numContainers": 1,
        "capacities": { "queueCapacitiesByPartition": [{ "partitionName": "", "absoluteUsedCapacity": 37.5 }] },
        "users": { "user": [user] },
    });
    let queues = json!({ "queue": [{ "queueName": "default", "usedCapacity": 0.0 }, etl] });
    let root =
        json!({ "type": "capacityScheduler", "queueName": "root", "usedCapacity": 37.5, "queues": queues });
    assert_has(&web.get("/scheduler")["scheduler"]["schedulerInfo"], root);

    let xml = web.in_xml().fetch("/scheduler");
    assert_eq!(xml.xml("scheduler/schedulerInfo/queues/queue/capacity"), ["25.0", "75.0"]);
    assert_contains(
        &xml.text,
        &[r#"xsi:type="capacityScheduler""#, r#"xsi:type="capacitySchedulerLeafQueueInfo""#],
    );
}

#[test]
fn an_edit_applies_whole_or_not_at_all_and_outlives_its_leader() {
    let cluster = two_queues().managers(3).start();
    let web = Web::of(&cluster);
    let version = || web.get("/scheduler-conf/version")["versionID"].as_u64().unwrap();
    let queue = |path: &str, key: &str, value: &str| json!({ "queue-name": path, "params": { "entry": [{ "key": key, "value": value }] } });
    let first = version();
    let added = queue("root.adhoc", "capacity", "30");
    let whole = json!({ "add-queue": [added], "update-queue": queue("root.etl", "capacity", "45") });

    for (edit, phrase) in [
        (json!({ "add-queue": added }), "130"),
        (json!({ "add-queue": queue("root.etl", "capacity", "75") }), "already exists"),
        (json!({ "update-queue": queue("root.elt", "capacity", "75") }), "not found"),
        (json!({ "update-queue": queue("root.etl", "capacity", "NaN") }), "root.etl.capacity"),
        (
            json!({ "remove-queue": "root.etl", "update-queue": queue("root.default", "capacity", "100") }),
            "STOPPED",
        ),
        (json!({ "global-updates": { "yarn.acl.enable": "false" } }), "yarn-site.xml"),
        (json!({ "add-queues": added }), "add-queue,"),
    ] {
        web.send("POST", "/scheduler-conf/validate", &edit).refused(400, phrase);
        web.send("PUT", "/scheduler-conf", &edit).refused(400, phrase);
    }
    assert_contains(web.send("POST", "/scheduler-conf/validate", &whole).expect(200), &["default,etl,adhoc"]);
    assert_eq!((version(), capacities(&web).len()), (first, 2));

    assert_eq!(web.send("PUT", "/scheduler-conf", whole).json(200)["versionID"], first + 1);
    cluster.kill_leader();
    cluster.leader();
    assert_eq!(capacities(&web), [("default".into(), 25.0), ("etl".into(), 45.0), ("adhoc".into(), 30.0)]);

    web.send("PUT", "/scheduler-conf", json!({ "update-queue": queue("root.etl", "state", "STOPPED") }))
        .expect(200);
    let removal = "<sched-conf><remove-queue>root.etl</remove-queue><global-updates><entry>\
        <key>yarn.scheduler.capacity.root.adhoc.capacity</key><value>75</value></entry></global-updates></sched-conf>";
    web.send("PUT", "/scheduler-conf", removal).expect(200);
    assert_eq!(capacities(&web), [("default".into(), 25.0), ("adhoc".into(), 75.0)]);
    let keys = web.in_xml().fetch("/scheduler-conf").xml("configuration/property/name");
    let has = |part| keys.iter().any(|key| key.contains(part));
    assert!(has("root.adhoc.capacity") && !has("etl"), "{keys:?}");
}

#[test]
fn reports_have_the_room_that_is_kept_for_a_large_ask() {
    let cluster = Cluster::builder().node_size(4096, 32).start();
    cluster.heddle(&["run", "--", "true"]).succeeded();
    let gate = cluster.gate("go");
    let run = |memory| cluster.submit(&["--memory", memory, "--", "sh", "-c", &gate]);
    let web = Web::at(cluster.leader().web().to_owned());
    web.wait_for(&format!("/ws/v1/cluster/apps/{}", run("2g")), "/app/runningContainers", 2);
    let large = run("3g");
    web.wait_for(&format!("/ws/v1/cluster/apps/{large}"), "/app/reservedMB", 3072);

    let usage = cluster.call(&GetApplicationReport { id: large.parse().unwrap() }).usage;
    assert_eq!((usage.reserved_containers, usage.reserved.memory_mb), (1, 3072));
    assert_eq!(usage.needed, usage.used.plus(&usage.reserved));
    web.wait_for("/ws/v1/cluster/metrics", "/clusterMetrics/containersReserved", 1);
    web.wait_for("/ws/v1/cluster/scheduler", "/scheduler/schedulerInfo/reservedContainers", 1);
    let queue = "root".to_owned();
    let root = GetQueueInfo { queue, with_applications: false, with_children: true, recursive: false };
    let expected = QueueCounts {
        active_users: 1,
        pending_containers: 1,
        reserved_containers: 1,
        finished_applications: 1,
        ..QueueCounts::default()
    };
    let root = cluster.call(&root).unwrap();
    assert_eq!([&root.counts, &root.children[0].counts], [&Some(expected); 2]);
}
