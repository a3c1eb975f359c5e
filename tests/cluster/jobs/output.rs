//! What goes into a job and what comes out of it.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;

use super::{newest, pid_in, sorted_lines};
use crate::harness::{Cluster, HEDDLE, Outcome, assert_contains, is_alive, signal, wait_until};

#[test]
fn arguments_variables_and_files_arrive_unchanged() {
    let cluster = Cluster::builder().start();
    let words =
        ["it's \"quoted\"", "$HOME `id`", "{{PWD}} <LOG_DIR> <CPS>", "two\nlines", "", "  ", "*", "--name"];
    let outcome = cluster.heddle(&[&["run", "--", "printf", "(%s)"], &words[..]].concat());
    assert_eq!(outcome.succeeded(), words.map(|word| format!("({word})")).concat());

    let variable = format!("TEXT={}", words.concat());
    assert_eq!(
        cluster.heddle(&["run", "--env", &variable, "--", "printenv", "TEXT"]).succeeded(),
        words.concat() + "\n"
    );

    let mut binary = cluster.program(HEDDLE);
    binary
        .args(["run", "--", "sh", "-c", "printf %s \"$0\" | od -An -tx1"])
        .arg(OsStr::from_bytes(b"\xff\x01"));
    assert_eq!(Outcome::of(&mut binary).succeeded().trim(), "ff 01");

    cluster.write("an input.txt", "one ");
    cluster.write("data/inner.txt", "two");
    let files =
        ["run", "--file", "an input.txt", "--file", "data", "--", "cat", "an input.txt", "data/inner.txt"];
    assert_eq!(cluster.heddle(&files).succeeded(), "one two");
}

#[test]
fn a_failure_is_shown_with_its_exit_code_and_last_output() {
    let cluster = Cluster::builder().start();
    let script = "[ $HEDDLE_TASK_INDEX != 1 ] || { echo the disk is on fire >&2; exit 7; }";
    let outcome = cluster.heddle(&["run", "-n", "3", "--", "sh", "-c", script]);
    let summary = ["1 of 3 tasks failed", "task 1 failed with exit code 7", "the disk is on fire"];
    assert_contains(outcome.failed(), &summary);
    assert_contains(&outcome.stderr, &["[1] the disk is on fire"]);
    let application = cluster.application(newest(&cluster));
    assert_eq!(application["final_status"], "FAILED");
    assert_contains(application["diagnostics"].as_str().unwrap(), &summary);

    assert_contains(
        cluster.heddle(&["run", "--", "no-such-program"]).failed(),
        &["no-such-program", "exit code 127"],
    );

    let script = format!("echo try >> '{0}'; [ $(wc -l < '{0}') = 3 ]", cluster.path("tries"));
    let outcome = cluster.heddle(&["run", "--retries", "5", "--", "sh", "-c", &script]);
    outcome.succeeded();
    assert_contains(&outcome.stderr, &["retry 2 of 5"]);
    assert_eq!(cluster.read("tries").lines().count(), 3);
}

#[test]
fn what_can_never_run_is_refused_with_the_reason() {
    let queue_limit = [("root.default.maximum-allocation-mb", "1024")];
    let cluster = Cluster::builder().node_size(2048, 8).queues(&queue_limit).start();
    for (flags, reason) in [
        (&["--memory", "3g"][..], &["3072", "2048"][..]),
        (&["--memory", "2g"], &["2048", "1024"]),
        (&["--queue", "absent"], &["absent"]),
        (&["--label", "absent"], &["absent"]),
        (&["--gang", "-n", "3", "--memory", "1g"], &["never"]),
    ] {
        assert_contains(cluster.heddle(&[&["run"], flags, &["--", "true"]].concat()).failed(), reason);
    }
}

#[test]
fn a_detached_job_that_is_rejected_gives_the_reason_and_no_id() {
    let cluster = Cluster::builder().queues(&[("root.default.state", "STOPPED")]).start();
    for (queue, reason) in [("nope", "nope"), ("default", "STOPPED")] {
        let outcome = cluster.heddle(&["run", "--detach", "--queue", queue, "--", "true"]);
        assert_contains(outcome.failed(), &[reason]);
        assert_eq!(outcome.stdout, "");
    }
}

#[test]
fn a_folder_that_is_too_large_to_upload_is_refused_on_a_local_cluster_too() {
    let cluster = Cluster::builder().start();
    fs::File::create(cluster.write("data/large", "")).unwrap().set_len(71 << 20).unwrap();
    let outcome = cluster.heddle(&["run", "--detach", "--file", "data", "--", "true"]);
    assert_contains(outcome.failed(), &["heddle.rm.uploads.application-mb", "--shared-file"]);
    assert_eq!(cluster.json(&["app", "list"]), serde_json::json!([]));
}

#[test]
fn the_list_of_failed_applications_has_those_whose_tasks_failed() {
    let cluster = Cluster::builder().start();
    cluster.heddle(&["run", "--name", "good", "--", "true"]).succeeded();
    cluster.heddle(&["run", "--name", "bad task", "--", "false"]).failed();
    cluster.heddle(&["run", "--name", "bad queue", "--queue", "nope", "--", "true"]).failed();
    let names = |states: &str| -> Vec<String> {
        let listed = cluster.json(&["app", "list", "--state", states]);
        listed.as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap().to_owned()).collect()
    };
    assert_eq!(names("failed"), ["bad task", "bad queue"]);
    assert_eq!(names("finished"), ["good", "bad task"]);
    assert_eq!(names("killed"), [""; 0]);
}

#[test]
fn a_job_that_waits_says_why() {
    let cluster = Cluster::builder().node_size(2048, 8).start();
    let holder = format!("echo $$ > '{}'; {}", cluster.path("pid"), cluster.gate("go"));
    cluster.submit(&["--memory", "1g", "--", "sh", "-c", &holder]);
    pid_in(&cluster, "pid");
    let job = cluster.spawn(&["run", "--memory", "1g", "--", "echo", "at last"]);
    wait_until("the reason", || job.stderr().contains("Waiting: "));
    cluster.write("go", "");
    assert_eq!(job.finish().succeeded(), "at last\n");
}

#[test]
fn ctrl_c_or_a_closed_pipe_kills_the_job() {
    let cluster = Cluster::builder().start();
    let job = cluster.spawn(&[
        "run",
        "--",
        "sh",
        "-c",
        &format!("echo $$ > '{}'; sleep 1000", cluster.path("pid")),
    ]);
    let task = pid_in(&cluster, "pid");
    signal(job.pid(), Signal::INT);
    assert_contains(job.finish().failed(), &["interrupted"]);
    assert_eq!(cluster.application(newest(&cluster))["state"], "KILLED");
    wait_until("the task to end", || !is_alive(task));

    let pipeline = "\"$0\" run -- sh -c 'while echo line; do sleep 0.1; done' | head -1";
    assert_eq!(Outcome::of(cluster.program("sh").args(["-c", pipeline, HEDDLE])).succeeded(), "line\n");
    assert_eq!(cluster.application(newest(&cluster))["state"], "KILLED");
}

#[test]
fn every_line_of_many_tasks_comes_once_and_in_order() {
    let cluster = Cluster::builder().nodes(2).node_size(2048, 8).start();
    let outcome = cluster.heddle(&["run", "-n", "40", "--", "seq", "3000"]);
    let mut next = [1; 40];
    for line in outcome.succeeded().lines() {
        let (task, number) = line[1..].split_once("] ").unwrap();
        let expected = &mut next[task.parse::<usize>().unwrap()];
        assert_eq!(number, expected.to_string());
        *expected += 1;
    }
    assert_eq!(next, [3001; 40]);
    assert_contains(&outcome.stderr, &["All 40 tasks succeeded", "median"]);
}

#[test]
fn logs_are_shown_live_and_after_the_end() {
    let cluster = Cluster::builder().nodes(2).start();
    let script = format!("echo early; {}; printf late $HEDDLE_TASK_COUNT >&2", cluster.gate("go"));
    let id = cluster.submit(&["-n", "2", "--", "sh", "-c", &script]);
    let following = cluster.spawn(&["app", "logs", &id, "-f"]);
    wait_until("the first lines", || following.stdout().lines().count() == 2);
    let live = cluster.heddle(&["app", "logs", &id]);
    assert_eq!(sorted_lines(live.succeeded()), ["[0 stdout] early", "[1 stdout] early"]);

    cluster.write("go", "");
    let all = ["[0 stderr] late", "[0 stdout] early", "[1 stderr] late", "[1 stdout] early"];
    assert_eq!(sorted_lines(following.finish().succeeded()), all);
    assert_eq!(sorted_lines(cluster.heddle(&["app", "logs", &id, "-f"]).succeeded()), all);
    assert_eq!(
        cluster.heddle(&["app", "logs", &id, "--task", "1", "--file", "stderr", "--raw"]).succeeded(),
        "late"
    );
    assert_contains(cluster.heddle(&["app", "logs", &id, "--task", "2"]).failed(), &["has run no task 2"]);
    let record = cluster.json(&["app", "logs", &id, "--task", "0", "--file", "stdout"]);
    let container = record["container"].as_str().unwrap();
    let one = cluster.heddle(&["app", "logs", &id, "--container", container]);
    assert_eq!(sorted_lines(one.succeeded()), all[..2]);
}

#[test]
fn a_log_that_does_not_exist_is_an_error_and_an_empty_one_is_not() {
    let cluster = Cluster::builder().start();
    let script = "[ $HEDDLE_TASK_INDEX = 0 ] || { cd $LOG_DIRS; echo a > app.log.1; echo b > stdout.1; }";
    let id = cluster.submit(&["-n", "2", "--", "sh", "-c", script]);
    cluster.heddle(&["app", "wait", &id]).succeeded();
    let logs = |selection: &[&str]| cluster.heddle(&[&["app", "logs", &id], selection].concat());
    for empty in [&["--task", "0"][..], &["--task", "0", "--file", "stdout"]] {
        let outcome = logs(empty);
        assert_eq!(outcome.succeeded(), "");
        assert_contains(&outcome.stderr, &["No output"]);
    }
    assert_contains(logs(&["--file", "nosuch"]).failed(), &["a file named nosuch", "app.log.1"]);
    assert_contains(logs(&["--task", "1", "--file", "stdout"]).failed(), &["stdout.1"]);
    let container = format!("{}_01_000099", id.replace("application", "container"));
    assert_contains(logs(&["--container", &container]).failed(), &[&container]);
}

#[test]
fn a_program_in_the_present_folder_runs_and_common_mistakes_get_a_hint() {
    let cluster = Cluster::builder().start();
    let program = cluster.write("my-task", "#!/bin/sh\necho \"$0\"");
    fs::set_permissions(&program, Permissions::from_mode(0o755)).unwrap();
    assert!(cluster.heddle(&["run", "--", "./my-task"]).succeeded().starts_with('/'));
    assert_eq!(cluster.heddle(&["run", "--file", "my-task", "--", "./my-task"]).succeeded(), "./my-task\n");

    assert_contains(cluster.heddle(&["run", "--", "sh", "my-task"]).failed(), &["send my-task with --file"]);
    assert_contains(cluster.heddle(&["run", "--", "echo hi"]).failed(), &["sh -c 'echo hi'"]);
    assert!(!cluster.heddle(&["run", "--", "false", "my-task"]).failed().contains("hint"));
    let look_alike = "echo 'command not found: no such file on the node (out of memory)' >&2; exit 127";
    assert!(!cluster.heddle(&["run", "--", "/bin/sh", "-c", look_alike]).failed().contains("hint"));
}
