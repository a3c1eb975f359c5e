//! A schedule, a pipeline and a rerun on hosts that share no file, through the deaths of leaders and of an AM.

use chrono::DateTime;
use serde_json::Value;

use super::site::{NODES, Site};
use crate::harness::{wait_for, wait_until};

/// Tasks add their lines to these files on their nodes.
const TICKS: &str = "/tmp/ticks";
const STEPS: &str = "/tmp/steps";

fn lines(site: &Site, file: &str) -> Vec<String> {
    let text = NODES.map(|node| site.host(node).read(file)).concat();
    let mut lines = Vec::from_iter(text.lines().map(str::to_owned));
    lines.sort();
    lines
}

fn kill_leader(site: &Site) {
    let leader = &site.leader();
    site.stop(leader, "KILL");
    let ticks = lines(site, TICKS).len();
    wait_until("a run under the next leader", || lines(site, TICKS).len() > ticks + 1);
    site.start(leader);
    site.settle();
}

/// Kills the AM of the application's first attempt, whose id is in the environment of its process.
fn kill_master(site: &Site, id: &str) {
    let variable = format!("CONTAINER_ID={}_01_000001", id.replace("application", "container"));
    let script = format!(
        "for file in $(grep -lz '^{variable}$' /proc/[0-9]*/environ 2>/dev/null); do \
         pid=${{file%/environ}}; kill -KILL ${{pid#/proc/}} 2>/dev/null; done; true"
    );
    for node in NODES {
        site.host(node).shell(&script);
    }
    wait_until("the second attempt", || site.user(&["app", "show", id, "--json"]).json()["attempt"] == 2);
}

#[test]
fn no_run_is_skipped_or_doubled_and_a_pipeline_is_repaired_through_failovers() {
    let Some(site) = &Site::install() else { return };
    for daemon in ["rm1", "rm2", "rm3"].iter().chain(&NODES) {
        site.start(daemon);
    }
    site.settle();
    site.admit_user();
    site.desk().write("/tmp/input", "sent");
    let heddle = |arguments: &[&str]| site.user(arguments).succeeded().trim().to_owned();
    let submit = |options: &[&str], script: &str| {
        heddle(&[&["run", "--detach", "--file", "/tmp/input"], options, &["--", "sh", "-c", script]].concat())
    };
    let on_every_node = |file| NODES.map(|node| site.host(node).write(file, ""));

    let schedule =
        submit(&["--every", "1s"], &format!("echo $HEDDLE_SCHEDULED_TIME $(cat input) >> {TICKS}"));
    let script = format!(
        "echo first $HEDDLE_TASK_INDEX $(cat input) $(id -un) >> {STEPS}; test $HEDDLE_TASK_INDEX = 0 && exit; \
         until [ -e /tmp/go ]; do sleep 0.1; done; test -e /tmp/fixed"
    );
    let first = submit(&["-n", "2"], &script);
    let second = submit(&["--after", &first], &format!("echo second $(cat input) >> {STEPS}"));
    std::fs::remove_file(site.desk().path("/tmp/input")).unwrap();
    wait_until("both tasks to begin", || lines(site, STEPS).len() == 2);
    kill_master(site, &first);
    kill_leader(site);
    on_every_node("/tmp/go");
    site.user(&["app", "wait", &second]).failed();

    on_every_node("/tmp/fixed");
    kill_leader(site);
    let repaired = site.admin(&format!("app rerun {first} --failed --detach"));
    heddle(&["app", "rerun", &second, "--after", repaired.succeeded().trim()]);
    assert_eq!(
        lines(site, STEPS),
        ["first 0 sent ann", "first 1 sent ann", "first 1 sent ann", "second sent"]
    );

    heddle(&["schedule", "end", &schedule]);
    let runs = wait_for("the last run to end", || {
        let runs = site.list(&format!("app list --tag {schedule}"));
        let has_ended = |run: &Value| run["final_status"] != "UNDEFINED";
        (!runs.is_empty() && runs.iter().all(has_ended)).then_some(runs)
    });
    let second_of = |line: &String| {
        DateTime::parse_from_rfc3339(line.strip_suffix(" sent").unwrap()).unwrap().timestamp()
    };
    let seconds = Vec::from_iter(lines(site, TICKS).iter().map(second_of));
    assert_eq!(seconds, Vec::from_iter((seconds[0]..).take(runs.len())));
}
