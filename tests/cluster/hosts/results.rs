//! Results on a secure cluster whose hosts share no file, through a failover and a restart of the job's AM.

use std::thread;

use super::site::{NODES, Site};
use crate::harness::{assert_contains, wait_for, wait_until};

/// Kills a job's AM, if this host has one.
pub(super) const KILL_MASTER: &str = r#"for process in /proc/[0-9]*; do
    if tr '\0' ' ' <$process/cmdline | grep -q '/heddle am $'; then kill -KILL ${process#/proc/}; fi
done"#;

#[test]
fn results_reach_a_host_that_shares_nothing_with_the_nodes() {
    let Some(site) = &Site::install() else { return };
    for daemon in ["rm1", "rm2", "rm3"].iter().chain(&NODES) {
        site.start(daemon);
    }
    site.settle();
    site.admit_user();
    let desk = site.desk();

    let script = "i=$HEDDLE_TASK_INDEX; echo $i $(id -un) >out; \
                  until [ $i -lt 2 ] || [ -e /tmp/go ]; do sleep 0.2; done";
    let run = ["run", "-n", "6", "--vcores", "34", "--output-dir", "/home/ann/run", "--", "sh", "-c", script];
    let id = thread::scope(|scope| {
        let job = scope.spawn(|| site.user(&run));
        wait_until("the first results", || {
            (0..2).all(|task| !desk.read(&format!("/home/ann/run/{task}/out")).is_empty())
        });
        site.stop(&site.leader(), "KILL");
        for node in NODES {
            site.host(node).shell(KILL_MASTER);
        }
        let restarted =
            wait_for("the next attempt", || site.list("app list").pop().filter(|job| job["attempt"] == 2));
        for node in NODES {
            site.host(node).write("/tmp/go", "");
        }
        job.join().unwrap().succeeded();
        restarted["id"].as_str().unwrap().to_owned()
    });
    site.user(&["app", "fetch", &id, "/home/ann/fetch"]).succeeded();
    for folder in ["run", "fetch"] {
        let expected: String = (0..6).map(|task| format!("{task} ann\n")).collect();
        assert_eq!(desk.shell(&format!("cat /home/ann/{folder}/*/out")), expected);
    }
    assert_contains(site.user(&["app", "fetch", &id, "/root/closed"]).failed(), &["may not write"]);
}
