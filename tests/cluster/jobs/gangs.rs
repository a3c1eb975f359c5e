//! How the tasks of a gang meet, and how they start again together.

use std::process::Command;

use super::recovery::master_of;
use super::{newest, sorted_lines, task_when};
use crate::harness::{Cluster, Outcome, assert_contains, kill, wait_until};

const TESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests");
const TORCH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/.tools/peers/torch");

#[test]
fn a_retry_restarts_the_whole_gang_and_a_new_master_remembers_that() {
    let cluster = Cluster::builder().nodes(2).start();
    // Task 0 succeeds at once, and task 1 fails when the test says so.
    let script = format!(
        "cd '{}'; echo $HEDDLE_GANG_RESTARTS.$RANK/$WORLD_SIZE >> starts; [ $RANK = 0 ] && exit; \
         until [ $RANK = 1 -a -e fail$HEDDLE_GANG_RESTARTS ]; do sleep 0.1; done; exit 3",
        cluster.path("")
    );
    let job = cluster.spawn(&["run", "--gang", "-n", "3", "--retries", "2", "--", "sh", "-c", &script]);
    let id = &newest(&cluster);
    let await_start = |count: usize| {
        wait_until("the gang", || cluster.read("starts").lines().count() == 3 * count);
        task_when(&cluster, id, 0, |task| task["state"] == "SUCCEEDED");
    };
    await_start(1);
    cluster.write("fail0", "");
    await_start(2);
    kill(master_of(&cluster, id, 1));
    cluster.write("fail1", "");
    await_start(3);
    kill(master_of(&cluster, id, 2));
    wait_until("the next attempt", || job.stderr().matches("AM was restarted").count() == 2);
    cluster.write("fail2", "");
    assert_contains(job.finish().failed(), &["retry 2 of 2 for the whole gang", "1 of 3 tasks failed: 1."]);
    let expected = Vec::from_iter((0..9).map(|start| format!("{}.{}/3", start / 3, start % 3)));
    assert_eq!(sorted_lines(&cluster.read("starts")), expected);
}

#[test]
fn a_gang_that_succeeds_on_a_retry_prints_both_runs_and_exits_0() {
    let cluster = Cluster::builder().start();
    let script = format!(
        "cd '{}'; n=$HEDDLE_GANG_RESTARTS; echo run $n; touch printed$RANK; \
         until [ -e printed0 -a -e printed1 ]; do sleep 0.1; done; [ $n = 1 ]",
        cluster.path("")
    );
    let outcome = cluster.heddle(&["run", "--gang", "-n", "2", "--retries", "1", "--", "sh", "-c", &script]);
    for task in ["[0] ", "[1] "] {
        let lines = outcome.succeeded().lines().filter_map(|line| line.strip_prefix(task));
        assert_eq!(Vec::from_iter(lines), ["run 0", "run 1"]);
    }
    assert_eq!(outcome.stderr.matches("one after the other").count(), 1, "{}", outcome.stderr);
}

#[test]
#[ignore = "slow; tests/slow runs it"]
fn pytorch_from_a_packed_environment_sums_over_a_gang() {
    let cluster = Cluster::builder().nodes(2).start();
    let archive = cluster.path("env.tar");
    Outcome::of(Command::new("tar").args(["-cf", &archive, "--exclude=include", "-C", TORCH, "."]))
        .succeeded();
    let program = format!("{TESTS}/peers/all_reduce.py");
    let options =
        "run --gang -n 3 --retries 1 --memory 1g --env GLOO_SOCKET_IFNAME=lo --shared-archive env.tar --file";
    let options = Vec::from_iter(options.split(' '));
    let outcome =
        cluster.heddle(&[&options[..], &[&program, "--", "env/bin/python", "all_reduce.py"]].concat());
    assert_eq!(sorted_lines(outcome.succeeded()), ["[0] sum 6", "[1] sum 6", "[2] sum 6"]);
    assert_contains(&outcome.stderr, &["retry 1 of 1 for the whole gang"]);
}
