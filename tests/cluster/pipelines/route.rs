//! `POST /api/v1/jobs`, and the route for reruns.

use serde_json::{Value, json};

use crate::harness::{Cluster, assert_contains};
use crate::rest::{Web, assert_has};

#[test]
fn a_job_is_submitted_and_rerun_over_rest_and_a_wrong_body_gets_its_reason() {
    let cluster = Cluster::builder().steady_managers().start();
    let leader = cluster.leader();
    let follower = cluster.managers().into_iter().find(|manager| manager.id != leader.id).unwrap();
    let web = Web::at(format!("{}/api/v1", follower.web()));
    let post =
        |path: &str, body: Value| web.send("POST", path, body).json(200)["id"].as_str().unwrap().to_owned();
    let output = |id: &str, task| cluster.heddle(&["app", "logs", id, "--task", task, "--raw"]).stdout;

    let id = Web::of(&cluster).new_id();
    let body = json!({
        "id": id, "command": ["sh", "-c", "echo $HEDDLE_TASK_INDEX \"$WORD\"; exit $HEDDLE_TASK_INDEX"], "tasks": 2,
        "memory_mb": 128, "env": { "WORD": "$a b" }, "name": "posted", "tags": ["Nightly"],
    });
    assert_eq!([post("/jobs", body.clone()), post("/jobs", body)], [id.clone(), id.clone()]);
    cluster.heddle(&["app", "wait", &id]).failed();
    assert_has(
        &cluster.json(&["app", "list"]),
        json!([{ "name": "posted", "tags": ["nightly"], "type": "HEDDLE-RUN" }]),
    );
    assert_eq!([output(&id, "0"), output(&id, "1")], ["0 $a b\n", "1 $a b\n"]);
    let rerun = post(&format!("/apps/{id}/rerun"), json!({ "failed": true }));
    let dependent = post("/jobs", json!({ "command": ["true"], "after": [rerun] }));
    assert_contains(cluster.heddle(&["app", "wait", &dependent]).failed(), &[&rerun]);
    assert_eq!([output(&rerun, "0"), output(&rerun, "1")], ["", "1 $a b\n"]);

    let limited = json!({ "command": ["sleep", "600"], "tasks": 9, "indexes": [7], "time_limit_seconds": 1 });
    assert_contains(
        cluster.heddle(&["app", "wait", &post("/jobs", limited)]).failed(),
        &["task 7", "time limit"],
    );

    let start = (chrono::Utc::now() + chrono::Duration::days(1)).to_rfc3339();
    let daily =
        json!({ "command": ["true"], "start": start, "every_seconds": 86_400, "time_zone": "Europe/Berlin" });
    let schedule = post("/jobs", daily);
    assert_has(&web.get("/schedules"), json!([{ "id": schedule, "time_zone": "Europe/Berlin", "runs": 0 }]));
    web.send("DELETE", &format!("/schedules/{schedule}"), "").expect(200);

    assert_contains(
        &web.request("POST", "/jobs", "text/plain", "{}").text,
        &["Content-Type: application/json"],
    );
    for (fields, phrase) in [
        (json!({ "command": [] }), "must begin with a program"),
        (json!({ "command": ["a\0"] }), "NUL"),
        (json!({ "memory": "2g" }), "unknown field `memory`"),
        (json!({ "command": "echo hi" }), "`command`: invalid type"),
        (json!({ "env": { "N": 1 } }), "`env.N`: invalid type"),
        (json!({ "tasks": 0 }), "`tasks` is 0"),
        (json!({ "memory_mb": 512, "max_memory_mb": 256 }), "`max_memory_mb` is 256"),
        (json!({ "memory_mb": 99_999_999 }), "can never run"),
        (json!({ "env": { "A=B": "" } }), "cannot set `A=B`"),
        (json!({ "gang": true, "opportunistic": true }), "cannot be opportunistic"),
        (json!({ "shared_files": ["/etc/hosts"] }), "give a URL"),
        (json!({ "output": ["../x"] }), "`output` cannot have"),
        (json!({ "chdir": "here" }), "absolute path"),
        (json!({ "tasks": 2, "indexes": [2] }), "below `tasks`"),
        (json!({ "shared_archives": { "a/b": "hdfs://main/env.tar" } }), "can have that name"),
        (json!({ "queue": "absent" }), "absent"),
        (json!({ "start": "03:00" }), "must look like"),
        (json!({ "every_seconds": 0 }), "from one second"),
        (json!({ "every_seconds": 60, "time_zone": "Mars" }), "no time zone"),
    ] {
        let mut body = json!({ "command": ["true"] });
        body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        assert_contains(web.send("POST", "/jobs", body).json(400)["error"].as_str().unwrap(), &[phrase]);
    }
}
