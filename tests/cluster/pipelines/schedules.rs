//! `--every` and `heddle schedule`. `hosts/pipelines.rs` has the case of a failover.

use serde_json::{Value, json};

use super::{as_user, diagnostics, with_acls};
use crate::harness::{Cluster, HEDDLE, Outcome, assert_contains, wait_for, wait_until};
use crate::rest::{Web, assert_has};

fn runs(cluster: &Cluster, id: &str) -> Vec<Value> {
    cluster.json(&["app", "list", "--tag", id]).as_array().unwrap().clone()
}

#[test]
fn a_schedule_is_listed_never_overlaps_and_is_ended_or_killed() {
    let cluster = with_acls().variable("TZ", "Europe/Berlin").start();
    let made =
        cluster.heddle(&["run", "--every", "1s", "--name", "tick", "--", "sh", "-c", &cluster.gate("go")]);
    assert_contains(&made.stderr, &["Europe/Berlin", "overlap"]);
    let id = made.succeeded().trim();
    let killed = cluster.submit(&["--every", "1d", "--", "sleep", "600"]);
    let first = wait_for("the first run", || Some(runs(&cluster, id).first()?["id"].as_str()?.to_owned()));
    let listed = wait_for("the second run to be overdue", || {
        let listed = cluster.json(&["schedule", "list"])[0].clone();
        (listed["next_run"].as_i64()? + 200 < model::records::wall_clock()).then_some(listed)
    });
    let expected = json!({
        "id": id, "name": "tick", "every_ms": 1000, "time_zone": "Europe/Berlin", "overlap": "wait", "runs": 1,
        "last_run": first,
    });
    assert_has(&listed, expected);
    assert_contains(cluster.heddle(&["schedule", "list"]).succeeded(), &[id, "1s", "1d", "Europe/Berlin"]);
    assert_contains(cluster.heddle(&["app", "why", id]).succeeded(), &["next run", "never overlap", &first]);
    assert_contains(cluster.heddle(&["run", "--after", id, "--", "true"]).failed(), &["is a schedule"]);
    assert_contains(cluster.heddle(&["app", "rerun", id]).failed(), &["is a schedule"]);
    let metrics = Web::at(cluster.leader().web().to_owned());
    wait_until("no application to count as waiting", || {
        metrics.fetch("/metrics").text.contains("\nheddle_longest_wait_seconds 0\n")
    });
    assert_eq!(as_user(&cluster, "eve", &["schedule", "list", "--json"]).json(), json!([]));
    assert_contains(as_user(&cluster, "eve", &["schedule", "end", id]).failed(), &["MODIFY_APP"]);
    assert_contains(cluster.heddle(&["schedule", "end", &first]).failed(), &["not a schedule"]);

    assert_eq!(cluster.json(&["schedule", "end", id]), json!({ "ended": [id] }));
    cluster.write("go", "");
    cluster.heddle(&["app", "wait", &first]).succeeded();
    wait_until("the daily run", || !runs(&cluster, &killed).is_empty());
    cluster.heddle(&["app", "kill", &killed]).succeeded();
    assert_has(&json!(runs(&cluster, &killed)), json!([{ "state": "KILLED" }]));
    assert_eq!((cluster.json(&["schedule", "list"]), runs(&cluster, id).len()), (json!([]), 1));
}

#[test]
fn a_schedule_outlasts_a_refusal_and_a_restore_but_not_its_token() {
    let cluster = Cluster::builder().secure().set("yarn.acl.enable", true).start();
    let token = cluster.path("token");
    cluster.heddle(&["token", "create", "--user", "nobody", "--out", &token]).succeeded();
    let mut command = cluster.program(HEDDLE);
    command.env("HADOOP_TOKEN_FILE_LOCATION", &token);
    let allow = |acl: &str| {
        let queues = [
            ("root.queues", "default"),
            ("root.default.capacity", "100"),
            ("root.acl_submit_applications", acl),
            ("root.acl_administer_queue", acl),
            ("maximum-am-resource-percent", "0.5"),
        ];
        let mut conf = config::Configuration::default();
        for (key, value) in queues {
            conf.set(&format!("{}{key}", config::QUEUE_PREFIX), value);
        }
        cluster.heddle(&["queue", "apply", &cluster.write("queues.xml", conf.to_xml())]).succeeded();
    };
    allow("*");
    let of_nobody = Outcome::of(command.args(["run", "--every", "1s", "--", "true"]));
    let of_nobody = of_nobody.succeeded().trim();
    let data = cluster.write("data", "sent\n");
    let id = cluster.submit(&["--every", "1s", "--file", &data, "--", "cat", "data"]);

    allow(&cluster.user());
    wait_until("a refused run", || cluster.json(&["schedule", "list"])[0]["refusal"].is_string());
    assert_contains(&cluster.heddle(&["schedule", "list"]).stderr, &[of_nobody, "permission to submit"]);
    allow("*");
    wait_until("the next run", || cluster.json(&["schedule", "list"])[0]["refusal"].is_null());

    let backup = cluster.path("backup");
    cluster.heddle(&["backup", &backup]).succeeded();
    let revocation = cluster.heddle(&["token", "revoke", "--user", "nobody"]);
    revocation.succeeded();
    assert_contains(&revocation.stderr, &[of_nobody, "has ended too"]);
    assert_contains(&diagnostics(&cluster, of_nobody), &["revoked"]);
    let restore = cluster.heddle(&["restore", &backup, "--force"]);
    restore.succeeded();
    assert_contains(&restore.stderr, &["schedules go on"]);
    assert_has(&cluster.json(&["schedule", "list"]), json!([{ "id": id }]));
    let (old_timestamp, _) = id.rsplit_once('_').unwrap();
    let run = wait_for("a run after the restore", || {
        Some(runs(&cluster, &id).last()?["id"].as_str()?.to_owned())
            .filter(|run| !run.starts_with(old_timestamp))
    });
    cluster.heddle(&["app", "wait", &run]).succeeded();
    assert_eq!(cluster.heddle(&["app", "logs", &run, "--task", "0", "--raw"]).succeeded(), "sent\n");
}
