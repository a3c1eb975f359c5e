//! `--time-limit`, `--grace` and `heddle task kill`.

use super::recovery::master_of;
use super::{newest, pid_in, sorted_lines, task_when};
use crate::harness::{Cluster, assert_contains, is_alive, kill, wait_until};

#[test]
fn a_task_at_its_time_limit_gets_its_grace_time_and_has_failed() {
    let cluster = Cluster::builder().start();
    // Task 0 ends in time, task 1 saves its work below a shell that dies at once, and task 2 exits 0.
    let script = r#"case $HEDDLE_TASK_INDEX in
        1) sh -c 'trap "sleep 1; echo saved; exit" TERM; while :; do sleep 0.1; done'; exit;;
        2) trap 'exit 0' TERM; while :; do sleep 0.1; done;;
        esac"#;
    let patient =
        cluster.spawn(&["run", "-n", "3", "--time-limit", "2s", "--grace", "1h", "--", "sh", "-c", script]);
    let script = "trap '' TERM; echo began >&2; sleep 600";
    let options =
        ["run", "--time-limit", "1", "--grace", "300ms", "--retries", "1", "--", "sh", "-c", script];
    let stubborn = cluster.heddle(&options);
    assert_contains(stubborn.failed(), &["retry 1 of 1", "reached its time limit", "time limit of 1s"]);
    assert_contains(&stubborn.stderr, &["--time-limit 1 is in seconds"]);
    let outcome = patient.finish();
    assert_contains(outcome.failed(), &["2 of 3 tasks failed: 1-2", "task 2 failed with exit code -1002"]);
    assert_eq!(outcome.stdout, "[1] saved\n");
    assert!(!outcome.stderr.contains("is in seconds"));
}

#[test]
fn the_time_counts_while_the_agent_and_the_master_are_down() {
    let cluster = Cluster::builder().start();
    // Task 0 outlasts its limit and ends while there is no agent. Task 1 notes how long it runs after the agent is back.
    let script = format!(
        "cd '{}'; i=$HEDDLE_TASK_INDEX; echo $$ > pid$i; {}; sleep 4; [ $i = 0 ] && exit; {}; sleep 3.5; touch late",
        cluster.path(""),
        cluster.gate("down"),
        cluster.gate("up"),
    );
    let id = cluster.submit(&["-n", "2", "--time-limit", "4s", "--", "sh", "-c", &script]);
    let [first, _] = ["pid0", "pid1"].map(|file| pid_in(&cluster, file));
    let master = master_of(&cluster, &id, 1);
    kill(cluster.nodes()[0].pid);
    kill(master);
    cluster.write("down", "");
    wait_until("task 0 to end", || !is_alive(first));
    cluster.up();
    cluster.write("up", "");
    cluster.heddle(&["app", "wait", &id]).failed();
    assert_contains(cluster.application(&id)["diagnostics"].as_str().unwrap(), &["2 of 2 tasks failed"]);
    for task in 0..2 {
        task_when(&cluster, &id, task, |task| task["state"] == "FAILED" && task["exit_code"] == -1002);
    }
    assert!(!std::fs::exists(cluster.path("late")).unwrap());
}

#[test]
fn a_killed_task_stays_killed_whether_it_ran_or_waited() {
    let cluster = Cluster::builder().start();
    let script = format!("echo $HEDDLE_TASK_INDEX >> '{}'; {}", cluster.path("starts"), cluster.gate("go"));
    let job = cluster.spawn(&[
        "run",
        "-n",
        "4",
        "--max-parallel",
        "2",
        "--retries",
        "3",
        "--",
        "sh",
        "-c",
        &script,
    ]);
    wait_until("two tasks", || cluster.read("starts").lines().count() == 2);
    let id = &newest(&cluster);
    let kill_task = |task| cluster.heddle(&["task", "kill", id, task]);
    assert_eq!(kill_task("2").succeeded(), "Task 2 was killed.\n");
    kill_task("0").succeeded();
    task_when(&cluster, id, 3, |task| task["state"] == "RUNNING");
    wait_until("the next task", || cluster.read("starts").lines().count() == 3);
    assert_contains(kill_task("4").failed(), &["there is no task 4"]);
    for task in [0, 2] {
        task_when(&cluster, id, task, |task| task["state"] == "KILLED");
    }
    kill(master_of(&cluster, id, 1));
    wait_until("the next attempt", || job.stderr().contains("AM was restarted"));
    kill_task("0").succeeded();
    cluster.write("go", "");
    assert_contains(job.finish().failed(), &["2 of 4 tasks failed: 0, 2.", "task 0 was killed"]);
    assert_eq!(sorted_lines(&cluster.read("starts")), ["0", "1", "3"]);

    let id = &cluster.submit(&["--", "sleep", "600"]);
    task_when(&cluster, id, 0, |task| task["state"] == "RUNNING");
    cluster.heddle(&["task", "kill", id, "0"]).succeeded();
    cluster.heddle(&["app", "wait", id]).failed();
}
