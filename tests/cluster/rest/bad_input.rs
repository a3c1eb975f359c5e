//! Requests that are refused, and leave nothing behind.

use serde_json::json;

use super::{JSON, Web, assert_has};
use crate::harness::{Cluster, Master};

#[test]
fn bad_urls_get_a_remote_exception_that_names_the_fault() {
    let cluster = Cluster::builder().start();
    let web = Web::of(&cluster);
    let app = format!("/apps/{}", Master::register(&cluster, "default").id);
    for (path, status, phrase) in [
        ("/nothing", 404, "no route"),
        ("/apps/job_1", 400, "application id"),
        ("/apps/%00%ff", 400, "application id"),
        ("/apps/application_1_1/state", 404, "application_1_0001"),
        ("/apps?states=SLEEPY", 400, "RUNNING"),
        ("/apps?finalStatus=fine", 400, "SUCCEEDED"),
        ("/apps?limit=0", 400, "greater than 0"),
        ("/apps?limit=99999999999999999999", 400, "limit"),
        ("/apps?startedTimeBegin=-1", 400, "startedTimeBegin"),
        ("/apps?finishedTimeBegin=2&finishedTimeEnd=1", 400, "after its end"),
        ("/apps?deSelects=name", 400, "timeouts"),
        ("/apps?user.name=a%0Ab", 400, "user.name"),
        ("/appstatistics?applicationTypes=a,b", 400, "at most one"),
        ("/nodes?states=up", 400, "RUNNING"),
        ("/nodes/host", 400, "node id"),
        ("/nodes/host:1", 404, "host:1"),
        (&format!("{app}/timeouts/idle"), 400, "LIFETIME"),
        (&format!("{app}/appattempts/2"), 404, "_000002"),
        (&format!("{app}/appattempts/first"), 400, "attempt id"),
        (&format!("{app}/appattempts/appattempt_1_1_1"), 404, "does not belong"),
        (&format!("{app}/appattempts/1/containers/container_1_1_1_1"), 404, "does not belong"),
    ] {
        web.fetch(path).refused(status, phrase);
    }
    let wrong_method = web.send("DELETE", "/apps", "");
    wrong_method.refused(405, "DELETE");
    assert_eq!(wrong_method.header("Allow"), "GET, POST");
}

#[test]
fn bad_bodies_change_nothing() {
    let cluster = Cluster::builder().node_size(4096, 8).start();
    let web = Web::of(&cluster);
    let app = format!("/apps/{}", Master::register(&cluster, "default").id);
    let resource = format!("/nodes/{}/resource", cluster.nodes()[0].id);
    let id = web.new_id();
    let with = |name: &str, value| {
        let mut body = json!({ "application-id": id, "resource": { "memory": 256, "vCores": 1 } });
        body[name] = value;
        body.to_string()
    };
    let spec = |value| with("am-container-spec", value);
    for (body, phrase) in [
        (String::new(), "JSON"),
        ("{\"application-id\":".to_owned(), "JSON"),
        ("<a><b></a>".to_owned(), "XML"),
        ("<!DOCTYPE a [<!ENTITY b 'c'>]><a>&b;</a>".to_owned(), "XML"),
        ("{}".to_owned(), "application-id"),
        (with("priority", json!("high")), "priority"),
        (with("resource", json!({ "memory": 1.5 })), "resource.memory"),
        (with("resource", json!({ "memory": 1 << 20, "vCores": 1 })), "1048576"),
        (with("resource", json!({ "memory": -1, "vCores": 1 })), "-1"),
        (with("application-name", json!("n".repeat(10_000))), "limit"),
        (with("application-tags", json!({ "tag": "tãg" })), "Invalid tag"),
        (spec(json!({ "service-data": { "shuffle": "?" } })), "base64"),
        (spec(json!({ "credentials": { "tokens": { "t": "BQ" } } })), "cut short"),
        (spec(json!({ "local-resources": { "a": { "resource": "a.jar" } } })), "local-resources.a.resource"),
    ] {
        web.send("POST", "/apps", body).refused(400, phrase);
    }
    web.request("POST", "/apps", "text/plain", &with("queue", json!("default"))).refused(415, JSON);
    web.send("POST", "/apps", spec(json!({ "commands": { "command": "x".repeat(1 << 20) } })))
        .refused(413, "1048576");
    web.fetch(&format!("/apps/{id}")).refused(404, &id);

    for (part, body, phrase) in [
        ("state", json!({ "state": "FINISHED" }), "KILLED"),
        ("state", json!({}), "state"),
        ("queue", json!({ "queue": "nowhere" }), "nowhere"),
        ("priority", json!({ "priority": 1_u64 << 40 }), "priority"),
        ("timeout", json!({ "timeout": { "type": "LIFETIME", "expiryTime": "soon" } }), "ISO8601"),
        (
            "timeout",
            json!({ "timeout": { "type": "LIFETIME", "expiryTime": "2001-01-01T00:00:00.000+0000" } }),
            "less than current time",
        ),
    ] {
        web.send("PUT", &format!("{app}/{part}"), body).refused(400, phrase);
    }
    web.send("POST", &resource, json!({ "resource": { "memory": 1024 } })).refused(400, "vCores");
    web.send("POST", &resource, json!({ "resource": { "memory": -1, "vCores": 1 } })).refused(400, "-1");
    let unchanged = json!({ "state": "RUNNING", "priority": 0, "timeouts": { "timeout": [{ "expiryTime": "UNLIMITED" }] } });
    assert_has(&web.get(&app)["app"], unchanged);
    assert_eq!(web.get("/metrics")["clusterMetrics"]["totalMB"], 4096);
}

#[test]
fn a_page_of_another_site_reaches_no_web_port() {
    let cluster = Cluster::builder().start();
    let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
    let agent = config.build().new_agent();
    let node = cluster.call(&model::calls::GetNodes { states: Default::default() }).remove(0).web;
    let manager = cluster.leader();
    let manager = manager.web();
    for url in [
        format!("{manager}/ws/v1/cluster/apps"),
        format!("{manager}/api/v1/status"),
        format!("http://{node}/ws/v1/node/info"),
    ] {
        for (header, value, status) in [
            ("Host", "localhost:1", 200),
            ("Host", "site.example", 403),
            ("Origin", "http://site.example", 403),
        ] {
            assert_eq!(
                agent.get(&url).header(header, value).call().unwrap().status(),
                status,
                "{url} {header}"
            );
        }
    }
}
