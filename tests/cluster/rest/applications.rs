//! Submitting, listing and changing applications.

use std::fs;
use std::os::unix::fs::MetadataExt;

use model::date;
use model::records::wall_clock;
use serde_json::json;

use super::{Web, assert_has, two_queues};
use crate::harness::{Cluster, Master, assert_contains, wait_until};

fn listed(web: &Web, query: &str) -> Vec<String> {
    let apps = web.get(&format!("/apps?{query}"));
    let all = apps["apps"]["app"].as_array().into_iter().flatten();
    all.map(|app| app["id"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_follower_submits_reports_changes_and_kills() {
    let cluster = two_queues().managers(3).start();
    let web = Web::of(&cluster);
    let command = format!("echo $$ > '{}'; {}", cluster.path("pid"), cluster.gate("never"));
    let id = web.submit(
        &command,
        json!({ "application-name": "job", "priority": 3, "application-tags": { "tag": ["B", "a"] } }),
    );
    let app = format!("/apps/{id}");
    wait_until("the master's process", || cluster.read("pid").ends_with('\n'));

    let node = &web.get("/nodes")["nodes"]["node"][0];
    let shown = &web.get(&app)["app"];
    assert_has(
        shown,
        json!({
            "id": id, "name": "job", "user": cluster.user(), "state": "ACCEPTED", "finalStatus": "UNDEFINED", "priority": 3,
            "applicationType": "YARN", "applicationTags": "a,b", "allocatedMB": 256, "runningContainers": 1,
            "masterNodeId": node["id"], "amHostHttpAddress": node["nodeHTTPAddress"], "numNonAMContainerPreempted": 0,
            "appNodeLabelExpression": "", "trackingUI": "UNASSIGNED",
        }),
    );
    let attempt = &web.get(&format!("{app}/appattempts"))["appAttempts"]["appAttempt"][0];
    assert_has(attempt, json!({ "id": 1, "nodeId": node["id"], "logsLink": shown["amContainerLogs"] }));
    let attempt_path = format!("{app}/appattempts/{}", attempt["appAttemptId"].as_str().unwrap());
    assert_has(&web.get(&attempt_path), json!({ "amContainerId": attempt["containerId"], "rpcPort": "-1" }));
    let container =
        json!({ "containerId": attempt["containerId"], "allocatedMB": "256", "containerState": "RUNNING" });
    assert_has(&web.get(&format!("{attempt_path}/containers")), json!({ "container": [container] }));
    let container_id = attempt["containerId"].as_str().unwrap();
    assert_has(&web.get(&format!("{app}/appattempts/1/containers/{container_id}")), container);

    let queue = format!("{app}/queue");
    let priority = format!("{app}/priority");
    assert_eq!(web.send("PUT", &queue, json!({ "queue": "etl" })).json(200), json!({ "queue": "root.etl" }));
    assert_eq!(web.send("PUT", &priority, json!({ "priority": 1000 })).json(200), json!({ "priority": 100 }));
    assert_eq!(
        (&web.get(&queue)["queue"], &web.get(&priority)["priority"]),
        (&json!("root.etl"), &json!(100))
    );

    let unlimited = json!({ "type": "LIFETIME", "expiryTime": "UNLIMITED", "remainingTimeInSeconds": -1 });
    assert_eq!(web.get(&format!("{app}/timeouts")), json!({ "timeouts": { "timeout": [unlimited] } }));
    let deadline =
        json!({ "timeout": { "type": "LIFETIME", "expiryTime": date::format(wall_clock() + 3_600_000) } });
    assert_has(&web.send("PUT", &format!("{app}/timeout"), &deadline).json(200), deadline.clone());
    assert_has(&web.get(&format!("{app}/timeouts/lifetime")), deadline);

    let state = format!("{app}/state");
    assert_eq!(
        web.send("PUT", &state, json!({ "state": "accepted" })).json(200),
        json!({ "state": "ACCEPTED" })
    );
    let kill = web.send("PUT", &state, json!({ "state": "killed", "diagnostics": "no longer needed" }));
    assert!(matches!(kill.status, 200 | 202), "{}", kill.text);
    let ended = &web.wait_for(&app, "/app/state", "KILLED")["app"];
    assert_has(ended, json!({ "finalStatus": "KILLED", "allocatedMB": -1, "trackingUI": "History" }));
    assert_contains(ended["diagnostics"].as_str().unwrap(), &["was killed by user", "no longer needed"]);
    assert_eq!(web.send("PUT", &state, json!({ "state": "KILLED" })).json(200), json!({ "state": "KILLED" }));
}

#[test]
fn xml_goes_both_ways_and_text_stays_text() {
    let cluster = two_queues().start();
    let web = Web::of(&cluster);
    let xml = Web::of(&cluster).in_xml();
    let id = xml.send("POST", "/apps/new-application", "").xml("NewApplication/application-id").remove(0);
    let file = cluster.write("a b.txt", "from a file");
    let modified =
        fs::metadata(&file).map(|file| file.mtime() * 1000 + file.mtime_nsec() / 1_000_000).unwrap();
    let body = format!(
        "<?xml version='1.0'?><application-submission-context><application-id>{id}</application-id>\
         <application-name>&lt;b&gt; &amp; ü</application-name><resource><memory>256</memory><vCores>1</vCores></resource>\
         <am-container-spec><environment><entry><key>WORD</key><value> a&lt;b </value></entry></environment>\
         <local-resources><entry><key>input</key><value><resource>file://{}</resource><type>FILE</type>\
         <visibility>APPLICATION</visibility><size>11</size><timestamp>{modified}</timestamp></value></entry></local-resources>\
         <commands><command>(printenv WORD; cat input) > '{}'; {}</command></commands></am-container-spec>\
         </application-submission-context>",
        file.replace(' ', "%20"),
        cluster.path("seen"),
        cluster.gate("never"),
    );
    let accepted = xml.send("POST", "/apps", body);
    accepted.expect(202);
    assert_eq!(accepted.header("Location"), format!("{}/ws/v1/cluster/apps/{id}", cluster.leader().web()));
    wait_until("the master's output", || cluster.read("seen").ends_with("file"));
    assert_eq!(cluster.read("seen"), " a<b \nfrom a file");

    let app = format!("/apps/{id}");
    let put = |part: &str, body: &str| xml.send("PUT", &format!("{app}/{part}"), body);
    assert_eq!(put("queue", "<appqueue><queue>etl</queue></appqueue>").xml("appqueue/queue"), ["root.etl"]);
    let priority = put("priority", "<applicationpriority><priority>4</priority></applicationpriority>");
    assert_eq!(priority.xml("applicationpriority/priority"), ["4"]);
    let timeout = put(
        "timeout",
        "<timeout><type>LIFETIME</type><expiryTime>2999-01-01T01:00:00.000+0100</expiryTime></timeout>",
    );
    assert_eq!(timeout.xml("timeout/expiryTime"), ["2999-01-01T00:00:00.000+0000"]);
    assert_eq!(xml.fetch(&format!("{app}/appattempts")).xml("appAttempts/appAttempt/id"), ["1"]);
    assert_eq!(
        xml.fetch(&format!("{app}/appattempts/1/containers")).xml("containers/container/allocatedMB"),
        ["256"]
    );
    assert_eq!(put("state", "<appstate><state>KILLED</state></appstate>").xml("appstate/state").len(), 1);
    web.wait_for(&app, "/app/state", "KILLED");

    let name = "]]></name>\"\u{0}\u{1b}[31m\r\n";
    let other =
        web.submit("true", json!({ "application-name": name, "application-tags": { "tag": "<i>&" } }));
    assert_eq!(web.get(&format!("/apps/{other}"))["app"]["name"], name);
    let list = xml.fetch("/apps");
    assert_eq!(list.xml("apps/app/name"), ["<b> & ü", "]]></name>\"\u{fffd}\u{fffd}[31m\r\n"]);
    assert_eq!(list.xml("apps/app/applicationTags"), ["", "<i>&"]);
    assert_eq!(xml.fetch("/apps/application_1_1").xml("RemoteException/exception"), ["NotFoundException"]);
}

#[test]
fn lists_take_every_filter_in_any_letter_case() {
    let cluster = two_queues().start();
    let web = Web::of(&cluster);
    let report = |id: &str| web.get(&format!("/apps/{id}"))["app"].clone();
    let failed =
        web.submit("exit 1", json!({ "application-type": "Spark", "application-tags": { "tag": "red" } }));
    web.wait_for(&format!("/apps/{failed}"), "/app/state", "FAILED");
    let killed = web
        .as_user("bob")
        .submit("", json!({ "unmanaged-AM": true, "queue": "etl", "application-name": "two words" }));
    web.send("PUT", &format!("/apps/{killed}/state"), json!({ "state": "KILLED" }));
    web.wait_for(&format!("/apps/{killed}"), "/app/state", "KILLED");
    let running = Master::register(&cluster, "etl").id.to_string();

    let started = &report(&failed)["startedTime"];
    let finished = &report(&failed)["finishedTime"];
    let after_start = started.as_i64().unwrap() + 1;
    for (query, expected) in [
        ("", vec![&failed, &killed, &running]),
        ("states=&user=&limit=", vec![&failed, &killed, &running]),
        ("state=running", vec![&running]),
        ("states=Failed,%20KILLED", vec![&failed, &killed]),
        ("STATES=failed&states=running", vec![&failed, &running]),
        ("finalStatus=killed&limit=1", vec![&killed]),
        ("user=bob", vec![&killed]),
        ("queue=etl", vec![&killed, &running]),
        ("queue=root.default", vec![&failed]),
        ("name=two+words", vec![&killed]),
        ("applicationTypes=SPARK,tez", vec![&failed]),
        ("applicationTags=RED", vec![&failed]),
        ("limit=2", vec![&failed, &killed]),
        (&format!("startedTimeEnd={started}"), vec![&failed]),
        (&format!("startedTimeBegin={after_start}"), vec![&killed, &running]),
        (&format!("finishedTimeBegin={finished}"), vec![&failed, &killed]),
        (&format!("finishedTimeBegin=1&finishedTimeEnd={finished}&user={}", cluster.user()), vec![&failed]),
    ] {
        assert_eq!(listed(&web, query).iter().collect::<Vec<_>>(), expected, "{query}");
    }
    assert_eq!(web.get("/apps/?user=nobody"), json!({ "apps": {} }));
    let slim = &web.get("/apps?deSelects=TIMEOUTS,resourceRequests")["apps"]["app"][0];
    assert!(slim["timeouts"].is_null() && report(&failed)["timeouts"].is_object(), "{slim}");

    let counts = json!([{ "state": "RUNNING", "type": "spark", "count": 0 }, { "state": "FAILED", "type": "spark", "count": 1 }]);
    assert_eq!(
        web.get("/appstatistics?states=failed,running&applicationTypes=SPARK")["appStatInfo"]["statItem"],
        counts
    );
    assert_eq!(web.in_xml().fetch("/appstatistics").xml("appStatInfo/statItem/count").concat(), "00001011");
}

#[test]
fn a_signal_reaches_the_container() {
    let cluster = Cluster::builder().start();
    let mut master = Master::register(&cluster, "default");
    let grant = master.obtain(1, 256).remove(0);
    master.launch_gated(&cluster, &grant, "never");
    Web::of(&cluster)
        .send("POST", &format!("/containers/{}/signal/forceful_shutdown", grant.container.id), "")
        .expect(200);
    assert_eq!(master.completion_of(grant.container.id).exit.0, 137);
}

#[test]
fn access_rules_apply_to_the_named_user() {
    let cluster = (Cluster::builder().set("yarn.acl.enable", true).set("yarn.admin.acl", "boss"))
        .queues(&[("root.acl_administer_queue", "boss"), ("root.acl_submit_applications", "alice")])
        .start();
    let web = Web::of(&cluster);
    let [alice, viewer, stranger] = ["alice", "viewer", "stranger"].map(|name| web.as_user(name));
    let spec = json!({ "application-acls": { "entry": [{ "key": "VIEW_APP", "value": "viewer" }] } });
    let app =
        format!("/apps/{}", alice.submit("", json!({ "unmanaged-AM": true, "am-container-spec": spec })));
    alice.wait_for(&app, "/app/state", "ACCEPTED");

    let body = json!({ "application-id": web.new_id(), "unmanaged-AM": true });
    stranger.send("POST", "/apps", body).refused(403, "does not have permission to submit");
    assert_has(
        &stranger.get(&app)["app"],
        json!({ "user": "alice", "diagnostics": "N/A", "trackingUrl": null }),
    );
    stranger.fetch(&format!("{app}/appattempts")).refused(403, "does not have privilege");
    viewer.fetch(&format!("{app}/appattempts")).expect(200);
    viewer.send("PUT", &format!("{app}/state"), json!({ "state": "KILLED" })).refused(403, "MODIFY_APP");
    web.signed_in("j%C3%BC%3B%26").fetch("/scheduler-conf").refused(403, "User jü;& ");
    web.signed_in("boss").fetch("/scheduler-conf").expect(200);
    alice.fetch("/scheduler-conf").refused(403, "yarn.admin.acl");
    alice
        .send("PUT", "/scheduler-conf", json!({ "remove-queue": "root.default" }))
        .refused(403, "yarn.admin.acl");
    alice
        .send("POST", "/add-node-labels", json!({ "nodeLabelInfo": { "name": "x" } }))
        .refused(403, "yarn.admin.acl");

    web.as_user("boss").send("PUT", &format!("{app}/state"), json!({ "state": "KILLED" }));
    alice.wait_for(&app, "/app/state", "KILLED");
}
