//! `/ws/v1/node`, and the pages of logs that reports link to.

use serde_json::json;

use super::{Web, assert_has};
use crate::harness::{Cluster, Master, assert_contains, wait_until};

#[test]
fn a_node_reports_its_containers_and_serves_their_logs() {
    let cluster = Cluster::builder().node_size(4096, 8).start();
    let mut master = Master::register(&cluster, "default");
    let grant = master.obtain(1, 512).remove(0);
    let app = master.id.to_string();
    let id = grant.container.id.to_string();
    let node_id = grant.container.node.to_string();
    let script = format!(
        "echo secret > '{secret}'; ln -s '{secret}' <LOG_DIR>/link; seq 100000 > <LOG_DIR>/stdout; \
         printf '<b>' > '<LOG_DIR>/a b'; echo > '{}'; {}; exit 3",
        cluster.path("written"),
        cluster.gate("end"),
        secret = cluster.path("secret"),
    );
    master.launch(&grant, &script);
    wait_until("the logs", || !cluster.read("written").is_empty());
    let web = Web::at(format!("http://{}/ws/v1/node", grant.node_web));
    let container = format!("/containers/{id}");

    let info = json!({ "id": node_id, "nodeHealthy": true, "totalPmemAllocatedContainersMB": 4096 });
    assert_has(&web.get("")["nodeInfo"], info);
    assert_eq!(web.in_xml().fetch("/info").xml("nodeInfo/totalVCoresAllocatedContainers"), ["8"]);
    let running = json!({ "id": app, "state": "RUNNING", "user": cluster.user(), "containerids": [id] });
    assert_eq!(
        web.get(&format!("/apps?state=running&user={}", cluster.user())),
        json!({ "apps": { "app": [running] } })
    );
    assert_eq!(web.get(&format!("/apps/{app}")), json!({ "app": running }));
    assert_eq!(
        [web.get("/apps?state=NEW"), web.get("/apps?user=nobody")],
        [(); 2].map(|()| json!({ "apps": {} }))
    );
    let shown = &web.wait_for(&container, "/container/state", "RUNNING")["container"];
    assert_has(
        shown,
        json!({ "exitCode": -1000, "totalMemoryNeededMB": 512, "executionType": "GUARANTEED", "nodeId": node_id }),
    );
    assert_eq!(web.get("/containers")["containers"]["container"], json!([shown]));
    assert_eq!(
        web.in_xml().fetch(&container).xml("container/containerLogFiles"),
        ["stdout", "a b", "stderr"]
    );

    let all: String = (1..=100_000).map(|line| format!("{line}\n")).collect();
    let files = json!([{ "fileName": "stdout", "fileSize": all.len().to_string() }, { "fileName": "a b", "fileSize": "3" }, { "fileName": "stderr" }]);
    assert_has(
        &web.get(&format!("{container}/logs"))["containerLogsInfo"],
        json!({ "containerLogInfo": files }),
    );
    for (path, expected) in [
        (format!("{container}/logs/stdout"), all.as_str()),
        (format!("{container}/logs/stdout?size=4&format=OCTET-STREAM"), "1\n2\n"),
        (format!("/containerlogs/{id}/stdout?size=-7"), "100000\n"),
        (format!("/containerlogs/{id}/a%20b?size={}", i64::MIN), "<b>"),
    ] {
        assert_contains(
            web.fetch(&path).expect(200),
            &[&format!("LogContents:\n{expected}\nEnd of LogType:")],
        );
    }

    let page = Web::at(shown["containerLogsLink"].as_str().unwrap().to_owned());
    assert_contains(page.fetch("").expect(200), &["99999\n100000\n", "/a%20b <==\n<b>"]);
    let tail = page.fetch("/stdout?start=-7");
    assert_eq!((tail.expect(200), tail.header("X-Content-Type-Options")), ("100000\n", "nosniff"));
    assert_contains(tail.header("Content-Type"), &["text/plain"]);

    for (path, status, phrase) in [
        ("/apps?state=busy", 400, "RUNNING"),
        ("/apps/application_1_1", 404, "not found"),
        ("/containers/1", 400, "container id"),
        ("/containers/container_1_1_1_1", 404, "not found"),
        ("/containers/container_1_1_1_1/logs", 404, "no logs"),
        (&format!("{container}/logs/link"), 404, "no log file"),
        (&format!("{container}/logs/..%2Fcontainers.jsonl"), 404, "no log file"),
        (&format!("{container}/logs/stdout?size=big"), 400, "size"),
        (&format!("{container}/logs/stdout?format=html"), 400, "octet-stream"),
    ] {
        web.fetch(path).refused(status, phrase);
    }

    cluster.write("end", "");
    assert_eq!(web.wait_for(&container, "/container/state", "DONE")["container"]["exitCode"], 3);
    assert_eq!(web.get("/containers"), json!({ "containers": {} }));
    cluster.heddle(&["app", "kill", &app]).succeeded();
    web.wait_for(&format!("/apps/{app}"), "/app/state", "FINISHED");
    assert_eq!(page.fetch("/a%20b").expect(200), "<b>");
}

#[test]
fn with_acls_on_a_node_serves_logs_only_to_those_who_may_view_the_application() {
    let cluster = Cluster::builder()
        .set("yarn.acl.enable", true)
        .set("yarn.admin.acl", "boss")
        .queues(&[("root.acl_administer_queue", "boss")])
        .start();
    assert_eq!(cluster.heddle(&["run", "--", "echo", "private"]).succeeded(), "private\n");
    let report = cluster.call(&model::calls::GetApplications::default()).remove(0);
    let app = report.id;
    let container = report.attempt.container(2);
    let web = Web::at(cluster.nodes()[0].web().to_owned());
    for path in [
        format!("/ws/v1/node/containers/{container}/logs"),
        format!("/ws/v1/node/containerlogs/{container}/stdout"),
        format!("/node/containerlogs/{container}/anyone"),
        format!("/node/containerlogs/{container}/anyone/stdout"),
    ] {
        assert_eq!(
            ["boss", "stranger"].map(|user| web.as_user(user).fetch(&path).status),
            [200, 403],
            "{path}"
        );
    }
    assert_eq!(web.as_user("stranger").fetch(&format!("/api/v1/apps/{app}/logs")).status, 403);
}
