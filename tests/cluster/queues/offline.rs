//! `heddle queue check` with no cluster.

use serde_json::{Value, json};

use super::xml;
use crate::harness::{Outcome, Sandbox, assert_contains};

const SIZE: [&str; 2] = ["--cluster-size", "memory=102400,vcores=100"];

fn fixture(name: &str) -> String {
    format!("{}/tests/cluster/queues/fixtures/{name}.xml", env!("CARGO_MANIFEST_DIR"))
}

fn check(file: &str, more: &[&str]) -> Outcome {
    Sandbox::default().heddle(&[&["queue", "check", file], &SIZE[..], more].concat())
}

fn verdict(file: &str) -> Value {
    let outcome = check(file, &["--json"]);
    assert_eq!(outcome.code, if outcome.json()["accepted"] == true { 0 } else { 1 });
    outcome.json()
}

#[test]
fn shares_are_those_that_hadoop_reports() {
    for (file, queue, fractions, state, labels) in [
        ("managed", "root", [1.0, 1.0, 1.0, 1.0], "RUNNING", json!(["*"])),
        ("managed", "root.archive", [0.0; 4], "STOPPED", json!(["*"])),
        ("managed", "root.field-work.Survey", [0.125, 0.125, 0.5, 0.4], "RUNNING", json!(["*"])),
        ("managed", "root.field-work.maps", [0.875, 0.875, 1.0, 0.8], "RUNNING", json!(["*"])),
        ("labelled", "root.default", [0.4, 0.4, 1.0, 1.0], "RUNNING", json!(["STEADY"])),
        ("labelled", "root.nightly", [0.6, 0.6, 0.75, 0.75], "RUNNING", json!([])),
        ("weights", "root.people", [0.0, 0.75, 1.0, 1.0], "RUNNING", json!(["*"])),
        ("amounts", "root.serve", [0.25, 0.25, 0.6, 0.6], "RUNNING", json!(["*"])),
        ("amounts", "root.train", [0.75, 0.75, 1.0, 1.0], "RUNNING", json!(["*"])),
    ] {
        let found = &verdict(&fixture(file))["queues"][queue];
        let names = ["capacity", "absolute_capacity", "maximum_capacity", "absolute_maximum_capacity"];
        assert_eq!(names.map(|name| found[name].as_f64()), fractions.map(Some), "{file} {queue}");
        assert_eq!((&found["state"], &found["labels"]), (&json!(state), &labels), "{file} {queue}");
    }
}

#[test]
fn the_table_has_shares_and_limits_for_each_partition() {
    let words =
        |file| check(&fixture(file), &[]).succeeded().split_whitespace().collect::<Vec<_>>().join(" ");
    assert_contains(
        &words("managed"),
        &["Survey RUNNING 12.5% 12.5% (12.5 GiB) 40% (40 GiB) 25 GiB 25% 1250"],
    );
    assert_contains(&words("labelled"), &["60% (60 GiB, 60 vcores)", "Partition STEADY", "100% 100% 90%"]);
}

#[test]
fn keys_with_no_effect_are_listed_with_their_lines() {
    assert_contains(
        &verdict(&fixture("managed"))["warnings"].to_string(),
        &[
            "managed.xml:9: yarn.scheduler.capacity.root.acl_administer_jobs has no effect",
            "root.field-work.ordering-policy is `fifo`",
            "root.field-work.user-limit-factor has no effect",
            "does not list `retired`",
        ],
    );
    assert_eq!(verdict(&fixture("weights"))["warnings"], json!([]));
}

#[test]
fn a_refusal_names_the_file_line_key_and_value() {
    let place =
        "stray-label.xml:6: yarn.scheduler.capacity.root.accessible-node-labels.none.capacity is `-1`";
    assert_contains(verdict(&fixture("stray-label"))["reason"].as_str().unwrap(), &[place]);

    let sandbox = Sandbox::default();
    for (text, parts) in [
        (
            xml(&[("root.a.capacity", "50,5"), ("root.queues", "a")]),
            ["q.xml:3:", "root.a.capacity is `50,5`"],
        ),
        (
            xml(&[("root.a.capacty", "100"), ("root.queues", "a")]),
            ["sum to 0", "did you mean yarn.scheduler.capacity.root.a.capacity?"],
        ),
        (xml(&[]), ["q.xml:", "root.queues is not set"]),
        ("<a>".repeat(300_000), ["q.xml:1:", "not well-formed"]),
    ] {
        let outcome = check(&sandbox.write("q.xml", text), &[]);
        assert_eq!((outcome.code, outcome.stdout.as_str()), (1, ""));
        assert_contains(&outcome.stderr, &parts);
    }
}

#[test]
fn a_file_is_read_above_the_site_files_beside_it() {
    let sandbox = Sandbox::default();
    let keys = [("root.queues", "a"), ("root.a.capacity", "100"), ("root.a.maximum-allocation-mb", "16384")];
    let file = sandbox.write("conf/capacity-scheduler.xml", xml(&keys));
    assert_contains(&check(&file, &[]).stderr, &["yarn.scheduler.maximum-allocation-mb"]);
    let site = "<c><property name='yarn.scheduler.maximum-allocation-mb' value='16384'/></c>";
    sandbox.write("conf/yarn-site.xml", site);
    check(&file, &[]).succeeded();
}
