//! `heddle app rerun`.

use std::fs;

use rustix::process::Signal;

use super::{as_user, sorted_lines, with_acls};
use crate::harness::{Cluster, assert_contains, signal, wait_until};

#[test]
fn a_rerun_repeats_the_failed_tasks_with_their_files_and_variables_after_the_job_is_forgotten() {
    let cluster = with_acls().set("yarn.resourcemanager.max-completed-applications", 2).start();
    let data = cluster.write("data", "sent");
    let script = format!(
        "i=$HEDDLE_TASK_INDEX; echo $i/$HEDDLE_TASK_COUNT $(cat data) $WORD | tee out; test $i = 0 -o -e {}$i",
        cluster.path("fixed")
    );
    let id = cluster.submit(&["-n", "3", "--file", &data, "--env", "WORD=kept", "--", "sh", "-c", &script]);
    cluster.heddle(&["app", "wait", &id]).failed();
    fs::remove_file(data).unwrap();

    cluster.write("fixed1", "");
    let second = cluster.heddle(&["app", "rerun", &id, "--failed", "--output-dir", "results"]);
    assert_contains(second.failed(), &["task 2"]);
    assert_eq!([cluster.read("results/0/out"), cluster.read("results/1/out")], ["", "1/3 sent kept\n"]);
    assert_eq!(sorted_lines(&second.stdout), ["[1] 1/3 sent kept", "[2] 2/3 sent kept"]);
    let second = cluster.json(&["app", "list", "--limit", "1"])[0]["id"].as_str().unwrap().to_owned();

    cluster.write("fixed2", "");
    assert_contains(
        as_user(&cluster, "eve", &["app", "rerun", &second]).failed(),
        &["only its owner and admins"],
    );
    let third = as_user(&cluster, "boss", &["app", "rerun", &second, "--failed", "--detach"]);
    let third = third.succeeded().trim();
    assert_eq!(cluster.json(&["app", "wait", third])["user"], cluster.user());
    let logs = cluster.heddle(&["app", "logs", third, "--file", "stdout", "--raw"]);
    assert_eq!(logs.succeeded(), "2/3 sent kept\n");
    let nothing = cluster.heddle(&["app", "rerun", third, "--failed"]);
    assert_eq!(nothing.succeeded(), "");
    assert_contains(&nothing.stderr, &["none is run again"]);

    cluster.heddle(&["run", "--", "true"]).succeeded();
    let whole = cluster.heddle(&["app", "rerun", &id]);
    assert_eq!(
        sorted_lines(whole.succeeded()),
        ["[0] 0/3 sent kept", "[1] 1/3 sent kept", "[2] 2/3 sent kept"]
    );
    assert_contains(
        as_user(&cluster, "eve", &["app", "rerun", &id]).failed(),
        &["only its owner and admins"],
    );
    assert_contains(
        cluster.heddle(&["run", "--after", &id, "--", "true"]).failed(),
        &["did not run", "FAILED"],
    );
    assert_contains(cluster.heddle(&["app", "rerun", "application_1_0001"]).failed(), &["unknown", "7 days"]);
}

#[test]
fn a_sweeps_rerun_keeps_its_inputs_and_a_gang_runs_again_whole() {
    let cluster = Cluster::builder().start();
    let lines = cluster.write("lines", "good\nslow\nbad\n");
    // A task that is stopped at its time limit has failed, even if it then exits with 0.
    let script = format!(
        "test -e {} && echo $HEDDLE_TASK_INPUT && exit; trap 'exit 0' TERM; \
         case $HEDDLE_TASK_INPUT in slow) sleep 600 & wait;; bad) exit 1;; esac",
        cluster.path("fixed")
    );
    let sweep = cluster.submit(&["--each-line", &lines, "--time-limit", "3s", "--", "sh", "-c", &script]);
    let script =
        format!("test -e {} -o $HEDDLE_TASK_INDEX = 0 && echo $HEDDLE_TASK_INDEX", cluster.path("fixed"));
    let gang = cluster.submit(&["--gang", "-n", "2", "--", "sh", "-c", &script]);
    fs::remove_file(lines).unwrap();
    for id in [&sweep, &gang] {
        cluster.heddle(&["app", "wait", id]).failed();
    }
    cluster.write("fixed", "");
    assert_eq!(
        sorted_lines(cluster.heddle(&["app", "rerun", &sweep, "--failed"]).succeeded()),
        ["[1] slow", "[2] bad"]
    );
    assert_eq!(
        sorted_lines(cluster.heddle(&["app", "rerun", &gang, "--failed"]).succeeded()),
        ["[0] 0", "[1] 1"]
    );
}

#[test]
fn a_killed_jobs_unfinished_tasks_are_rerun_and_ctrl_c_kills_the_rerun() {
    let cluster = Cluster::builder().start();
    let script = "echo $HEDDLE_TASK_INDEX; test $HEDDLE_TASK_INDEX = 0 || sleep 600";
    let id = cluster.submit(&["-n", "2", "--", "sh", "-c", script]);
    wait_until("task 0 to succeed", || cluster.application(&id)["progress"] == 0.5);
    assert_contains(cluster.heddle(&["app", "rerun", &id]).failed(), &["has not ended"]);
    cluster.heddle(&["app", "kill", &id]).succeeded();
    let rerun = cluster.spawn(&["app", "rerun", &id, "--failed"]);
    wait_until("the rerun's output", || !rerun.stdout().is_empty());
    signal(rerun.pid(), Signal::INT);
    let outcome = rerun.finish();
    assert_contains(outcome.failed(), &["was killed"]);
    assert_eq!(outcome.stdout, "[1] 1\n");
    assert_eq!(cluster.json(&["app", "list", "--state", "killed"]).as_array().unwrap().len(), 2);

    cluster.heddle(&["run", "-i", "--", "cat"]).succeeded();
    let interactive = cluster.json(&["app", "list", "--name", "cat"])[0]["id"].as_str().unwrap().to_owned();
    assert_contains(cluster.heddle(&["app", "rerun", &interactive]).failed(), &["-i", "not kept"]);
    assert_contains(cluster.heddle(&["run", "-i", "--every", "1h", "--", "cat"]).failed(), &["leave out -i"]);
    cluster.heddle(&["run", "-i", "--start", "1s", "--", "cat"]).succeeded();
}

#[test]
fn a_rerun_reads_a_shared_script_that_has_been_corrected() {
    let cluster = Cluster::builder().start();
    let script = cluster.write("script", "exit 1");
    let id = cluster.submit(&["--shared-file", &script, "--", "sh", "script"]);
    cluster.heddle(&["app", "wait", &id]).failed();
    cluster.write("script", "echo corrected");
    assert_eq!(cluster.heddle(&["app", "rerun", &id, "--failed"]).succeeded(), "corrected\n");
}

#[test]
fn a_rerun_says_why_its_job_or_its_files_are_no_longer_kept() {
    let cluster = Cluster::builder().set("heddle.rm.kept-jobs.uploads-mb", 1).start();
    let data = cluster.write("data", vec![b'x'; 700_000]);
    let [older, newer] = [(); 2].map(|()| {
        let id = cluster.submit(&["--file", &data, "--", "wc", "-c", "data"]);
        cluster.heddle(&["app", "wait", &id]).succeeded();
        id
    });
    assert_eq!(cluster.heddle(&["app", "rerun", &newer]).succeeded(), "700000 data\n");
    assert_contains(
        cluster.heddle(&["app", "rerun", &older]).failed(),
        &["files of", "kept-jobs.uploads-mb"],
    );

    cluster.down();
    cluster
        .heddle(&["up", "--dir", &cluster.dir, "--set", "heddle.rm.kept-jobs.retain-seconds=0"])
        .succeeded();
    assert_contains(
        cluster.heddle(&["app", "rerun", &newer]).failed(),
        &["no longer kept", "retain-seconds"],
    );
}
