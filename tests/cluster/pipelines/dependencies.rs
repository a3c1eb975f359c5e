//! `--after` and `--start`.

use model::records::wall_clock;
use rustix::process::Signal;
use serde_json::json;

use super::{as_user, diagnostics, with_acls};
use crate::harness::{Cluster, assert_contains, signal, wait_until};
use crate::rest::{Web, assert_has};

#[test]
fn a_job_waits_for_its_dependencies_without_a_container_and_ends_if_one_fails() {
    let cluster = with_acls().start();
    let order = cluster.path("order");
    let step = |name: &str| format!("echo {name} >> {order}; echo {name}");
    let first = cluster.submit(&["--", "sh", "-c", &format!("{}; {}", cluster.gate("go"), step("first"))]);
    let failing = cluster.submit(&["--", "sh", "-c", &format!("{}; exit 3", cluster.gate("go"))]);
    let shared = cluster.write("shared", "early");
    let second = cluster.submit(&[
        "--after",
        &first,
        "--shared-file",
        &shared,
        "--",
        "sh",
        "-c",
        &step("$(cat shared)"),
    ]);
    let doomed =
        cluster.submit(&["--after", &format!("{first},{failing}"), "--", "sh", "-c", &step("doomed")]);
    let downstream = cluster.submit(&["--after", &doomed, "--", "sh", "-c", &step("downstream")]);
    let attached = cluster.spawn(&["run", "--after", &second, "--", "sh", "-c", &step("third")]);
    wait_until("the attached job to say what it waits for", || attached.stderr().contains(&second));

    assert_has(
        &cluster.application(&second),
        json!({ "state": "ACCEPTED", "running_containers": 0, "attempts": [] }),
    );
    assert_contains(cluster.heddle(&["app", "why", &doomed]).succeeded(), &[&first, &failing]);
    let why = cluster.json(&["app", "why", &second]);
    assert_has(&why, json!({ "waits": [{ "limit": "dependency", "application": first }] }));
    assert_contains(cluster.heddle(&["app", "priority", &second, "1"]).failed(), &["in no queue yet"]);
    let stranger = as_user(&cluster, "eve", &["run", "--after", &first, "--", "true"]);
    assert_contains(stranger.failed(), &["does not have privilege", &first]);
    let unknown = cluster.heddle(&["run", "--after", "application_1_0009", "--", "true"]);
    assert_contains(unknown.failed(), &["application_1_0009 is unknown"]);
    let misplaced =
        cluster.heddle(&["run", "--detach", "--after", &first, "--queue", "absent", "--", "true"]);
    assert_contains(misplaced.failed(), &["absent"]);

    cluster.write("shared", "second");
    cluster.write("go", "");
    assert_eq!(attached.finish().succeeded(), "third\n");
    assert_contains(cluster.heddle(&["app", "wait", &downstream]).failed(), &["did not run", &doomed]);
    assert_contains(&diagnostics(&cluster, &doomed), &[&failing, "FAILED"]);

    let late = cluster.heddle(&["run", "--detach", "--after", &failing, "--", "sh", "-c", &step("late")]);
    assert_contains(&late.stderr, &["did not run", &failing]);
    cluster.heddle(&["app", "wait", late.succeeded().trim()]).failed();
    cluster.heddle(&["app", "rerun", &downstream, "--after", &first]).succeeded();
    assert_eq!(cluster.read("order"), "first\nsecond\nthird\ndownstream\n");

    let foreign = Web::of(&cluster).submit(&cluster.gate("end"), json!({}));
    let follower = cluster.submit(&["--after", &foreign, "--", "true"]);
    cluster.heddle(&["app", "kill", &foreign]).succeeded();
    assert_contains(cluster.heddle(&["app", "wait", &follower]).failed(), &[&foreign, "KILLED"]);
    assert_contains(cluster.heddle(&["app", "rerun", &foreign]).failed(), &["only `heddle run` jobs"]);
}

#[test]
fn a_job_waits_for_its_start_time_in_the_submitters_zone() {
    let cluster = Cluster::builder().variable("TZ", "Asia/Kolkata").start();
    let before = wall_clock();
    let id = cluster.submit(&["--start", "1s", "--", "true"]);
    assert!(cluster.json(&["app", "wait", &id])["launched"].as_i64() >= Some(before + 1000));

    let next_year = chrono::Datelike::year(&chrono::Utc::now()) + 1;
    let attached = cluster.spawn(&["run", "--start", &format!("{next_year}-06-30T22:00:00Z"), "--", "true"]);
    let local = format!("{next_year}-07-01 03:30:00 Asia/Kolkata");
    wait_until("the start time to be named", || attached.stderr().contains(&local));
    let waiting = &cluster.json(&["app", "list", "--state", "accepted"])[0];
    assert_contains(cluster.heddle(&["app", "why", waiting["id"].as_str().unwrap()]).succeeded(), &[&local]);
    signal(attached.pid(), Signal::INT);
    assert_contains(attached.finish().failed(), &["was killed"]);

    let past = cluster.heddle(&["run", "--start", "2020-01-01 03:00", "--", "echo", "ran"]);
    assert_eq!(past.succeeded(), "ran\n");
    assert_contains(&past.stderr, &["has passed"]);
    assert_contains(cluster.heddle(&["run", "--start", "2999-01-01", "--", "true"]).failed(), &["ten years"]);
    for wrong in [["--start", "10"], ["--start", "soon"], ["--every", "10ms"]] {
        assert_eq!(cluster.heddle(&[&["run"], &wrong[..], &["--", "true"]].concat()).code, 2);
    }
}
